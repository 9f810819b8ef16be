"""What a change of packages entails, as the installer has resolved it. The user agrees to this."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from .._advice import owner, requirements
from .._advice.change import GPU_WHEELS, PackageChange
from .._system.packages import Package


class RefusalError(Exception):
    """The fix is not ours to make. The message says why, and what the user might do."""


class ConflictError(RefusalError):
    """This change would harm something else, and another release might not."""


class Step(NamedTuple):
    """What becomes of one package. A version of None means that it is not installed."""

    name: str
    old: str | None
    new: str | None
    is_placeholder: bool = False

    def __str__(self) -> str:
        name = self.name
        if self.is_placeholder:
            name += " (a placeholder)"
        if self.old is None:
            return f"add        {name} {self.new}"
        if self.new is None:
            return f"remove     {name} {self.old}"
        if self.old == self.new:
            return f"reinstall  {name} {self.new}"
        return f"change     {name} {self.old} -> {self.new}"


class FileEdit(NamedTuple):
    path: Path
    before: bytes
    after: bytes

    def diff(self) -> str:
        old = self.before.decode("utf-8-sig").splitlines()
        new = self.after.decode("utf-8-sig").splitlines()
        name = str(self.path)
        lines = difflib.unified_diff(old, new, name, name, lineterm="")
        return "\n".join(f"  {line}" for line in lines)


@dataclass
class Offer:
    """All that a fix will do.

    Attributes:
        change: What the installer was asked for.
        steps: Each package of this environment that is added, removed or changed.
        edits: A project's files, with their new content.
        notes: What else the user should know before agreeing, a paragraph each.
        size: A sentence on the size of the download, if that is known.
    """

    change: PackageChange
    steps: list[Step]
    edits: list[FileEdit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    size: str = ""

    @property
    def to_install(self) -> dict[str, str]:
        """The version of each package that has to be fetched, by name."""
        fetched = [step for step in self.steps if not step.is_placeholder]
        return {step.name: step.new for step in fetched if step.new}

    @property
    def gpu_wheel(self) -> str | None:
        """The name of the build for a GPU that it installs, if it installs one."""
        return next((name for name in GPU_WHEELS if name in self.to_install), None)

    def outgoing(self) -> list[Package]:
        """The packages now in this environment that it removes or replaces."""
        names = {step.name for step in self.steps}
        return [package for package in owner.own_packages() if package.name in names]

    def __str__(self) -> str:
        """The packages and their size come last, so that they are on the screen at the question."""
        steps = "\n  ".join(["To change in this environment:", *map(str, self.steps)])
        return "\n".join([*self.notes, steps, self.size]).rstrip()


def steps_for(change: PackageChange, versions: Mapping[str, str]) -> list[Step]:
    """The steps of a change for which the installer would bring these versions."""
    installed = requirements.installed_versions()
    removed = {package.name: package for package in change.remove}

    steps = []
    for name in change.excluded:
        steps.append(Step(name, removed[name].version, None, removed[name].is_placeholder()))
    for name, version in sorted(versions.items()):
        if installed.get(name) != version or name in change.requirements:
            steps.append(Step(name, installed.get(name), version))
    return steps
