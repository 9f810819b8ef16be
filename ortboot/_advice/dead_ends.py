"""The advice for a machine on which no release of onnxruntime-gpu is ours to install."""

from __future__ import annotations

from collections.abc import Sequence

from .._gpu.driver import Driver
from .._gpu.tables import DRIVER_FLOORS
from .._locate.installation import Installation
from .._system import shell
from .._system.files import dotted
from . import commands, releases, requirements
from .change import GPU_WHEEL, Advice, PackageChange
from .releases import Machine, Release
from .requirements import Pin

_THOR = 110  # Its compute capability.
_JETSON_INDEX = "the Jetson AI Lab's index for that JetPack, at https://pypi.jetson-ai-lab.io"


def no_release(
    machine: Machine, driver: Driver, broken: Sequence[tuple[Release, list[Pin]]]
) -> Advice:
    """Why none can be had. `broken` has each release that suits, with the pins that it breaks."""
    if broken:
        release, pins = min(reversed(broken), key=lambda pair: len(pair[1]))
        return pinned(release.version, pins)

    known = releases.table(machine.platform)
    for_gpu = [release for release in known if release.has_kernels_for(driver)]
    if not for_gpu:
        lacks = f"kernels for {driver.gpu}" if known else f"a wheel for {machine.platform}"
        return Advice(
            f"no release of onnxruntime-gpu has {lacks}. Build it from source, or use the CPU."
        )

    installable = [release for release in for_gpu if release.installs_on(machine)]
    if installable:
        return _newer_driver(installable[0], driver)
    return _other_python(for_gpu[-1], machine)


def pinned(version: str, pins: Sequence[Pin]) -> Advice:
    return Advice(
        f"onnxruntime-gpu {version} would suit this machine, but {requirements.listed(pins)}. "
        "Upgrade or remove what holds it back, or give that an environment of its own."
    )


def _newer_driver(release: Release, driver: Driver) -> Advice:
    floor = DRIVER_FLOORS.get(release.cuda)
    newer = "to the latest"
    if floor and driver.too_old_for(release.cuda):
        newer = f"to {floor} or later"
    return Advice(f"upgrade the NVIDIA driver {newer}. No build for this Python suits this one.")


def _other_python(release: Release, machine: Machine) -> Advice:
    needs = f"Python {' or '.join(release.pythons)}"
    if release.glibc > machine.glibc:
        needs += f", and glibc {dotted(release.glibc)} or later"
    if release.executable_stack:
        needs += ", and a glibc before 2.41"
    return Advice(
        f"no wheel of onnxruntime-gpu suits this GPU, this system and Python {machine.python}. "
        f"{release.version} suits the GPU. It needs {needs}."
    )


def on_jetson(installation: Installation, driver: Driver) -> Advice:
    """There the libraries come from JetPack, and the build must be one for its CUDA."""
    jetpack = "sudo apt install nvidia-jetpack"
    machine = releases.this_machine()
    usable = releases.suiting(machine, driver)
    if not driver.gpu:
        usable = [release for release in usable if _runs_on_thor(release)]

    if not usable or installation.provider:
        return Advice(
            "on a Jetson, CUDA and cuDNN come from JetPack, and onnxruntime-gpu from "
            f"{_JETSON_INDEX}. For the libraries:",
            jetpack,
        )
    requirement = GPU_WHEEL + releases.span(usable, machine)
    change = PackageChange(installation.packages, (requirement,))
    return Advice(
        "on a Jetson, CUDA and cuDNN come from JetPack. With JetPack 7, as on Thor, PyPI's "
        f"onnxruntime-gpu serves. With an older one, take it from {_JETSON_INDEX}. For JetPack 7:",
        jetpack,
        *shell.lines(*commands.for_change(change)),
    )


def _runs_on_thor(release: Release) -> bool:
    return any(kernel.runs_on(_THOR) for kernel in release.kernels)
