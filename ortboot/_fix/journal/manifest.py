"""Reads a journal's manifest, in each of its versions. docs/fix.md has the formats.

Whatever a manifest says, the paths that come out of it lie in this environment or its project.
"""

from __future__ import annotations

import abc
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..._advice import owner
from ..._system import environment, fix_manifest
from ..._system.files import read_bytes

_SAMPLE_SIZE = 2**20


class Manifest(abc.ABC):
    """What a fix had set out to change.

    Attributes:
        old: The copy in the journal of each path that it removes or replaces. A copy exists only
            while the path's own content is moved away.
        new: The paths at which it puts something.
        edited: The copy in the journal of each file of the project that it rewrites.
    """

    old: dict[Path, Path]
    new: list[Path]
    edited: dict[Path, Path]

    @abc.abstractmethod
    def is_ours(self, path: Path) -> bool:
        """Whether what is at this path now is what the fix put there."""

    @abc.abstractmethod
    def is_installed_since(self, metadata_folder: Path) -> bool:
        """Whether somebody else has installed this package since the fix began."""

    @abc.abstractmethod
    def uninstalled_since(self) -> list[Path]:
        """The metadata folders of the packages that somebody else has removed since."""

    def is_moved_away(self, path: Path) -> bool:
        return path in self.old and os.path.lexists(self.old[path])


class _Version2(Manifest):
    """Its paths are relative, and it has a fingerprint of all that the fix writes."""

    def __init__(self, content: dict[str, Any], folder: Path) -> None:
        def placed(relative: str) -> Path:
            return Path(os.path.normpath(folder.parent / relative))

        self._installed = {placed(path) for path in content["installed"]}
        self._fingerprints: dict[Path, str] = {
            placed(path): mark for path, mark in content["new"].items()
        }
        self.old = _with_copies(map(placed, content["old"]), folder)
        self.new = list(filter(is_in_environment, self._fingerprints))

        self.edited = {}
        if project := owner.uv_project():
            for index, (name, mark) in enumerate(dict(content["edited"]).items()):
                path = Path(os.path.normpath(project / name))
                if project in path.parents:
                    self.edited[path] = folder / "kept" / f"edited-{index}"
                    self._fingerprints[path] = mark

    def is_ours(self, path: Path) -> bool:
        if path in self.edited:
            return self._fingerprints[path] == fingerprint_of_bytes(path.read_bytes())
        return self._fingerprints.get(path) == fingerprint(path)

    def is_installed_since(self, metadata_folder: Path) -> bool:
        if metadata_folder in self._installed and not self.is_moved_away(metadata_folder):
            return False
        return not self.is_ours(metadata_folder)

    def uninstalled_since(self) -> list[Path]:
        gone = [path for path in self._installed if not path.exists()]
        return [path for path in gone if not self.is_moved_away(path)]


class _Version1(Manifest):
    """As release 0.2.0 writes it. Its paths are absolute, and only time tells whose a file is."""

    def __init__(self, content: dict[str, Any], folder: Path) -> None:
        self._folder = folder
        self._written = (folder / fix_manifest.NAME).stat().st_mtime_ns
        kept = [self._placed(path) for path in content["kept"]]
        added = [self._placed(path) for path in content["added"]]
        self.old = _with_copies(kept, folder)
        self.new = list(filter(is_in_environment, added))

        self.edited = {}
        if project := owner.uv_project():
            for index, path in enumerate(content["edited"]):
                self.edited[project / Path(path).name] = folder / "kept" / f"edited-{index}"

    def _placed(self, text: str) -> Path:
        """The place of a path in this environment, which may be a copy of the one that it names."""
        path = Path(os.path.normpath(text))
        if is_in_environment(path):
            return path
        paths = environment.paths()
        for kind in ("purelib", "platlib", "scripts"):
            below_prefix = os.path.relpath(paths[kind], paths["data"])
            _, found, rest = str(path).rpartition(f"{os.sep}{below_prefix}{os.sep}")
            if found:
                return Path(paths[kind], rest)
        return path

    def is_ours(self, path: Path) -> bool:
        if path in self.edited:
            # It has our pyproject.toml, which may have been cut off. uv derived the lock from it.
            if path.name != "pyproject.toml":
                return True
            return read_bytes(str(self._folder / "kept" / "edit")).startswith(path.read_bytes())
        if path.is_dir():
            path = path / "RECORD"
        return os.path.lexists(path) and os.lstat(path).st_mtime_ns <= self._written

    def is_installed_since(self, metadata_folder: Path) -> bool:
        return (metadata_folder / "RECORD").exists() and not self.is_ours(metadata_folder)

    def uninstalled_since(self) -> list[Path]:
        gone = [path for path in self.old if is_metadata_folder(path) and not path.exists()]
        return [path for path in gone if not self.is_moved_away(path)]


def read(folder: Path) -> Manifest:
    """The manifest of the journal in this folder."""
    content = fix_manifest.load(folder)
    try:
        reader = {1: _Version1, 2: _Version2}[content["version"]]
        return reader(content, folder)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise fix_manifest.UnreadableError from error


def is_metadata_folder(path: Path) -> bool:
    return path.name.endswith(".dist-info")


def is_in_environment(path: Path) -> bool:
    paths = environment.paths()
    roots = {Path(paths[kind]) for kind in ("purelib", "platlib", "scripts", "data")}
    return not roots.isdisjoint(path.parents)


def fingerprint(path: Path) -> str:
    """Tells one file, or one package's metadata folder, from another. A copy has the same."""
    if path.is_dir():
        return fingerprint(path / "RECORD") + fingerprint(path / "INSTALLER")
    if not path.exists():
        return ""
    sample = read_bytes(str(path), _SAMPLE_SIZE)  # The libraries run to gigabytes.
    return f"{path.stat().st_size}:{fingerprint_of_bytes(sample)}"


def fingerprint_of_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _with_copies(paths: Iterable[Path], folder: Path) -> dict[Path, Path]:
    copies = {path: folder / "kept" / str(index) for index, path in enumerate(paths)}
    return {path: copy for path, copy in copies.items() if is_in_environment(path)}
