"""`doctor --fix` and `install`: the offer, the consent, the check, and the undo if anything fails.

One of the `installers`, or a uv `project`, resolves the change that `_advice` has chosen into an
`offer`. That is carried out under a `journal`, from which it can be undone.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
import time
from collections.abc import Callable, Iterator

from .._advice import commands, owner, placeholder, requirements
from .._advice.change import CPU_WHEEL, Repair
from .._report import Report
from .._system import environment, fix_lock, fix_manifest
from . import installers, sizes
from .dialogue import Dialogue, redact
from .installers import Installer
from .journal import Journal, disk, manifest, recovery
from .journal.writer import paths_of
from .offer import ConflictError, Offer, RefusalError
from .project import UvProject
from .runner import InstallerError, Runner
from .signals import SignalGuard, Stopped

__all__ = ["Dialogue", "Fix"]

# Diagnoses the environment. Given True, it leaves out the user's model and imports.
Examine = Callable[[bool], tuple[Report, Repair | None]]

# Errors that a working set of packages can have too. An earlier error may have hidden them.
_NOT_OF_PACKAGES = {"provider-inactive", "out-of-memory", "gpu-busy"}
_UNCHANGED = "Nothing was changed."
_CHECK_WAS_STOPPED = "The last check was stopped."


class _FailedCheckError(Exception):
    """The packages were changed, and the result will not do."""


class Fix:
    """One run of `doctor --fix`, or of `install`.

    Args:
        examine: Diagnoses the environment.
        dialogue: Tells the user, and asks.
        command: The call that runs this fix again.

    Attributes:
        shown: The report whose causes the user has seen, if any.
    """

    def __init__(self, examine: Examine, dialogue: Dialogue, command: str) -> None:
        self.shown: Report | None = None
        self._examine = examine
        self._dialogue = dialogue
        self._command = command
        self._journal = Journal()
        self._signals = SignalGuard()

    @property
    def signal(self) -> int:
        """The signal that stopped the fix; 0 if none did."""
        return self._signals.received

    def run(self) -> tuple[Report, str]:
        """The report of the environment as it is left, and a line that says what was done."""
        report, outcome = self._run()
        return report, redact(outcome)

    def _run(self) -> tuple[Report, str]:
        with self._locked() as lock_file:
            done = _UNCHANGED
            if self._journal.folder.exists():
                try:
                    done = self._recover()
                except RefusalError as refusal:
                    return self._report(), str(refusal)

            report, repair = self._diagnose(plain=False)
            if not repair and report.ok:
                return report, f"No change of packages is called for. {done}"
            if not repair:
                return report, f"No change of packages that ortboot can make would help. {done}"
            self._dialogue.show_causes(_without_our_own_fix(report, repair))
            self.shown = report

            with self._signals.holding_back():
                try:
                    installer, offer, runner = self._agree_on_offer(repair, lock_file)
                except RefusalError as refusal:
                    return report, f"{done} {refusal}".rstrip()
                report, outcome = self._carry_out(installer, offer, runner, report, repair)
            if self._journal.left_by:
                self._dialogue.say(self._what_is_left())
            return report, outcome

    def _recover(self) -> str:
        """Clear up after a fix that was killed, and say what that did."""
        journal = self._journal
        had_changes = journal.has_changes()
        is_readable = self._announce_recovery()
        if not self._dialogue.agrees():
            raise RefusalError(f"{_UNCHANGED} {self._how_to_agree()}".rstrip())

        try:
            with self._signals.holding_back():
                if not had_changes or not is_readable:
                    journal.close()
                    done = "The earlier fix's folder was deleted, and nothing else was changed."
                elif recovery.recover(journal):
                    done = "The earlier fix was undone, and nothing else was changed."
                else:
                    done = (
                        "The earlier fix was cleared away, and what you have done since was kept."
                    )
        except OSError as error:
            raise RefusalError(
                f"The earlier fix could not be undone. {self._way_out(error)}"
            ) from None
        if journal.left_by:
            raise RefusalError(f"{self._what_is_left()} Delete it, and run this again.")
        return done

    def _announce_recovery(self) -> bool:
        """Say what is about to happen. Returns whether the manifest, if any, can be read."""
        if not self._journal.has_changes():  # It had changed nothing yet, or had done all.
            self._dialogue.say(
                "An earlier fix was cut off, and left nothing to put back.\n"
                f"First, {self._journal.folder} is deleted."
            )
            return True
        try:
            manifest.read(self._journal.folder)
        except fix_manifest.LaterError:
            raise RefusalError(f"{_UNCHANGED} Upgrade ortboot, and run this again.") from None
        except fix_manifest.UnreadableError:
            self._dialogue.say(
                "An earlier fix was cut off, and its manifest cannot be read, so nothing can be "
                f"put back.\nFirst, {self._journal.folder} is deleted."
            )
            return False
        self._dialogue.say(
            "An earlier fix was cut off. First, what it had changed is put back, unless you have "
            "changed it since."
        )
        return True

    def _how_to_agree(self) -> str:
        """Nothing for a user who was asked, and has said no."""
        return "" if self._dialogue.can_ask() else "To go ahead without a question, add --yes."

    def _what_is_left(self) -> str:
        journal = self._journal
        text = f"{journal.folder} is no longer needed, but cannot be deleted ({journal.left_by})."
        if sys.platform == "win32":  # There a loaded DLL reads as "Access is denied".
            text += " A program may be using a file in it."
        return text

    def _way_out(self, error: OSError) -> str:
        return (
            f"{error}. Once that is put right, run `{self._command}` again. "
            f"Or give the old files up: delete {self._journal.folder}, and then run it."
        )

    def _agree_on_offer(self, repair: Repair, lock_file: int) -> tuple[Installer, Offer, Runner]:
        """Show an offer, and get the user's consent. Otherwise raise RefusalError."""
        try:
            with self._signals.stoppable():
                installer = _installer_for(repair)
                self._journal.begin()
                runner = Runner(self._journal.new_workspace(), self._dialogue, lock_file)
                installed = requirements.distributions()
                with self._dialogue.progress.doing("Asking the installer"):
                    offer = _best_offer(installer, repair, runner)
                    _check_places(offer)
                    _check_that_nothing_is_in_use(offer)
                    _note_download_size(offer, installer, runner)

                self._dialogue.say(str(offer))
                if not self._dialogue.agrees():
                    raise RefusalError(self._how_to_agree())
                _check_that_nothing_moved(offer, installed)
                return installer, offer, runner
        except BaseException as error:
            self._journal.close()
            if isinstance(error, InstallerError):
                self._dialogue.quote(error.words)
                raise RefusalError(
                    "The installer could not resolve the change: see above."
                ) from None
            if isinstance(error, OSError):
                raise RefusalError(f"That failed ({error}).") from None
            if isinstance(error, Stopped):
                raise RefusalError(f"That was stopped ({error}).") from None
            raise

    def _carry_out(
        self, installer: Installer, offer: Offer, runner: Runner, before: Report, repair: Repair
    ) -> tuple[Report, str]:
        try:
            with self._signals.stoppable():
                unmet = _unmet_pins()
                with self._dialogue.progress.doing("Installing"):
                    installer.carry_out(offer, runner, self._journal)
                checked = self._check_result(before, repair, unmet)
        except Stopped as stop:
            return self._undo(f"That was stopped ({stop}).", offer, before)
        except Exception as error:
            if isinstance(error, InstallerError) and error.words:
                print(redact(error.words), file=sys.stderr)
            return self._undo(f"That failed ({error}).", offer, before)

        with self._dialogue.progress.doing("Installing"):
            self._journal.commit()
        after = self._undisturbed_report()
        if not after:
            return checked, f"The packages were changed. {_CHECK_WAS_STOPPED}"
        state = "OK" if after.ok else "NOT OK"
        return after, f"The packages were changed. A new check finds the environment {state}."

    def _check_result(self, before: Report, repair: Repair, unmet: set[tuple[str, str]]) -> Report:
        """A new report. Raises for a newly broken requirement, or an error that must not be."""
        for package, required in _unmet_pins() - unmet:
            raise _FailedCheckError(f"{package} would be left without the {required} that it needs")

        may_remain = {finding.code for finding in before.findings} - repair.codes
        report, further = self._diagnose(plain=True)
        for finding in report.findings:
            if finding.severity == "error" and finding.code not in may_remain | _NOT_OF_PACKAGES:
                # No check after the undo can tell this.
                self._dialogue.show_causes(_without_our_own_fix(report, further))
                raise _FailedCheckError("the new packages had the fault that is shown above")
        return report

    def _undo(self, cause: str, offer: Offer, before: Report) -> tuple[Report, str]:
        try:
            all_is_back = recovery.undo(self._journal)
        except OSError as error:
            report = self._undisturbed_report() or before
            return report, f"{cause} So did the undo: {self._way_out(error)}"

        if not all_is_back:
            cause += " All was put back but what somebody else changed meanwhile."
        elif not offer.change.conda:
            cause += " All that was changed has been put back."

        after = self._undisturbed_report()
        if not after:
            return before, f"{cause} {_CHECK_WAS_STOPPED}"
        state = "NOT the same as before: see above"
        if (after.findings, after.libraries) == (before.findings, before.libraries):
            state = "the same as before"
        return after, f"{cause} A new check finds the environment {state}."

    @contextlib.contextmanager
    def _locked(self) -> Iterator[int]:
        """Wait for any other fix in this environment, and hold the lock."""
        if not environment.may_write_in(self._journal.site):
            yield -1  # Nothing will be changed here, as the refusal will say.
            return

        has_waited = False
        with contextlib.ExitStack() as stack:
            while True:
                try:
                    lock_file = stack.enter_context(fix_lock.held(self._journal.folder))
                    break
                except BlockingIOError:
                    if not has_waited:
                        self._dialogue.say(
                            "Another fix is at work in this environment. Waiting for it."
                        )
                    has_waited = True
                    time.sleep(0.2)
            yield lock_file

    def _diagnose(self, *, plain: bool) -> tuple[Report, Repair | None]:
        with self._dialogue.progress.doing("Checking"):
            return self._examine(plain)

    def _report(self) -> Report:
        report, _ = self._diagnose(plain=False)
        return report

    def _undisturbed_report(self) -> Report | None:
        """None if a signal came meanwhile. It ends the check's child, which looks like a fault."""
        count = self._signals.count
        report = self._report()
        if self._signals.count != count:
            return None
        return report


def _without_our_own_fix(report: Report, repair: Repair | None) -> Report:
    """The offer takes its place, unless the change is for the user to make, as it is printed."""
    if not repair or owner.is_temporary() or owner.project_tool():
        return report
    findings = []
    for finding in report.findings:
        if finding.code in repair.codes:
            finding = dataclasses.replace(finding, fix="")
        findings.append(finding)
    return dataclasses.replace(report, findings=tuple(findings))


def _note_download_size(offer: Offer, installer: Installer, runner: Runner) -> None:
    with contextlib.suppress(Exception):  # Whatever keeps it from being known, the fix goes on.
        offer.size = sizes.sentence(installer.download_sizes(offer, runner), offer.to_install)


def _installer_for(repair: Repair) -> Installer:
    """Raises RefusalError if this environment's packages are not ours to change."""
    if environment.is_externally_managed():
        raise RefusalError(environment.MANAGED)
    if owner.is_temporary():
        raise RefusalError(
            "This is a temporary environment of uv's, in which no change lasts. Install ortboot "
            "where your program runs, as with `uv add`, and run this there."
        )
    if tool := owner.project_tool():
        raise RefusalError(
            f"This environment is {tool}'s, so make the change that is printed above."
        )
    for site in owner.sites():
        if os.path.exists(site) and not environment.may_write_in(site):
            raise RefusalError(f"You may not write to {site}. {environment.MAKE_A_VENV}")

    best = repair.changes[0]
    project = owner.uv_project()
    if project and not best.conda:
        return UvProject(project)
    if not best.conda and owner.wheel_installer() == "uv" and not commands.find_uv():
        raise RefusalError(
            "This environment is uv's, and uv is not on PATH. pip does not read uv's settings, and "
            "so could take packages from another index. Put uv on PATH, or name it in the "
            "variable UV, and run this again."
        )
    return installers.for_change(best)


def _best_offer(installer: Installer, repair: Repair, runner: Runner) -> Offer:
    """The offer for the first change that the installer can make, and that harms nothing."""
    failures: list[ConflictError | InstallerError] = []
    for change in installer.ranked(repair.changes):
        # A pin is a reason to move to another CUDA major. A gap in an index is not.
        met_a_pin = any(isinstance(failure, ConflictError) for failure in failures)
        if failures and not met_a_pin and change.install[1:] != repair.changes[0].install[1:]:
            continue
        try:
            offer = installer.offer(change, runner)
        except ConflictError as conflict:
            failures.append(conflict)
        except InstallerError as error:
            if error.is_of_the_network or not change.version:
                raise
            failures.append(error)
        else:
            if change != repair.changes[0]:
                offer.notes.insert(0, f"What follows is not the first choice: {_why_not(failures)}")
            return offer

    for failure in failures:
        if isinstance(failure, ConflictError):
            raise RefusalError(f"No release that suits this machine will do here.\n{failure}")
    raise failures[0]


def _why_not(failures: list[ConflictError | InstallerError]) -> str:
    """Why the best change was passed over."""
    if not failures:
        return "the project bounds the version of onnxruntime."
    if isinstance(failures[0], InstallerError):
        return "the installer could not get that one."
    return str(failures[0]).splitlines()[0]


def _check_places(offer: Offer) -> None:
    """A package that lies ahead of this environment's own can be neither removed nor hidden."""
    installed = requirements.distributions()
    sites = {package.name: package.site for package in offer.change.remove}
    for step in offer.steps:
        if step.name in installed:
            sites.setdefault(step.name, os.path.dirname(installed[step.name].path))

    for name, site in sites.items():
        if not (owner.is_own(site) or owner.is_behind_us(site) or placeholder.is_attached(site)):
            raise RefusalError(f"{name} is in {site}, outside this environment.{_hint_for(site)}")


def _hint_for(folder: str) -> str:
    """An embedded Python sees the user's site-packages, which another Python has filled."""
    if sys.flags.isolated and environment.is_user_site(folder):
        return " To leave that folder out, start this Python with -s."
    return ""


def _check_that_nothing_is_in_use(offer: Offer) -> None:
    """The swap checks this too, but only after the download."""
    old = offer.outgoing()
    try:
        disk.check_that_none_is_in_use(path for package in old for path in paths_of(package))
    except disk.InUseError as error:
        raise RefusalError(
            f"{error}.\nClose the programs that use this environment, and run this again."
        ) from None


def _check_that_nothing_moved(offer: Offer, installed: object) -> None:
    """The offer holds only for the packages and the files that it was made from."""
    changed = [edit.path.name for edit in offer.edits if edit.path.read_bytes() != edit.before]
    if requirements.distributions() != installed:
        changed.append("the packages")
    if changed:
        raise RefusalError(
            f"Somebody changed {' and '.join(changed)} while the question waited. Run this again."
        )


def _unmet_pins() -> set[tuple[str, str]]:
    """Each package with a requirement that is not met, and the name of what it requires.

    The CPU wheel does not count: the GPU wheel has its module.
    """
    pins = [pin for pin in requirements.installed_pins() if pin.name != CPU_WHEEL]
    unmet = set(pins) - set(requirements.met_today(pins))
    return {(pin.owner, pin.name) for pin in unmet}
