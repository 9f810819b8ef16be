"""The commands that make a change of packages, for this interpreter and its installer."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from dataclasses import dataclass

from ._build import Build
from ._files import read_text
from ._packages import Package
from ._platform import host


@dataclass(frozen=True)
class Change:
    remove: tuple[Package, ...] = ()
    install: tuple[str, ...] = ()
    fresh: bool = False  # A file is damaged, and the installer's cache may hold the same damage.

    def __add__(self, other: Change) -> Change:
        remove, install = self.remove + other.remove, self.install + other.install
        return Change(remove, install, self.fresh or other.fresh)


def is_conda_build(build: Build | None) -> bool:
    in_conda = os.path.isdir(os.path.join(sys.prefix, "conda-meta"))
    return bool(in_conda and build and build.packages and not build.wheels)


def commands(change: Change, build: Build | None) -> list[list[str]]:
    if is_conda_build(build):
        options = ["-y", "-p", sys.prefix, "-c", "conda-forge"]
        again = ["--force-reinstall"] if change.fresh else []
        return [[_conda(), "install", *options, *again, *change.install]]

    removed = [package.name for package in change.remove]
    if uv := _uv():
        setup = []
        uninstall = [uv, "pip", "uninstall", "--python", sys.executable]
        # uv links files from its cache, so a damaged file is damaged there too.
        install = [uv, "pip", "install", "--python", sys.executable, *["--no-cache"] * change.fresh]
    else:
        setup = [] if _has_pip() else [[sys.executable, "-m", "ensurepip"]]
        uninstall = [sys.executable, "-m", "pip", "uninstall", "-y"]
        install = [sys.executable, "-m", "pip", "install"]
    return [*setup, *([[*uninstall, *removed]] if removed else []), [*install, *change.install]]


def install_into(folder: str, requirement: str) -> list[str]:
    return commands(Change(install=("--no-deps", "--target", folder, requirement)), None)[-1]


def _has_pip() -> bool:
    return importlib.util.find_spec("pip") is not None


def _uv() -> str | None:
    """uv, if it made this environment or there is no pip."""
    made_by_uv = re.search(
        "^uv *=", read_text(os.path.join(sys.prefix, "pyvenv.cfg")), re.MULTILINE
    )
    return find_program("uv") if made_by_uv or not _has_pip() else None


def _conda() -> str:
    for name, variable in (("conda", "CONDA_EXE"), ("mamba", ""), ("micromamba", "MAMBA_EXE")):
        if os.path.isabs(path := os.environ.get(variable, "")) and os.path.isfile(path):
            return path
        if found := find_program(name):
            return found
    return "conda"


def find_program(name: str, *first: str) -> str | None:
    """Like shutil.which(), but never in the current directory."""
    suffixes = (".exe", ".cmd", ".bat", "") if sys.platform == "win32" else ("",)
    folders = (*first, *host.entries("PATH"))
    paths = (os.path.join(folder, name + suffix) for folder in folders for suffix in suffixes)
    return next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)
