"""The English for problems, and for their fixes. `causes` has the words for each problem."""

from __future__ import annotations

from collections.abc import Sequence

from .. import _diagnosis, _process, _terminal
from .._diagnosis.problems import Problem
from .._gpu import driver as cuda
from .._gpu.driver import UNCHECKED, Driver
from .._locate import Setup, TensorRT, find
from .._locate.installation import read_installation
from .._report import Finding, details, render

_LONGEST_ERROR_NAME = len("ortboot._errors.NameUnavailableError: ")  # As a traceback leads with it.


def explain(
    problems: Sequence[Problem], setup: Setup | None = None, driver: Driver = UNCHECKED
) -> list[Finding]:
    """Word problems as findings. With no `setup`, the machine is searched for one."""
    if not problems:
        return []
    if setup is None:
        setup = find(read_installation(), TensorRT.UNWANTED)
    if any(problem.severity == "error" for problem in problems):
        listed = cuda.listed_elsewhere(driver)  # Which packages fix it depends on the GPU.
        driver = listed if listed.gpus else driver
    with _process.lock:
        from . import findings  # It is slow to import, and the path that succeeds needs none of it.

        # Under the lock too, since the standard library imports more as it is used.
        return findings.of(problems, setup, driver)


def explain_import(failure: BaseException) -> str:
    """Why `import onnxruntime` raised this."""
    setup = find(read_installation(), TensorRT.UNWANTED)
    driver = cuda.inspect()
    causes = _diagnosis.causes_of_import_error(
        setup, driver, f"{type(failure).__name__}: {failure}"
    )
    found = explain(causes, setup, driver)
    return _terminal.wrap(render(found), details(found), _LONGEST_ERROR_NAME) or str(failure)
