"""What `ortboot install` aims at. That is the GPU, as for the doctor, unless CUDA is out of reach.

Then any onnxruntime that runs will do. One that is there stays, since the environment may be for
other machines too, as on a cluster's login node. If there is none, it gets the plain wheel.
"""

from __future__ import annotations

from collections.abc import Sequence

from .. import _diagnosis
from .._diagnosis import build_checks, gpu_checks, library_checks, other_gpu
from .._diagnosis.problems import (
    NoBuildSuits,
    NotInstalled,
    OtherBuild,
    Problem,
    ToInstall,
    ToReinstall,
)
from .._gpu.driver import UNCHECKED, Driver
from .._locate import Setup
from .._locate.installation import Installation, rtx_packages
from .._system import host
from . import fixable, releases


def why_no_cuda(installation: Installation, driver: Driver) -> list[Problem]:
    """What no package can overcome. Nothing, if the doctor's own fix is the one to make."""
    if driver.is_described or host.system_comes_first():
        return []
    if other_gpu.errors(driver) and not build_checks.is_for_other_hardware(installation):
        return []  # That leads to DirectML.
    if found := gpu_checks.driver_errors(driver, Installation()):
        return found
    if _is_for_cuda(installation) or rtx_packages(installation):
        return []
    if not releases.suiting(releases.this_machine(), driver):
        return [NoBuildSuits()]
    return []


def errors_with_cuda(found: Sequence[Problem]) -> list[Problem]:
    """The doctor's errors. Unlike the doctor, we need not guess whether onnxruntime is wanted."""
    return [ToInstall(is_plain=False) if isinstance(one, NotInstalled) else one for one in found]


def errors_without_cuda(setup: Setup, import_error: str | None) -> list[Problem]:
    """Why onnxruntime cannot run even on the CPU."""
    installation = setup.installation
    if not installation.folder:
        return [ToInstall(is_plain=fixable.can_add_cpu_wheel())]

    found = build_checks.errors_without_nvidia(installation, import_error)
    is_intact = isinstance(found[0], OtherBuild)
    if is_intact and setup.can_import:
        return []
    if _is_for_cuda(installation):  # It is fixed as what it is.
        return _diagnosis.errors(setup, UNCHECKED, import_error=import_error)
    if is_intact:
        return library_checks.errors(setup, used=())
    if fixable.among(found, setup, UNCHECKED):
        return [ToReinstall(error=import_error)]
    return found


def _is_for_cuda(installation: Installation) -> bool:
    return bool(installation.provider) or installation.has_gpu_wheel
