"""`uv pip`, in an environment that belongs to no uv project."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import tomlkit
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from ..._advice import owner, placeholder
from ..._advice.change import PackageChange
from ..._advice.commands import uv_pip
from ..._system.packages import normalise
from .. import sizes, urls
from ..offer import Offer, RefusalError, Step
from ..runner import Runner
from ..staging import Stage
from . import uv_tool
from .base import WheelInstaller


class Uv(WheelInstaller):
    def __init__(self, program: str) -> None:
        super().__init__()
        self._program = program

    def _dry_run(self, asked: Sequence[str], constraints: Path, runner: Runner) -> dict[str, str]:
        options = ["--dry-run", "--color=never", "--no-upgrade", "--no-reinstall", "--deps"]
        if sys.prefix != sys.base_prefix:  # A uv.toml may name another prefix.
            options += ["--prefix", sys.prefix]
        # The option replaces the user's own variable. Some releases split a path at its spaces.
        for file in (*os.environ.get("UV_CONSTRAINT", "").split(), constraints.as_uri()):
            options += ["--constraint", file]
        done = runner.ask([*self._command("install", runner), *options, *asked])

        versions = {}
        for name, version in re.findall(r"(?m)^ \+ ([\w.-]+)==(\S+)", done.stderr):
            versions[normalise(name)] = version
        for name, url in re.findall(r"(?m)^ \+ ([\w.-]+) @ (\S+)", done.stderr):
            versions[normalise(name)] = _version_at(url)
        return versions

    def download_sizes(self, offer: Offer, runner: Runner) -> dict[str, int]:
        """A dry run tells none. A lock of the same packages has those that the index states."""
        folder = runner.new_folder("sizes")
        wanted = folder / "wanted.txt"
        lock = folder / "pylock.toml"
        wanted.write_text("".join(f"{name}=={pin}\n" for name, pin in offer.to_install.items()))

        options = ["--no-deps", "--output-file", str(lock), str(wanted)]
        runner.ask_within(sizes.TIME_LIMIT, [*self._command("compile", runner), *options])
        entries = tomlkit.parse(lock.read_bytes()).unwrap()["packages"]
        return sizes.in_lock(entries, offer.to_install)

    def _unpack(self, offer: Offer, runner: Runner) -> list[Stage]:
        target = runner.new_folder("site")
        wheels = [f"{name}=={version}" for name, version in offer.to_install.items()]
        options = ["--no-deps", "--target", str(target), *cache_options(offer.change)]
        runner.run([*self._command("install", runner), *options, *wheels])
        return [Stage(target, target)]

    def _command(self, verb: str, runner: Runner) -> list[str]:
        """The start of a command that fetches from where the user's own uv would."""
        command = uv_pip(self._program, verb)
        if owner.is_uv_tool():
            command += uv_tool.options(runner)
        return command

    def _keep_cpu_wheel_out(self, offer: Offer, dependants: list[str]) -> None:
        """uv would take a placeholder for the CPU wheel, so the user is told what does last."""
        for package in placeholder.attached():
            offer.steps.append(Step(package.name, package.version, None, is_placeholder=True))
        if not dependants:
            return

        lead = f"The CPU wheel is required by {', '.join(dependants)}, so uv will bring it back"
        save = "To stop that, save a FILE with the one line `onnxruntime`, and"
        if owner.is_uv_tool():
            tool = os.path.basename(sys.prefix)
            wheels = "".join(f' --with "{wheel}"' for wheel in offer.change.install)
            offer.notes.append(
                f"{lead} at the next `uv tool upgrade`.\n{save} install the tool again with it:\n"
                f"  uv tool install {tool}{wheels} --excludes FILE"
            )
        else:
            offer.notes.append(
                f"{lead} when it next installs that.\n{save} give `--excludes FILE` to "
                "`uv pip install` and `uv pip compile` (uv 0.9.8 or later)."
            )


def _version_at(url: str) -> str:
    """uv tells no version for a package that the user's constraints or overrides give a URL."""
    try:
        _, version, _, _ = parse_wheel_filename(urls.file_name(url))
    except InvalidWheelFilename:
        raise RefusalError(
            f"uv would build {url}, and cannot say which version that gives. Install it yourself, "
            "and run this again."
        ) from None
    return str(version)


def cache_options(change: PackageChange) -> list[str]:
    """How uv is to use its cache for files that will be moved out of the scratch folder."""
    if change.fresh:  # A throw-away cache, into which a symbolic link would soon point in vain.
        return ["--no-cache", "--link-mode=hardlink"]
    return []
