"""`ortboot install`: the fix that suits this machine, and then what to call."""

from __future__ import annotations

import argparse
import dataclasses
import sys
from collections.abc import Iterator

from .. import _doctor, _progress
from .._advice.change import Repair
from .._doctor.probe import Verdict
from .._fix import Dialogue, Fix
from .._gpu.driver import UNCHECKED, Driver
from .._report import NO_GPU, Finding, Report
from .._session.providers import CPU, CUDA, TENSORRT_RTX
from . import screen
from .doctor import described_driver, exit_status

_ANOTHER_MACHINE = (
    "To install for another machine, as in an image, name its GPU and driver. For example:\n"
    "  ortboot install --gpu T4 --driver 535"
)
_FOR_A_LIBRARY = (
    "If a library makes the sessions, put `import ortboot` at the top of your program, or start "
    "that with `ortboot run`. Without either, onnxruntime may not find its libraries."
)


def main(options: argparse.Namespace) -> int:
    driver = described_driver(options) or UNCHECKED
    verdicts: list[Verdict] = []

    def examine(plain: bool) -> tuple[Report, Repair | None]:
        verdicts.append(_doctor.examine(None, driver=driver, is_for_install=True))
        return verdicts[-1].report, verdicts[-1].repair

    progress = _progress.Progress(_progress.is_watched(json=False))
    fix = Fix(examine, Dialogue(sys.stdout, progress, yes=options.yes), "ortboot install")
    report, outcome = fix.run()

    report = _doctor.with_unfinished_fix(report, driver)
    paragraphs = [outcome]
    if verdicts[-1].provider and not fix.signal:
        paragraphs += _what_next(report, verdicts[-1], driver, has_offered=bool(fix.shown))
    ending = "\n\n".join(paragraphs)
    if report == fix.shown:
        screen.show(ending)
    else:
        faults = tuple(finding for finding in report.findings if not _is_a_remark(finding))
        screen.show_verdict(dataclasses.replace(report, findings=faults), ending)
    return exit_status(report, fix.signal)


def _is_a_remark(finding: Finding) -> bool:
    """That there is no GPU in sight is no fault here, and so has no fix."""
    return not finding.fix


def _what_next(
    report: Report, verdict: Verdict, driver: Driver, *, has_offered: bool
) -> Iterator[str]:
    """The last paragraphs, where a provider has passed the check."""
    provider = verdict.provider
    remarks = [finding.message for finding in report.findings if _is_a_remark(finding)]
    lacks_a_gpu = remarks or any(finding.code in NO_GPU for finding in report.findings)
    if lacks_a_gpu and provider == CPU:
        if has_offered:  # The remarks stand above the offer.
            remarks = []
        yield " ".join([*remarks, _ANOTHER_MACHINE])
    yield from verdict.other_gpus
    if report.ok and provider == CUDA:
        yield _FOR_A_LIBRARY
    if report.ok or provider != CUDA:
        yield _what_to_call(report, provider, driver)


def _what_to_call(report: Report, provider: str, driver: Driver) -> str:
    place = provider
    arguments = ', providers="auto"'
    if provider == CPU:
        place = "the CPU"
    elif provider == CUDA:
        place = "that machine's GPU" if driver.is_described else report.devices[0].name
        arguments = ""
    elif provider == TENSORRT_RTX:  # "auto" does not try that one.
        arguments = f', providers=["{provider}"]'

    lead = "Models will run" if report.ok else "Until the GPU works, models run"
    return (
        f"{lead} on {place}, with {report.onnxruntime}. In Python:\n"
        "  import ortboot\n"
        f'  sess = ortboot.session("model.onnx"{arguments})'
    )
