"""`ortboot doctor`: the verdict, the cause and the fix, safe to paste into a ticket."""

from __future__ import annotations

import argparse
import dataclasses
import json
import sys
from typing import TYPE_CHECKING

from .. import _doctor, _process, _progress
from .._doctor.probe import Verdict
from .._errors import UsageError
from .._gpu import described
from .._gpu.driver import UNCHECKED, WAIVED, Driver
from .._launch import enable
from .._report import Report, for_reader
from . import screen
from .screen import redact

if TYPE_CHECKING:
    from .._advice.change import Repair

_KILLED_BY_SIGNAL = 128  # A shell reports this plus the signal's number.


def main(options: argparse.Namespace) -> int:
    if options.yes and not options.fix:
        raise UsageError("--yes goes with --fix")
    driver = _driver_from(options)
    if options.fix:
        return _fix(options, driver)
    return _diagnose(options, driver)


def described_driver(options: argparse.Namespace) -> Driver | None:
    """The driver of the machine that --gpu and --driver describe, if they do."""
    gpu = _only_value("--gpu", options.gpu)
    version = _only_value("--driver", options.driver)
    if gpu is None and version is None:
        return None
    try:
        return described.driver(gpu, version)
    except ValueError as error:
        raise UsageError(redact(str(error))) from None


def _driver_from(options: argparse.Namespace) -> Driver:
    """The driver as the flags have it. With none of them, it is yet to be asked: UNCHECKED."""
    if options.model is not None and (options.gpu or options.driver):
        message = (
            "--gpu and --driver take one value each. They use no GPU, and so cannot place a model, "
            f"which is what {options.model!r} was taken for. A name with a space needs quotes."
        )
        raise UsageError(redact(message))
    return described_driver(options) or (WAIVED if options.static else UNCHECKED)


def _only_value(flag: str, values: list[str] | None) -> str | None:
    if values is None:
        return None
    if len(values) > 1:
        raise UsageError(f"{flag} is given more than once. Run this once for each machine")
    return values[0].strip()  # nvidia-smi puts a space after each comma.


def _diagnose(options: argparse.Namespace, driver: Driver) -> int:
    with _progress.Progress(_progress.is_watched(json=options.json)).doing("Checking"):
        verdict = _examine(options, driver)
    report = _with_note_on_variable(_doctor.with_unfinished_fix(verdict.report, driver))
    if options.json:
        _print_json(report)
        return exit_status(report)

    if verdict.repair and not options.verbose:
        findings = for_reader(report.findings)
        if not driver.is_static:
            findings = screen.with_install_as_fix(findings)
        report = dataclasses.replace(report, findings=findings)
    screen.show_report(report, verbose=options.verbose)
    return exit_status(report)


def _with_note_on_variable(report: Report) -> Report:
    """Someone who has set it in a Dockerfile takes every program to be checked."""
    if not _process.is_switched_on(_process.REQUIRE_GPU) or enable.is_on():
        return report
    note = (
        f"{_process.REQUIRE_GPU} is set, but holds only in a program that imports ortboot. "
        "For all, run `ortboot enable`."
    )
    return dataclasses.replace(report, notes=(note, *report.notes))


def _fix(options: argparse.Namespace, driver: Driver) -> int:
    from .._fix import Dialogue, Fix  # Not at the top: a plain diagnosis needs none of it.

    def examine(plain: bool) -> tuple[Report, Repair | None]:
        verdict = _examine(options, driver, plain)
        return verdict.report, verdict.repair

    out = sys.stderr if options.json else sys.stdout  # With --json, stdout is the last report.
    progress = _progress.Progress(_progress.is_watched(json=options.json))
    dialogue = Dialogue(out, progress, yes=options.yes)
    fix = Fix(examine, dialogue, described.doctor_command(driver, "--fix"))
    report, outcome = fix.run()

    report = _doctor.with_unfinished_fix(report, driver)
    if options.json:
        _print_json(report)
    if options.json or report == fix.shown:
        dialogue.say(outcome)
    else:
        screen.show_report(report, verbose=options.verbose, footer=outcome)
    return exit_status(report, fix.signal)


def _examine(options: argparse.Namespace, driver: Driver, plain: bool = False) -> Verdict:
    """Examine the environment. With `plain`, leave the user's model and imports out of it."""
    try:
        return _doctor.examine(
            None if plain else options.model,
            imports=() if plain else options.imports,
            device_id=options.device_id,
            driver=driver,
            time_limit=options.timeout,
        )
    except (OSError, ValueError) as error:
        raise UsageError(redact(str(error))) from None


def exit_status(report: Report, signal: int = 0) -> int:
    if signal:
        return _KILLED_BY_SIGNAL + signal
    return 0 if report.ok else 1


def _print_json(report: Report) -> None:
    print(json.dumps(redact(dataclasses.asdict(report)), indent=2))
