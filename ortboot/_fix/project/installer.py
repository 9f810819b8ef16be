"""The installer for an environment that belongs to a uv project."""

from __future__ import annotations

import os
import sys
import sysconfig
import textwrap
from collections.abc import Sequence
from pathlib import Path

from ..._advice import commands, requirements
from ..._advice.change import CPU_WHEEL, GPU_WHEEL, PackageChange
from ..._locate.installation import BUILD_NAMES
from ..._system.files import dotted, numbers
from ..._system.programs import python_command
from .. import sizes, staging
from ..installers.base import Installer, check_pins, pins_to_keep
from ..installers.uv import cache_options
from ..journal import Journal
from ..offer import ConflictError, FileEdit, Offer, RefusalError, steps_for
from ..runner import InstallerError, Runner, Variables
from ..staging import Stage
from . import comparison, homes, platforms, relock
from .edit import Editor, bounds_on_cpu_wheel
from .lock import Lock, Selection
from .platforms import Scope
from .pyproject import Pyproject

_OLDEST_UV = (0, 5, 31)

# These choose a project, an environment or a part of the lock, or forbid locking. We say all that.
_IGNORED_VARIABLES = (
    *("UV_FROZEN", "UV_LOCKED", "UV_NO_SYNC", "UV_ISOLATED", "UV_NO_PROJECT"),
    *("UV_PROJECT", "UV_WORKING_DIR", "UV_WORKING_DIRECTORY", "VIRTUAL_ENV", "UV_VENV_SEED"),
    *("UV_PYTHON", "UV_MANAGED_PYTHON", "UV_NO_MANAGED_PYTHON"),
    *("UV_DEV", "UV_NO_DEV", "UV_NO_GROUP", "UV_NO_DEFAULT_GROUPS"),
    *("UV_NO_INSTALL_PROJECT", "UV_NO_INSTALL_WORKSPACE", "UV_NO_INSTALL_LOCAL"),
)

_OTHER_CHECKOUTS = (
    "In another checkout, run `uv sync` before any `uv run`, which leaves the CPU wheel in place."
)
_OVERRIDE = (
    "From now on, whatever needs onnxruntime on this platform must name onnxruntime-gpu: a new "
    "member or group too. To go back to the CPU wheel, delete the override. A wheel that you "
    "build lacks it."
)


class UvProject(Installer):
    """Raises RefusalError if uv is absent, or the project's files cannot be read."""

    def __init__(self, folder: Path) -> None:
        uv = commands.find_uv()
        if not uv:
            raise RefusalError(
                f"This environment belongs to the uv project in {folder}, and uv is not on PATH."
            )
        self._uv = uv
        self._folder = folder
        self._is_checked = False

        self._lock_path = folder / "uv.lock"
        self._lock_content = self._lock_path.read_bytes()
        self._lock = self._read_lock(self._lock_content)
        self._files = {"": Pyproject(folder / "pyproject.toml")}
        for member, path in self._lock.members.items():
            self._files[member] = Pyproject(path / "pyproject.toml")

    def ranked(self, changes: Sequence[PackageChange]) -> Sequence[PackageChange]:
        """The project's own bounds on onnxruntime are a wish, since a fix may edit them."""
        return sorted(changes, key=lambda change: bool(self._bounds_missed_by(change.version)))

    def offer(self, change: PackageChange, runner: Runner) -> Offer:
        if not self._is_checked:
            self._check_uv_and_lock(runner)
            self._is_checked = True
        selections = homes.find(change, self._lock, self._folder)

        tried = []
        for scope in self._scopes(change):
            edits = Editor(self._files, self._lock, scope).edit(change, selections)
            if edits in tried:
                continue
            tried.append(edits)
            try:
                return self._offer_for(change, edits, selections, scope, runner)
            except ConflictError as error:
                conflict = error
        raise conflict

    def download_sizes(self, offer: Offer, runner: Runner) -> dict[str, int]:
        (content,) = (edit.after for edit in offer.edits if edit.path == self._lock_path)
        return sizes.in_lock(self._read_lock(content).entries(), offer.to_install)

    def carry_out(self, offer: Offer, runner: Runner, journal: Journal) -> None:
        journal.edit(self._folder, [edit for edit in offer.edits if edit.after != edit.before])
        self._ask_uv_to_lock(self._folder, runner, "--locked")  # Is the real one as the copy's was?

        lock = self._read_lock(self._lock_path.read_bytes())
        wanted = set(offer.to_install)
        stages = []
        for selection in homes.find(offer.change, self._lock, self._folder):
            names = wanted.intersection(lock.installs(selection, platforms.here()))
            if names:
                others = [name for name in lock.names() if name not in names]
                stages.append(self._sync_scratch(selection, others, offer.change, runner))
                wanted -= names
        staging.swap_in(offer, stages, journal)

    def _scopes(self, change: PackageChange) -> list[Scope]:
        """In a project with no build at all, the plain wheel is for every platform."""
        scopes = platforms.scopes(change.version, self._lock.platforms)
        if CPU_WHEEL in change.requirements and BUILD_NAMES.isdisjoint(self._lock.names()):
            scopes.insert(0, Scope([], self._lock.platforms))
        return scopes

    def _check_uv_and_lock(self, runner: Runner) -> None:
        version = numbers(runner.ask([self._uv, "--version"]).stdout)[:3]
        if version < _OLDEST_UV:
            raise RefusalError(
                f"A fix in a uv project takes uv {dotted(_OLDEST_UV)} or later, and this is "
                f"{dotted(version)}. Upgrade uv, and run this again."
            )
        if platforms.here() not in self._lock.platforms:
            raise RefusalError(f"The project's lock does not cover {platforms.here()}.")

        unedited = {file.path: file.content for file in self._files.values()}
        relocked = self._read_lock(self._lock_a_copy(unedited, runner))
        moved = comparison.differences(self._lock, relocked)
        if moved or relocked.members != self._lock.members:
            raise RefusalError("uv.lock is out of date. Run `uv lock`, and then run this again.")
        if any(relocked.sources(name) != self._lock.sources(name) for name in self._lock.names()):
            raise RefusalError(
                "uv.lock was made with another index than uv is set to use here. Change that "
                "setting, or run `uv lock`, and then run this again."
            )

    def _offer_for(
        self,
        change: PackageChange,
        edits: list[FileEdit],
        selections: Sequence[Selection],
        scope: Scope,
        runner: Runner,
    ) -> Offer:
        try:
            content = self._lock_a_copy({edit.path: edit.after for edit in edits}, runner)
        except InstallerError as error:
            if "No solution found" not in error.words:
                raise
            words = textwrap.indent(error.words, "  ")
            asked = ", ".join(change.install)
            raise ConflictError(f"uv cannot lock the project with {asked}.\n{words}") from None

        lock = self._read_lock(content)
        comparison.check(self._lock, lock, change, selections, scope)
        versions = self._versions_to_install(lock, change, selections)
        check_pins(change, pins_to_keep(change), versions)  # Of packages that the lock lacks.

        lock_edit = FileEdit(self._lock_path, self._lock_content, content)
        for edit in (*edits, lock_edit):
            if edit.after != edit.before and not os.access(edit.path, os.W_OK):
                raise RefusalError(f"You may not write to {edit.path}.")

        notes = [edit.diff() for edit in edits if edit.after != edit.before]
        if notes:
            notes.insert(0, "To change in the project:")
        if moved := comparison.differences(self._lock, lock):
            notes.append("\n  ".join(["To change in uv.lock, over all platforms:", *moved]))
        notes += self._cautions(versions, edits)
        return Offer(change, steps_for(change, versions), [*edits, lock_edit], notes)

    def _cautions(self, versions: dict[str, str], edits: list[FileEdit]) -> list[str]:
        """What the edit means for others, and for later."""
        if GPU_WHEEL not in versions:
            return []
        cautions = []
        if missed := self._bounds_missed_by(versions[GPU_WHEEL]):
            cautions.append(
                f"The project asks for onnxruntime{missed[0]}, which this does not keep."
            )
        if CPU_WHEEL in self._lock.names():
            cautions.append(_OTHER_CHECKOUTS)
        setting = b"override-dependencies"
        if any(setting in edit.after and edit.after != edit.before for edit in edits):
            cautions.append(_OVERRIDE)
        return cautions

    def _bounds_missed_by(self, version: str) -> list[str]:
        bounds = bounds_on_cpu_wheel(self._files, self._lock)
        return [bound for bound in bounds if not requirements.admits(bound, version)]

    def _versions_to_install(
        self, lock: Lock, change: PackageChange, selections: Sequence[Selection]
    ) -> dict[str, str]:
        """What was asked for, and of its dependencies those that are absent or have moved."""
        installed = requirements.installed_versions()
        related = lock.needed_by(change.requirements)
        versions = {}
        for selection in selections:
            old = self._lock.installs(selection, platforms.here())
            for name, locked in lock.installs(selection, platforms.here()).items():
                has_moved = name not in old or old[name].version != locked.version
                is_needed = name in related and (has_moved or name not in installed)
                if name in change.requirements or is_needed:
                    versions[name] = locked.version
        return versions

    def _lock_a_copy(self, files: dict[Path, bytes], runner: Runner) -> bytes:
        files = {**files, self._lock_path: self._lock_content}
        return relock.lock(self._folder, files, lambda copy: self._ask_uv_to_lock(copy, runner))

    def _ask_uv_to_lock(self, project: Path, runner: Runner, *options: str) -> None:
        command = [self._uv, "lock", "--project", str(project), "--python", python_command()]
        runner.ask([*command, "--color=never", *options], _variables(runner.scratch / "unused"))

    def _sync_scratch(
        self, selection: Selection, left_out: Sequence[str], change: PackageChange, runner: Runner
    ) -> Stage:
        """Have uv install some packages, from the sources and with the hashes that the lock has."""
        prefix = runner.new_folder("site")
        variables = _variables(prefix)
        paths = sysconfig.get_paths(_venv_scheme(), {"base": str(prefix), "platbase": str(prefix)})
        python = os.path.join(paths["scripts"], "python.exe" if os.name == "nt" else "python")

        # The scripts of a relocatable environment run with the Python that lies beside them.
        create = [self._uv, "venv", "--no-project", "--relocatable", "--python", python_command()]
        runner.ask([*create, prefix], variables)

        sync = [self._uv, "sync", "--frozen", "--project", str(self._folder), "--python", python]
        sync += [*selection.sync_options(), *cache_options(change)]
        sync += [f"--no-install-package={name}" for name in left_out]
        runner.run(sync, variables)
        return Stage(Path(paths["purelib"]), prefix)

    def _read_lock(self, content: bytes) -> Lock:
        try:
            return Lock(content, self._folder)
        except (ValueError, KeyError) as error:
            raise RefusalError(f"{self._lock_path} cannot be read: {error}") from None


def _variables(environment: Path) -> Variables:
    """With these, uv takes this folder for the project's environment, and never the user's."""
    return {**dict.fromkeys(_IGNORED_VARIABLES), "UV_PROJECT_ENVIRONMENT": str(environment)}


def _venv_scheme() -> str:
    if sys.version_info >= (3, 11):
        return "venv"
    return "nt" if os.name == "nt" else "posix_prefix"
