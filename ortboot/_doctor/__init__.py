"""diagnose() and cuda_available(): the verdicts that take a child process, which runs `probe`."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Sequence

from .. import _diagnosis
from .._diagnosis import dll_checks
from .._diagnosis.problems import Crashed, Problem
from .._gpu.driver import UNCHECKED, WAIVED, Driver
from .._locate import Setup, TensorRT, find
from .._locate.installation import Installation, read_installation
from .._preload import summary
from .._report import Report
from .._session.request import checked_model
from .._system import child, packages
from .._wording import explain
from . import fallback, probe, unfinished_fix
from .probe import Question, Step, Verdict

# What cuda_available() has found. A no holds only for the packages that were installed then.
_working_devices: set[int] = set()
_failed_devices: set[tuple[int, tuple[int, ...]]] = set()


def diagnose(model: str | os.PathLike[str] | None = None, *, static: bool = False) -> Report:
    """Find out whether the GPU works; if not, why, and what fixes it.

    The checks run in a child process. This one loads nothing, and starts no CUDA.

    Args:
        model: A model's path. The report then says which of its nodes stay on the CPU.
        static: Ask for no GPU or driver, only that onnxruntime imports and its libraries load.

    Returns:
        The `Report` that `ortboot doctor --verbose` prints.

    Example:
        >>> print(ortboot.diagnose())
    """
    driver = WAIVED if static else UNCHECKED
    return with_unfinished_fix(examine(model, driver=driver).report, driver)


def with_unfinished_fix(report: Report, driver: Driver) -> Report:
    """The report, led by a finding if a `doctor --fix` was cut off in this environment."""
    problem = unfinished_fix.problem()
    if problem is None:
        return report
    no_setup = find(Installation(), TensorRT.UNWANTED)
    (finding,) = explain([problem], no_setup, driver)
    ok = report.ok and finding.severity != "error"
    return dataclasses.replace(report, ok=ok, findings=(finding, *report.findings))


def examine(
    model: str | os.PathLike[str] | None,
    *,
    imports: Sequence[str] = (),
    device_id: int = 0,
    driver: Driver = UNCHECKED,
    is_for_install: bool = False,
    time_limit: float = child.TIME_LIMIT,
) -> Verdict:
    """Have a child process diagnose. The arguments are those of `probe.Question`."""
    if model is not None:
        if driver.is_static:
            raise ValueError("a static diagnosis uses no GPU, and so cannot place a model")
        model = os.fsdecode(checked_model(os.fsdecode(model)))

    question = Question(model, imports, device_id, driver, is_for_install)
    outcome = child.run(functools.partial(probe.diagnose, question), time_limit)
    verdicts = [message for message in outcome.messages if isinstance(message, Verdict)]
    if not outcome.failure:
        verdict = verdicts[-1]
        if verdict.fell_back:
            return verdict._replace(report=fallback.with_reason(verdict.report, outcome.log))
        return verdict

    steps = [message for message in outcome.messages if isinstance(message, Step)]
    step = steps[-1] if steps else Step("starting")
    crash = Crashed(how=outcome.failure, step=step.doing, log=outcome.log, in_driver=step.in_driver)
    setup = find(read_installation(), TensorRT.WELCOME, driver)
    cause = dll_checks.behind_crash(setup.installation, outcome.status)
    return _after_crash(cause or crash, verdicts, setup, driver)


def _after_crash(crash: Problem, verdicts: list[Verdict], setup: Setup, driver: Driver) -> Verdict:
    """The crash, and then what the child had found. If that is nothing, what the files tell."""
    problems: list[Problem] = [crash]
    if verdicts:
        report = verdicts[-1].report
    else:
        report = summary.report(setup, driver)
        problems += _diagnosis.errors(setup, driver)

    findings = (*explain(problems, setup, driver), *report.findings)
    return Verdict(dataclasses.replace(report, ok=False, findings=findings))


def cuda_available(device_id: int = 0) -> bool:
    """Say whether a kernel really ran on the GPU, with the right result.

    That happens in a child process, so this is safe before a fork. It never raises or prints. A yes
    is remembered, and a no until a package is installed or removed.

    Args:
        device_id: Which GPU, counting the visible ones from 0.

    Example:
        >>> batch_size = 32 if ortboot.cuda_available() else 1
    """
    try:
        return _kernel_runs(device_id)
    except Exception:
        return False


def _kernel_runs(device_id: int) -> bool:
    if device_id in _working_devices:
        return True
    # An installer changes the time of the folder that it installs into.
    attempt = (device_id, tuple(os.stat(site).st_mtime_ns for site in packages.sites()))
    if attempt in _failed_devices:
        return False

    task = functools.partial(probe.kernel_runs, device_id)
    if read_installation().provider and child.run(task).messages == [True]:
        _working_devices.add(device_id)
        return True
    _failed_devices.add(attempt)
    return False
