"""Compares a project's lock before and after an edit. An edit is kept only if it passes this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..._advice import requirements
from ..._advice.change import CPU_WHEEL, PackageChange
from ..._locate.installation import BUILD_NAMES
from ..offer import ConflictError, RefusalError
from . import edit, homes, platforms
from .lock import Lock, Locked, Selection
from .platforms import Platform, Scope

Packages = Mapping[str, Locked]

_USE_EXTRAS = (
    "move what requires onnxruntime into extras such as `cpu` and `gpu`, "
    "and name the build in each."
)


def check(
    before: Lock, after: Lock, change: PackageChange, selections: Sequence[Selection], scope: Scope
) -> None:
    """Raise ConflictError, or RefusalError if no other release can help, for an edit that harms."""
    named = {*change.requirements, *edit.unwanted_names(change)}
    related = before.needed_by(named) | after.needed_by(named)

    for place in before.platforms:
        for selection in before.selections():
            old = before.installs(selection, place)
            new = after.installs(selection, place)
            if old == new:
                continue
            _check_that_a_build_is_left(old, new, selection, place, change)
            _check_that_the_cpu_wheel_joins_no_build(old, new, selection)
            _check_sources(old, new)

            may_move = related
            if not scope.covers(place):  # Other platforms may only share a dependency's version.
                may_move = (related & old.keys() & new.keys()) - BUILD_NAMES
            _check_that_nothing_else_moved(old, new, may_move, selection, place)

    for selection in selections:
        _check_that_it_lasts(after.installs(selection, platforms.here()), change, selection)


def differences(before: Lock, after: Lock) -> list[str]:
    """A line for each package whose versions in the lock have changed."""
    lines = []
    for name in sorted({*before.names(), *after.names()} - before.members.keys()):
        old = ", ".join(before.versions(name)) or "none"
        new = ", ".join(after.versions(name)) or "none"
        if old != new:
            lines.append(f"{name} {old} -> {new}")
    return lines


def _check_that_a_build_is_left(
    old: Packages, new: Packages, selection: Selection, place: Platform, change: PackageChange
) -> None:
    if not _has_build(old, place) or _has_build(new, place):
        return
    harm = f"the edit would leave {selection} with no onnxruntime on {place}."
    if place != platforms.here():
        raise ConflictError(f"{harm}\nGive that platform an entry of its own, with a marker.")

    build = homes.wanted_build(change)
    marker = f"sys_platform == '{place.system}' and platform_machine == '{place.machine}'"
    raise RefusalError(
        f"uv can keep the CPU wheel out only for a whole project, and {harm}\n"
        f'If it may have {build} too, add "{build}; {marker}" to it, run `uv lock`, and run this '
        f"again.\nOr {_USE_EXTRAS}"
    )


def _check_that_the_cpu_wheel_joins_no_build(
    old: Packages, new: Packages, selection: Selection
) -> None:
    others = sorted(BUILD_NAMES.intersection(new) - {CPU_WHEEL})
    if others and CPU_WHEEL in new and CPU_WHEEL not in old:
        raise RefusalError(
            f"The project has {others[0]} in {selection}, which the CPU wheel would overwrite. "
            f"Sync that, or {_USE_EXTRAS}"
        )


def _has_build(packages: Packages, place: Platform) -> bool:
    builds = [package for name, package in packages.items() if name in BUILD_NAMES]
    return any(build.installs_on(place) for build in builds)


def _check_sources(old: Packages, new: Packages) -> None:
    for name in old.keys() & new.keys():
        if old[name].source != new[name].source:
            raise ConflictError(
                f"{name} would come from {new[name].source}, and no longer from "
                f"{old[name].source}.\nChange that source yourself, to one with a build that suits."
            )


def _check_that_nothing_else_moved(
    old: Packages, new: Packages, may_move: set[str], selection: Selection, place: Platform
) -> None:
    for name in sorted({*old, *new} - may_move):
        old_version = old[name].version if name in old else "none"
        new_version = new[name].version if name in new else "none"
        if old_version != new_version:
            raise ConflictError(
                f"the edit would also change {name} from {old_version} to {new_version}, for "
                f"{selection} on {place}.\nIf you want that, change {name} first."
            )


def _check_that_it_lasts(packages: Packages, change: PackageChange, selection: Selection) -> None:
    """The next sync must install what the change asks for, and nothing that it takes out."""
    for name, requirement in change.requirements.items():
        locked = packages.get(name)
        if not locked or not requirements.admits(requirement.specifier, locked.version):
            raise ConflictError(
                f"the project's settings keep {requirement} out of {selection}.\n"
                "Look at its overrides, its exclusions and its constraints."
            )

    for name in edit.unwanted_names(change):
        if name not in packages:
            continue
        harm = f"{selection} would still bring {name}, which is in the way."
        if name == CPU_WHEEL:
            raise RefusalError(f"{harm}\nTo keep the two apart, {_USE_EXTRAS}")
        raise ConflictError(f"{harm}\n`uv tree --invert --package {name}` shows what asks for it.")
