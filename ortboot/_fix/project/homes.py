"""Where in a project a change belongs: the members, extras and groups that this environment has.

uv does not record how it was last synced, so that is read from what is installed.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from pathlib import Path

from ..._advice import requirements
from ..._advice.change import CPU_WHEEL, GPU_WHEEL, PackageChange
from ..._locate.installation import BUILD_NAMES
from ..offer import RefusalError
from . import platforms
from .lock import Lock, Selection


def wanted_build(change: PackageChange) -> str:
    """The name of the onnxruntime that a change is for."""
    for name in change.requirements:
        if name in BUILD_NAMES:
            return name
    return GPU_WHEEL


def find(change: PackageChange, lock: Lock, folder: Path) -> list[Selection]:
    """The selections that are to get the change."""
    build = wanted_build(change)
    synced = _synced(lock, folder)
    with_build = _that_install([build], lock.selections(), lock)
    homes = [selection for selection in with_build if selection in synced]

    # An extra or a group that has the build, where its member has not, makes the build a choice.
    choices = [s for s in with_build if s.kind != "dependencies" and s.base not in with_build]
    if not homes:
        _refuse_if_extra_is_not_synced(build, choices, synced, lock)
    if build in change.requirements:
        made = [choice for choice in choices if choice in synced]
        homes += _that_need_the_build(change, synced, made, lock)
        homes += _groups_that_would_lose_theirs(homes, lock)

    # An extra has all that its member has.
    homes = [home for home in homes if home.kind != "extra" or home.base not in homes]
    return list(dict.fromkeys(homes)) or [_root(lock, folder)]


def _refuse_if_extra_is_not_synced(
    build: str, choices: list[Selection], synced: list[Selection], lock: Lock
) -> None:
    """Where the user lacks the build only for want of an extra, the project needs no edit."""
    with_cpu_wheel = _that_install([CPU_WHEEL], synced, lock)
    for choice in choices:
        if choice.kind != "extra" or choice.base not in synced:
            continue
        if all(_is_left_to_the_cpu(selection, [choice], lock) for selection in with_cpu_wheel):
            raise RefusalError(
                f"The project has {build} in {choice}, which is not synced here. First run "
                f"`uv sync --package {choice.member} --extra {choice.name}`, with your other "
                "options."
            )


def _that_need_the_build(
    change: PackageChange, synced: list[Selection], choices: list[Selection], lock: Lock
) -> list[Selection]:
    """Those with another build, or with a package whose CPU wheel an override keeps out."""
    names = [CPU_WHEEL, *change.excluded, *lock.dependants(CPU_WHEEL)]
    users = _that_install(names, synced, lock)
    return [user for user in users if not _is_left_to_the_cpu(user, choices, lock)]


def _groups_that_would_lose_theirs(homes: list[Selection], lock: Lock) -> list[Selection]:
    """A group goes with its member, synced or not. The override would take its CPU wheel."""
    groups = [selection for selection in lock.selections() if selection.kind == "group"]
    return _that_install([CPU_WHEEL], [group for group in groups if group.base in homes], lock)


def _is_left_to_the_cpu(selection: Selection, choices: list[Selection], lock: Lock) -> bool:
    """Whether it is what one gets without these choices: their member, or a `cpu` extra."""
    if not any(choice.member == selection.member for choice in choices):
        return False
    if selection.kind == "dependencies" or CPU_WHEEL in _of_member(selection, lock):
        return True
    return "cpu" in selection.name or CPU_WHEEL in lock.named_by(selection)


def _of_member(selection: Selection, lock: Lock) -> Collection[str]:
    """What a selection installs because its member does."""
    if selection.kind == "group":
        return ()
    return lock.installs(selection.base, platforms.here())


def _synced(lock: Lock, folder: Path) -> list[Selection]:
    """The selections whose packages are all installed, but for what a fix may find missing."""
    installed = set(requirements.installed_versions())
    here = platforms.here()
    root = _root(lock, folder)

    synced = []
    for selection in lock.selections():
        needed = set(lock.installs(selection, here)) - {CPU_WHEEL}
        if selection.kind == "dependencies" and not lock.is_virtual(selection.member):
            needed.add(selection.member)
        missing = {name for name in needed - installed if not name.startswith("nvidia-")}
        if not missing:
            synced.append(selection)

    # If no member is whole, the environment is out of date, and a plain sync gives the root.
    has_a_member = any(selection.kind == "dependencies" for selection in synced)
    if root.kind == "dependencies" and not has_a_member:
        synced.append(root)
    return synced


def _that_install(
    names: Collection[str], selections: Iterable[Selection], lock: Lock
) -> list[Selection]:
    here = platforms.here()
    return [s for s in selections if any(name in lock.installs(s, here) for name in names)]


def _root(lock: Lock, folder: Path) -> Selection:
    """The root's dependencies. If it is no project, its dev group, which uv syncs by default."""
    for member, path in lock.members.items():
        if path == folder:
            return Selection(member)
    return Selection("", "group", "dev")
