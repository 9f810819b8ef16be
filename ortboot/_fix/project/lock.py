"""Reads a uv.lock: what each way of syncing the project would install, on each platform."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..._advice import requirements
from ..._system.packages import normalise
from . import platforms
from .platforms import Platform

if sys.version_info >= (3, 11):
    from tomllib import loads as _parse
else:
    import tomlkit

    def _parse(text: str) -> dict[str, Any]:
        return tomlkit.parse(text).unwrap()


_FORMAT = 1
_Entry = dict[str, Any]  # A table of the lock: a package, or one of its dependencies.

# Where extras or groups conflict, uv marks a dependency with the ones that it belongs to.
_CONFLICT_MARKER = re.compile(r"extra (==|!=) '([^']*)'")
_TRUE = "python_version >= '0'"
_FALSE = "python_version < '0'"

# What a wheel's platform tag has in it, by sys.platform and by machine.
_SYSTEM_TAGS = {"linux": "linux", "darwin": "macosx", "win32": "win"}
_MACHINE_TAGS = {"x86_64": "x86_64|universal2", "arm64": "arm64|universal2"}


class Selection(NamedTuple):
    """One way to sync: a member alone, a member with one extra, or one group alone.

    Any other way installs the union of some of these. The member of a group is empty if the group
    belongs to a workspace's root that is no project.
    """

    member: str
    kind: Literal["dependencies", "extra", "group"] = "dependencies"
    name: str = ""

    @property
    def base(self) -> Selection:
        return Selection(self.member)

    def sync_options(self) -> list[str]:
        options = []
        if self.member:
            options += ["--package", self.member]
        if self.kind == "group":
            return [*options, "--only-group", self.name]
        if self.kind == "extra":
            options += ["--extra", self.name]
        return [*options, "--no-default-groups"]

    def __str__(self) -> str:
        if self.kind == "dependencies":
            return self.member
        return f"the {self.kind} `{self.name}` of {self.member or 'the workspace'}"


class Locked(NamedTuple):
    """A package as the lock has it."""

    name: str
    version: str
    source: str  # Its index, URL or path.
    wheels: tuple[str, ...] | None  # None if it can be built from source.

    def installs_on(self, place: Platform) -> bool:
        if self.wheels is None:
            return True
        python = "cp" + place.python_minor.replace(".", "")
        system = _SYSTEM_TAGS.get(place.system, place.system)
        machine = _MACHINE_TAGS.get(place.machine, place.machine.lower())
        tags = rf"-(?:.*py3.*-none|.*-abi3|{python}-.*)-(?:any|.*{system}.*(?:{machine}).*)\.whl"
        return any(re.search(tags, wheel) for wheel in self.wheels)


class Lock:
    """Raises ValueError for a lock that cannot be read.

    Attributes:
        members: The folder of each project in the workspace, by name.
        platforms: The known platforms that the project supports.
    """

    def __init__(self, content: bytes, folder: Path) -> None:
        self._table = _parse(content.decode("utf-8-sig"))
        if self._table.get("version") != _FORMAT:
            raise ValueError("it is of a format that this ortboot does not know")
        self._folder = folder
        self._entries: dict[str, list[_Entry]] = {}
        for entry in self._table.get("package", []):
            self._entries.setdefault(entry["name"], []).append(entry)
        self._installs: dict[tuple[Selection, Platform], dict[str, Locked]] = {}

        self.members = dict(self._find_members())
        self.platforms = [place for place in platforms.known() if self._supports(place)]

    def selections(self) -> list[Selection]:
        found = []
        for member in self.members:
            entry = self._entries[member][0]
            found.append(Selection(member))
            for extra in entry.get("optional-dependencies", {}):
                found.append(Selection(member, "extra", extra))
            for group in entry.get("dev-dependencies", {}):
                found.append(Selection(member, "group", group))
        for group in self._root_groups():
            found.append(Selection("", "group", group))
        return found

    def installs(self, selection: Selection, place: Platform) -> dict[str, Locked]:
        """The packages that a sync would install, by name, but for the workspace's own."""
        key = (selection, place)
        if key not in self._installs:
            entries = self._reach(self._direct(selection), selection, place)
            others = [entry for entry in entries if entry["name"] not in self.members]
            self._installs[key] = {entry["name"]: self._locked(entry) for entry in others}
        return self._installs[key]

    def named_by(self, selection: Selection) -> set[str]:
        """The packages that an extra or a group itself names."""
        dependencies = self._direct(selection)
        if selection.kind == "extra":
            extras = self._entries[selection.member][0]["optional-dependencies"]
            dependencies = extras[selection.name]
        return {dependency["name"] for dependency in dependencies}

    def entries(self) -> list[_Entry]:
        """Each package's table."""
        return list(self._table.get("package", []))

    def names(self) -> list[str]:
        return list(self._entries)

    def versions(self, name: str) -> list[str]:
        """Every version of a package that some platform gets."""
        return [entry["version"] for entry in self._entries.get(name, []) if "version" in entry]

    def sources(self, name: str) -> set[str]:
        return {self._locked(entry).source for entry in self._entries.get(name, [])}

    def needed_by(self, names: Iterable[str]) -> set[str]:
        """These names, and those of all that they may depend on, at any depth and anywhere."""
        found = list(names)
        for name in found:  # It grows.
            found += sorted(self._dependencies_of(name).difference(found))
        return set(found)

    def dependants(self, name: str) -> list[str]:
        """The names of the packages that may depend on this one."""
        return [other for other in self._entries if name in self._dependencies_of(other)]

    def is_virtual(self, member: str) -> bool:
        """Whether a sync installs only its dependencies."""
        return "virtual" in self._entries[member][0]["source"]

    def _find_members(self) -> Iterator[tuple[str, Path]]:
        listed = self._table.get("manifest", {}).get("members")
        for name, (entry, *_) in self._entries.items():
            path = entry["source"].get("editable") or entry["source"].get("virtual")
            if path == "." or (path and name in (listed or ())):
                yield name, Path(os.path.normpath(self._folder / path))

    def _supports(self, place: Platform) -> bool:
        if not requirements.admits(self._table.get("requires-python", ""), place.python):
            return False
        markers = self._table.get("supported-markers") or [""]
        return any(platforms.holds(marker, place) for marker in markers)

    def _root_groups(self) -> dict[str, list[_Entry]]:
        return dict(self._table.get("manifest", {}).get("dependency-groups", {}))

    def _direct(self, selection: Selection) -> list[_Entry]:
        """The dependencies at which a selection starts."""
        if not selection.member:
            # These are requirements as they were written, so the extras have another key.
            asked = self._root_groups().get(selection.name, [])
            return [{**one, "extra": one.get("extras", [])} for one in asked]
        if selection.kind == "group":
            groups = self._entries[selection.member][0].get("dev-dependencies", {})
            return list(groups.get(selection.name, []))
        return [{"name": selection.member, "extra": selection.name.split()}]

    def _reach(self, start: list[_Entry], selection: Selection, place: Platform) -> list[_Entry]:
        """The packages that these dependencies lead to, on one platform."""
        active = _conflict_names(selection)
        reached: list[_Entry] = []
        seen: set[object] = set()
        queue = list(start)
        for dependency in queue:  # It grows.
            if not _applies(dependency.get("marker", ""), active, place):
                continue
            entry = self._entry_for(dependency, active, place)
            if entry is None:
                continue
            if id(entry) not in seen:
                seen.add(id(entry))
                reached.append(entry)
                queue += entry.get("dependencies", [])
            for extra in dependency.get("extra", []):
                if (id(entry), extra) not in seen:
                    seen.add((id(entry), extra))
                    queue += entry.get("optional-dependencies", {}).get(extra, [])
        return reached

    def _entry_for(self, dependency: _Entry, active: set[str], place: Platform) -> _Entry | None:
        """A dependency names a version and a source only where the lock has several."""
        for entry in self._entries.get(normalise(dependency["name"]), []):
            if "source" in dependency:
                is_same_version = dependency.get("version") == entry.get("version")
                if is_same_version and dependency["source"] == entry["source"]:
                    return entry
            elif any(_applies(m, active, place) for m in entry.get("resolution-markers", [""])):
                return entry
        return None

    def _dependencies_of(self, name: str) -> set[str]:
        lists = []
        for entry in self._entries.get(name, []):
            lists.append(entry.get("dependencies", []))
            lists += entry.get("optional-dependencies", {}).values()
            lists += entry.get("dev-dependencies", {}).values()
        return {dependency["name"] for dependencies in lists for dependency in dependencies}

    def _locked(self, entry: _Entry) -> Locked:
        place = str(next(iter(entry["source"].values())))
        if "://" not in place:
            place = os.path.normpath(self._folder / place)

        wheels = None
        if "wheels" in entry and "sdist" not in entry:
            files = entry["wheels"]
            wheels = tuple(
                file.get("filename") or file.get("url") or file["path"] for file in files
            )
        return Locked(entry["name"], entry.get("version", ""), place, wheels)


def _conflict_names(selection: Selection) -> set[str]:
    """The names by which uv's markers know a selection."""
    member = f"{len(selection.member)}-{selection.member}"
    if selection.kind == "dependencies":
        return {f"project-{member}"}
    return {f"project-{member}", f"{selection.kind}-{member}-{selection.name}"}


def _applies(marker: str, active: set[str], place: Platform) -> bool:
    def decide(match: re.Match[str]) -> str:
        operator, name = match.groups()
        return _TRUE if (name in active) == (operator == "==") else _FALSE

    return platforms.holds(_CONFLICT_MARKER.sub(decide, marker), place)
