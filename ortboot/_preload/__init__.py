"""The preloader. `safety` says which of the located files may be loaded, and `loader` loads them.

`symbols` and `staleness` check what is in the process, and `summary` reports on it.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence

from .. import _diagnosis, _process
from .._diagnosis.problems import DisplacesTorch, Problem
from .._errors import OrtbootWarning, warning
from .._gpu import driver as cuda
from .._gpu.driver import Driver
from .._locate import Setup, TensorRT, find
from .._locate.installation import read_installation
from .._locate.planner import File
from .._process import state
from .._report import Report
from .._wording import explain
from . import loader, safety, summary


def preload(*, force: bool = False) -> Report:
    """Locate and load the libraries that onnxruntime needs, now, and say what was found.

    It is idempotent and thread-safe. It does not start CUDA, so forking stays safe. With no working
    driver it loads only what `import onnxruntime` needs. On onnxruntime up to 1.22, which may not
    fall back to the CPU once it has its libraries, it first confirms a GPU in a child process.

    Args:
        force: Load all that is found, with no look at the driver and no child process. This is for
            testing without a GPU.

    Returns:
        A `Report` of the libraries, and of what stands in the GPU's way.

    Example:
        >>> report = ortboot.preload()
        >>> paths = [library.path for library in report.libraries]
    """
    state.import_warning_given = True  # This caller gets a report, so the import need not warn.
    driver = cuda.UNCHECKED if force else cuda.inspect()
    setup, driver = _load(driver, is_automatic=False)

    problems = _diagnosis.errors(setup, driver) or _diagnosis.warnings(setup, driver)
    return summary.report(setup, driver, explain(problems, setup, driver))


def automatically() -> None:
    """The preload that comes with the import of onnxruntime."""
    if state.preload_is_complete:
        return
    setup, driver = _load(cuda.inspect(), is_automatic=True)

    # With a CPU build or no driver, nobody expects the GPU, so there is nothing to warn of.
    if not setup.installation.provider:
        return
    if not driver.path:
        state.explains_no_driver = state.is_under_run  # That waits until a session asks for CUDA.
        return
    problems = _diagnosis.errors(setup, driver)
    if not problems and (theirs := setup.displaced_cudnn):
        # Nothing is wrong, but for torch's sake the libraries were held back, so the GPU is unused.
        problems = [DisplacesTorch(theirs=theirs)]
    if problems:
        warn_once(problems, setup, driver)


def _load(driver: Driver, *, is_automatic: bool) -> tuple[Setup, Driver]:
    """Load all that is safe, without starting CUDA in this process.

    The driver comes back too, since its GPUs may have been listed on the way.
    """

    def choose(setup: Setup) -> list[File]:
        return setup.plan.main_files(safety.safe_names(setup, driver, is_automatic=is_automatic))

    with _process.lock:
        setup = find(read_installation(), TensorRT.WELCOME, driver)
        if safety.must_see_a_gpu_first(setup, driver):
            # The answer is not kept, since the GPU may have been hidden since the last call.
            driver = cuda.start_elsewhere()
            if setup.borrowed_cudnn:  # Whether that may serve depends on the GPU.
                setup = find(setup.installation, TensorRT.WELCOME, driver)

        setup = loader.load(setup, driver, choose)
        safety.note_if_complete(setup, driver)
    summary.log(setup, driver)
    return setup, driver


def warn_once(problems: Sequence[Problem], setup: Setup | None, driver: Driver) -> None:
    """Give the one warning that the automatic preload may bring, unless it has been given."""
    with _process.lock:
        if state.import_warning_given:
            return
        state.import_warning_given = True

    findings = explain(problems, setup, driver)
    state.warned_at_import.update(finding.message for finding in findings)
    message = warning("onnxruntime cannot use the GPU.", findings)
    try:
        # With no line of source, which would follow the fix and look like a part of it.
        warnings.warn_explicit(message, OrtbootWarning, "ortboot", 0)
    except OrtbootWarning as raised:  # Under `-W error`, show it and leave the import alone.
        print(f"OrtbootWarning: {raised}", file=sys.stderr)
