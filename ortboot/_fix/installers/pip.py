"""pip. It reads the user's settings itself.

Whatever fetches is a `pip install`, so that it has the settings that the user's own would have:
`pip download` and `pip wheel` do not read the [install] section.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..._advice import commands, owner, placeholder, requirements
from ..._advice.change import CPU_WHEEL, GPU_WHEEL
from ..._system.files import numbers
from ..._system.packages import normalise
from .. import sizes, urls
from ..offer import Offer, RefusalError, Step
from ..runner import Runner, Variables
from ..staging import Stage
from .base import WheelInstaller

_HAS_DRY_RUN_SINCE = (22, 2)
_HAS_PYTHON_OPTION_SINCE = (22, 3)
_RESOLVES_FROM_METADATA_SINCE = (25, 3)

# These override the settings that would make pip do more or less than it is asked. A variable wins
# over every file, unless it is empty. So a space stands for an empty list.
_OVERRIDES: Variables = {
    **dict.fromkeys(("PIP_UPGRADE", "PIP_FORCE_REINSTALL", "PIP_IGNORE_INSTALLED"), "0"),
    **dict.fromkeys(("PIP_NO_DEPS", "PIP_NO_DEPENDENCIES", "PIP_ONLY_DEPS"), "0"),
    **dict.fromkeys(("PIP_REQUIRE_VIRTUALENV", "PIP_REQUIRE_VENV"), "0"),
    **dict.fromkeys(("PIP_DRY_RUN", "PIP_QUIET"), "0"),
    **dict.fromkeys(("PIP_REQUIREMENT", "PIP_REQUIREMENTS_FROM_SCRIPT"), " "),
    **dict.fromkeys(("PIP_EDITABLE", "PIP_PLATFORM"), " "),
    **dict.fromkeys(("PIP_ABI", "PIP_GROUP"), None),  # These have no value that means none.
    "PIP_REPORT": os.devnull,
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}
# And these, the ones that would install in another place, or for another Python.
_HERE = ("--no-user", "--prefix=", "--python-version=", "--implementation=")

# `python -m pip`, with the first argument ahead of its path: a Python that has a ._pth file ignores
# PYTHONPATH. Nothing is imported from the current directory.
_PIP = """\
import sys
sys.path[:] = filter(None, [sys.argv.pop(1), *sys.path])
import runpy, shutil
{prelude}
runpy.run_module("pip", run_name="__main__", alter_sys=True)
"""
# With this, pip's temporary folders stay. They lie in our scratch folder, and hold the wheels that
# a dry run has downloaded, which need not be downloaded again.
_KEEP_DOWNLOADS = "shutil.rmtree = lambda *arguments, **keywords: None"
# pip's report has no sizes. This asks the server for each, through the session that `pip install`
# would have, with the user's proxy, certificates and passwords. That is no public part of pip.
_SIZES = """\
import sys
sys.path[:] = filter(None, [sys.argv.pop(1), *sys.path])
import json
from concurrent.futures import ThreadPoolExecutor
from pip._internal.commands import create_command
install = create_command("install")
options, _ = install.parse_args(["--no-input", "--retries=0"])
session = install._build_session(options)
def size(url):
    answer = session.head(url, allow_redirects=True, headers={"Accept-Encoding": "identity"})
    return int(answer.headers.get("Content-Length", 0)) if answer.ok else 0
with open(sys.argv[1]) as file:
    print(json.dumps(list(ThreadPoolExecutor(16).map(size, json.load(file)))))
"""


class _Program(NamedTuple):
    """The pip that a fix runs."""

    version: tuple[int, ...]
    folder: Path | None  # What to put on its path, if it is not the environment's own.

    def command(self, prelude: str = "") -> list[str]:
        return self.script(_PIP.format(prelude=prelude))

    def script(self, source: str) -> list[str]:
        return [*commands.python(), "-c", source, str(self.folder or "")]

    def install(self) -> list[str]:
        """The arguments that start an install for this Python, whichever the settings name."""
        arguments = ["install", *_HERE]
        if self.version >= _HAS_PYTHON_OPTION_SINCE:
            arguments.insert(0, "--python=")
        return arguments


class Pip(WheelInstaller):
    def __init__(self) -> None:
        super().__init__()
        self._program: _Program | None = None
        self._downloads: dict[tuple[str, str], Path] = {}  # By name and version.
        self._urls: dict[tuple[str, str], str] = {}  # Likewise, for the others.

    def _dry_run(self, asked: Sequence[str], constraints: Path, runner: Runner) -> dict[str, str]:
        program = self._program or self._prepare(asked, runner)
        report = runner.new_folder("report") / "report.json"
        command = [*program.command(_KEEP_DOWNLOADS), *program.install()]
        command += ["--dry-run", "--target=", "--report", str(report)]
        command += ["--constraint", str(constraints), *asked]  # That adds to the user's own.
        downloads = program.version < _RESOLVES_FROM_METADATA_SINCE
        runner.ask(command, _OVERRIDES, show_progress=downloads)

        versions = {}
        wheels = {path.name: path for path in runner.scratch.glob("pip-*/*.whl")}
        for item in json.loads(report.read_bytes())["install"]:
            name = normalise(item["metadata"]["name"])
            versions[name] = item["metadata"]["version"]
            url = item["download_info"]["url"]
            file_name = urls.file_name(url)
            if file_name in wheels:
                self._downloads[name, versions[name]] = wheels[file_name]
            else:
                self._urls[name, versions[name]] = url
        return versions

    def download_sizes(self, offer: Offer, runner: Runner) -> dict[str, int]:
        found = {}
        urls = {}
        for name, version in offer.to_install.items():
            url = self._urls.get((name, version), "")  # A reinstall has had no dry run.
            if (name, version) in self._downloads:
                found[name] = self._downloads[name, version].stat().st_size
            elif url.startswith("file:"):
                found[name] = 0
            elif url.startswith(("http:", "https:")):
                urls[name] = url
        if not urls or not self._program:
            return found

        listed = runner.new_folder("sizes") / "urls.json"  # Others can read a command line.
        listed.write_text(json.dumps(list(urls.values())))
        command = [*self._program.script(_SIZES), str(listed)]
        answers = json.loads(runner.ask_within(sizes.TIME_LIMIT, command, _OVERRIDES).stdout)
        return found | {name: size for name, size in zip(urls, answers, strict=True) if size}

    def _unpack(self, offer: Offer, runner: Runner) -> list[Stage]:
        program = self._program or self._prepare(list(offer.to_install), runner)
        wheels = runner.new_folder("wheels")
        downloaded = []
        missing = []
        for name, version in offer.to_install.items():
            if download := self._downloads.get((name, version)):
                shutil.move(download, wheels)
                downloaded.append(f"{name}=={version}")
            else:
                missing.append(f"{name}=={version}")

        # A folder for each call, since pip does not merge into an `nvidia` that is there already.
        stages = []
        if missing:
            site = runner.new_folder("site")
            command = [*self._install_into(site, program), *missing]
            runner.ask(command, _OVERRIDES, show_progress=True)
            stages.append(Stage(site, site))
        if downloaded:
            # No setting may offer another file than the one that pip has chosen. And by name:
            # a wheel that is installed by its path would stand in `pip freeze` by that path.
            site = runner.new_folder("site")
            command = [*self._install_into(site, program), "--isolated", "--no-index"]
            command += ["--find-links", str(wheels), *downloaded]
            runner.ask(command, {**_OVERRIDES, "PIP_CONFIG_FILE": os.devnull})
            stages.append(Stage(site, site))
        return stages

    def _install_into(self, folder: Path, program: _Program) -> list[str]:
        """The start of a command that installs just the packages that it names, in a folder."""
        root = folder.resolve().anchor  # An empty --root would be the current directory.
        command = [*program.command(), *program.install(), "--no-deps"]
        if sys.platform == "win32":  # Bytecode has the longest paths, and those may not fit.
            command.append("--no-compile")
        return [*command, f"--root={root}", f"--target={folder}"]

    def _keep_cpu_wheel_out(self, offer: Offer, dependants: list[str]) -> None:
        old = None
        for package in placeholder.attached():
            old = package.version

        # pip-sync would take a placeholder for the CPU wheel, and then remove the GPU wheel.
        new = None
        has_pip_sync = "pip-tools" in requirements.installed_versions()
        if offer.gpu_wheel and dependants and not has_pip_sync:
            new = placeholder.version_for(offer.to_install[offer.gpu_wheel])
        if old or new:
            offer.steps.append(Step(CPU_WHEEL, old, new, is_placeholder=True))

        lead = f"The CPU wheel is required by {', '.join(dependants)}."
        if new:
            offer.notes.append(
                f"{lead} So an empty placeholder takes its name, and `pip list` will show that. "
                "If an upgrade of onnxruntime, a `pip freeze` file or uv brings the real one back, "
                "run this again."
            )
        elif dependants:
            offer.notes.append(
                f"{lead} To keep it out, give `--unsafe-package onnxruntime` to pip-compile, "
                f"and list {offer.gpu_wheel}."
            )

    def _prepare(self, asked: Sequence[str], runner: Runner) -> _Program:
        """Find a pip that can resolve without installing. The environment never gets one."""
        folder = None
        if not owner.has_pip():
            folder = _bundled_pip()
        program = self._identify(folder, runner)

        if program.version < _HAS_DRY_RUN_SINCE:
            runner.say(
                "This pip cannot say what a change entails. Fetching one that can, to use once."
            )
            program = self._identify(self._newer_pip(program, runner), runner)
        if program.version < _RESOLVES_FROM_METADATA_SINCE:
            has_cuda = any(text.startswith((GPU_WHEEL, "nvidia-")) for text in asked)
            size = ", which can be gigabytes" if has_cuda else ""
            runner.say(
                f"pip before 25.3 downloads whole wheels to resolve{size}.\n"
                "That starts now. Nothing is installed until you agree, or downloaded twice."
            )
        self._program = program
        return program

    def _newer_pip(self, old: _Program, runner: Runner) -> Path:
        folder = runner.new_folder("newer")
        runner.ask([*self._install_into(folder, old), "pip>=22.2"], _OVERRIDES)
        return folder

    def _identify(self, folder: Path | None, runner: Runner) -> _Program:
        program = _Program((), folder)
        words = runner.ask([*program.command(), "--version"], _OVERRIDES).stdout.split()
        return _Program(numbers(words[1]), folder)


def _bundled_pip() -> Path:
    """The wheel that ensurepip would run pip from. Windows's embeddable Python has none."""
    folders = [Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")]
    if of_system := sysconfig.get_config_var("WHEEL_PKG_DIR"):  # As on Debian and Fedora.
        folders.insert(0, Path(of_system))
    for folder in folders:
        if wheels := sorted(folder.glob("pip-*.whl")):
            return wheels[-1]
    raise RefusalError("This Python has no pip. Install pip in it, and run this again.")
