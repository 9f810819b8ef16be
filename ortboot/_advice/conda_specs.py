"""What to ask conda for, where onnxruntime came from conda. It solves for the rest."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from .._gpu.driver import Driver, cuda_version
from .._locate import catalog
from .._locate.catalog import group_of
from .._locate.installation import Installation
from . import nvidia_wheels
from .change import OVERRIDE_CUDA, Advice, PackageChange
from .releases import Release
from .target import Target

# conda-forge's last cuDNN before each release that dropped some GPUs.
_LAST_CUDNN_BEFORE = {"9.11": "9.10", "8.8": "8.4"}


def change_for(
    target: Target, alternatives: Sequence[Release], installation: Installation, driver: Driver
) -> PackageChange:
    """`alternatives` are the releases that would do as well as the target's.

    Where conda is a batch file, cmd takes < > and | for its own unless they are in quotes. So a
    spec has either none of them, or a space, which gets it quoted.
    """
    records = os.listdir(os.path.join(sys.prefix, "conda-meta"))
    installed = {record.rsplit("-", 2)[0] for record in records}
    is_damaged = bool(installation.damage)

    specs = []
    if target.release or installation.damage:
        specs.append("onnxruntime=*=*cuda*")
    for family, major in dict.fromkeys(map(group_of, target.lacking)):
        package = _package(family, installed)
        if not package:
            continue
        if not target.release and package in installed:
            is_damaged = True
        if family == "cudnn":
            package += f"={_cudnn_version(major or 0, driver)}"
        specs.append(package)
    if installation.numpy_is_too_new:
        specs.append("numpy=1")
    if not specs:
        raise Advice(
            "conda-forge has no package for this. Name the library's folder in ORTBOOT_PATH."
        )

    specs.append(_cuda_spec(target, alternatives))
    override = ""
    if driver.is_static and OVERRIDE_CUDA not in os.environ:  # conda would go by this machine.
        override = cuda_version(driver.cuda or target.cuda * 1000)
    return PackageChange(install=tuple(specs), fresh=is_damaged, conda=True, override_cuda=override)


def _package(family: str, installed: set[str]) -> str:
    if family == "cudnn" and "libcudnn" in installed:
        return "libcudnn"
    if family in catalog.FAMILIES:
        return catalog.FAMILIES[family].conda
    return ""


def _cudnn_version(major: int, driver: Driver) -> str:
    if end := nvidia_wheels.first_cudnn_without(driver, major):
        return _LAST_CUDNN_BEFORE[end]
    return str(major)


def _cuda_spec(target: Target, alternatives: Sequence[Release]) -> str:
    """Every CUDA major that suits, since conda-forge may have no build for the best."""
    majors = {target.cuda}
    if target.release:
        majors |= {other.cuda for other in alternatives if other.cudnn == target.release.cudnn}
    if len(majors) == 1:
        return f"cuda-version={target.cuda}"
    return "cuda-version " + "|".join(f"{major}.*" for major in sorted(majors))
