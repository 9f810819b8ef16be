"""Which problems a change of packages can fix. For any other, its words say what to do by hand."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable

from .._diagnosis import problems
from .._diagnosis.problems import Gap, Problem
from .._gpu import described
from .._gpu.driver import Driver
from .._locate import Setup
from .._locate.cudnn_parts import foreign_folder
from .._locate.planner import Candidate, Fault
from .._system import environment, packages
from .._system.packages import Package
from . import owner, placeholder
from .change import CPU_WHEEL, GPU_WHEEL
from .requirements import who_requires

_ALWAYS = (
    # The build.
    problems.CpuBuild,
    problems.Damaged,
    problems.ExecutableStack,
    problems.ForeignModule,
    problems.ImportFailed,
    problems.Incomplete,
    problems.NeedsDirectML,
    problems.NumpyTooNew,
    problems.Overwritten,
    problems.Rescued,
    problems.SharedFolder,
    problems.ToInstall,
    problems.ToReinstall,
    # Its code for the GPU.
    problems.NoKernels,
    problems.PtxTooNew,
    # Its libraries.
    problems.Absent,
    problems.MayNeedCudnn,
    problems.MixedCudnn,
    problems.ReplacedTorchCudnn,
    problems.SeldomUsedAbsent,
    problems.WrongVersion,
)

_ONNXRUNTIME_LIBRARY = re.compile(r"(lib)?onnxruntime([.-][\w.]+)?\.(so[0-9.]*|dll|dylib)")


def among(found: Iterable[Problem], setup: Setup, driver: Driver) -> list[Problem]:
    """Those of these problems that a change of packages can fix."""
    return [problem for problem in found if by_packages(problem, setup, driver)]


def by_packages(problem: Problem, setup: Setup, driver: Driver) -> bool:
    if isinstance(problem, problems.NotInstalled):
        return _is_onnxruntime_wanted()
    if isinstance(problem, problems.CpuWheelMissing):
        return not can_add_cpu_wheel() and _is_onnxruntime_wanted()
    if isinstance(problem, problems.CpuWheelUnusable):
        return environment.is_bundled()  # Anywhere else, `--fix` would bring the GPU wheel.
    if isinstance(problem, problems.DriverTooOld):
        return described.predates_its_gpu(driver) or not described.is_past_the_table(driver)
    if isinstance(problem, problems.WrongOneLoaded):
        return not is_a_matter_of_order(problem.gaps)
    if isinstance(problem, problems.Unloadable):
        return setup.installation.provider not in setup.failures and not stuck_copy(problem.gaps)
    return isinstance(problem, _ALWAYS)


def can_add_cpu_wheel() -> bool:
    return not environment.is_bundled() and not owner.project_keeps_cpu_wheel_out()


def _is_onnxruntime_wanted() -> bool:
    """Not where the only sign of it is a package that brings its own."""
    if placeholder.standalone() or owner.project_keeps_cpu_wheel_out():
        return True
    if not packages_with_own_onnxruntime():
        return True
    return bool(who_requires(CPU_WHEEL) or who_requires(GPU_WHEEL))


def packages_with_own_onnxruntime() -> list[Package]:
    """Those that have one inside them, as sherpa-onnx does."""
    return list(filter(_has_own_onnxruntime, packages.everywhere().values()))


@functools.cache  # The advice and its words both ask, and every RECORD is read for the answer.
def _has_own_onnxruntime(package: Package) -> bool:
    if package.name.startswith(("onnxruntime", "ort-")):
        return False
    names = map(os.path.basename, package.files("onnxruntime"))
    return package.name == "sherpa-onnx" or any(map(_ONNXRUNTIME_LIBRARY.fullmatch, names))


def is_a_matter_of_order(gaps: list[Gap]) -> bool:
    """Whether a working copy is on the disk, and only came too late."""
    return any(fault.kind == "displaced" for gap in gaps for _, fault in gap.rejected)


def stuck_copy(gaps: list[Gap]) -> tuple[Candidate, Fault] | None:
    """A faulty copy whose place no new wheel could take."""
    for gap in gaps:
        for candidate, fault in gap.rejected:
            # This one is loaded before its fault shows.
            if fault.kind == "lacks-symbol" and candidate.source == "ORTBOOT_PATH":
                return candidate, fault
            if foreign_folder(fault) and (candidate.loaded or candidate.torch):
                return candidate, fault
    return None
