"""The wheels that supply NVIDIA's libraries, and what it takes to install each."""

from __future__ import annotations

import os
import sys

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from .._gpu.driver import Driver
from .._locate import Setup, catalog
from .._locate.catalog import group_of
from .._system import host, packages
from .._system.packages import Package
from .change import Advice, PackageChange
from .target import Target
from .torch import Torch


def wheels_for(target: Target, driver: Driver) -> dict[str, Requirement]:
    """One wheel for each family that the target lacks, by the name of a library in it."""
    by_family = {group_of(name).family: name for name in target.lacking}
    wheels = {}
    for family, name in by_family.items():
        if family in catalog.FAMILIES:
            wheels[name] = _wheel(name, target.cuda, driver)
    return wheels


def _wheel(name: str, cuda: int, driver: Driver) -> Requirement:
    family, version = group_of(name)
    major = version or 0
    if family == "nvinfer":
        if major >= 10:
            return Requirement(f"tensorrt-cu{cuda}-libs>={major},<{major + 1}")
        raise Advice(
            f"unpack TensorRT {major or 8} for CUDA {cuda}, from "
            "https://developer.nvidia.com/tensorrt, "
            "and name its folder in ORTBOOT_PATH. Or ask for CUDAExecutionProvider alone."
        )

    wheel = f"nvidia-{catalog.FAMILIES[family].wheel}"
    if family == "cudnn":
        end = first_cudnn_without(driver, major) or major + 1
        return Requirement(f"{wheel}-cu{cuda}>={major},<{end}")
    if cuda < 13:
        return Requirement(f"{wheel}-cu{cuda}")
    return Requirement(f"{wheel}>={major},<{major + 1}")  # Only the version tells the CUDA major.


def first_cudnn_without(driver: Driver, major: int) -> str | None:
    """The first release with no kernels for this GPU: 9.11 starts at 7.5, and 8.8 at 5.0."""
    if not driver.gpu:
        return None
    if major == 9 and driver.gpu.capability < 75:
        return "9.11"
    if major == 8 and driver.gpu.capability < 50:
        if sys.platform == "win32":
            raise Advice(
                "no Windows wheel of cuDNN supports this GPU. Unpack cuDNN 8.7 for CUDA 11, from "
                "https://developer.nvidia.com/rdp/cudnn-archive, add zlibwapi.dll, and name the "
                "folder in ORTBOOT_PATH."
            )
        return "8.8"
    return None


def change_for(
    name: str, wheel: Requirement, setup: Setup, torch: Torch | None
) -> PackageChange | None:
    """The change that brings this library. None if it would replace one of torch's own wheels."""
    installed = packages.everywhere().get(wheel.name)
    rivals = _rivals(name, wheel.name)

    versions = wheel.specifier
    reinstalling = False
    if installed and is_release(installed.version) and installed.version in versions:
        if _is_too_old(installed, name, setup):
            versions &= f">{installed.version}"
        else:  # It is damaged, or was overwritten.
            versions = SpecifierSet(f"=={installed.version}")
            reinstalling = True

    if torch and any(rival.name in torch.pins for rival in rivals):
        return None
    if torch and wheel.name in torch.pins and not reinstalling:
        if not _can_meet_both(torch.pins[wheel.name], versions):
            return None
        versions &= torch.pins[wheel.name]

    requirement = wheel.name + ",".join(sorted(map(str, versions), reverse=True))
    if installed and reinstalling:
        return PackageChange((installed, *rivals), (requirement,), fresh=not rivals)
    return PackageChange(rivals, (requirement,))


def is_release(version: str) -> bool:
    """Whether a version is one that an index could have, unlike 1.26.0+custom."""
    return version.replace(".", "").isdecimal()


def _rivals(name: str, wheel: str) -> tuple[Package, ...]:
    """The wheels for other CUDA majors that put a file of this name in the same folder."""
    stem, separator, _ = wheel.partition("-cu1")
    if not separator:
        return ()
    rivals = []
    for package in packages.everywhere().values():
        if package.name == wheel or not package.name.startswith(stem + separator):
            continue
        if name in map(os.path.basename, package.files()):
            rivals.append(package)
    return tuple(rivals)


def _can_meet_both(torch_pin: SpecifierSet, versions: SpecifierSet) -> bool:
    for specifier in torch_pin:
        if specifier.operator == "==":
            return specifier.version.removesuffix(".*") in versions
    return True


def _is_too_old(installed: Package, name: str, setup: Setup) -> bool:
    """Whether a wheel is whole and still will not do, for want of a symbol, part or kernel."""
    sizes = installed.files(host.SUFFIX)
    if not all(packages.is_intact(path, size) for path, size in sizes.items()):
        return False

    for path, fault in setup.failures.items():
        if fault.kind == "lacks-symbol" and path in sizes:
            return True
    for candidate, fault in setup.plan.passed_over:
        if fault.kind == "foreign-part" and candidate.main.path in sizes:
            return True

    chosen = setup.plan.chosen.get(group_of(name))
    if not chosen or chosen.borrowed:
        return False
    return chosen.main.path in sizes and chosen.cuda == installed.cuda
