"""The smallest change of packages that suits the driver, the GPU, this Python and its torch."""

from __future__ import annotations

import os
import sys

from packaging.specifiers import SpecifierSet

from . import _catalog, _installer, _packages, _series, _shell
from ._catalog import group_of
from ._installer import Change
from ._platform import host
from ._requirements import Torch, installed_torch
from ._series import SERIES, Beyond
from ._survey import Role, Survey


def describe(survey: Survey) -> str:
    """The fix, as text that ends in something to paste."""
    try:
        change = choose(survey)
    except Beyond as advice:
        return f"Fix: {advice}"
    lead = "Fix, leaving torch as it is:" if installed_torch(survey.build) else "Fix:"
    commands = _installer.commands(change, survey.build)
    return "\n  ".join([lead, *(line for argv in commands for line in _shell.lines(argv))])


def choose(survey: Survey) -> Change:
    build = survey.build
    if getattr(sys, "frozen", False):
        raise Beyond("rebuild this application in an environment that passes `ortboot doctor`.")
    if host.system_comes_first():
        raise Beyond(
            "on a Jetson, CUDA and cuDNN come from JetPack, and onnxruntime-gpu must be NVIDIA's\n"
            "build for that JetPack. For the libraries:\n  sudo apt install nvidia-jetpack"
        )
    torch = installed_torch(build)
    cuda = _series.target(survey, torch and torch.cuda)
    keep, lacking = cuda == _series.current(survey), _series.lacking(survey, cuda)
    if _installer.is_conda_build(build):
        return _conda_change(survey, cuda, lacking, keep)

    change = _onnxruntime_change(survey, cuda, keep)
    for name in {group_of(name).family: name for name in lacking}.values():
        change += _library_change(survey, name, cuda, torch)
    if not change.install:
        raise Beyond(
            "no package is known to cure this. Get the file named above, and name its\n"
            "folder in ORTBOOT_PATH."
        )
    return change


def _onnxruntime_change(survey: Survey, cuda: int, keep: bool) -> Change:
    build = survey.build
    packages = build.packages if build else ()
    own = [package for package in packages if package.name == "onnxruntime-gpu"]
    numpy = ("numpy<2",) if cuda < 12 else ()
    if build and keep:
        too_new = build.numpy_is_too_new()
        unexplained = (
            survey.import_error is not None
            and survey.plan.has(survey.names(Role.IMPORT))
            and not too_new
        )
        if not (build.damage or len(packages) > 1 or unexplained):
            return Change(install=("numpy<2",) * too_new)
    if own and build and (keep or not build.cuda) and _is_release(own[0].version):
        # A damaged provider no longer tells its CUDA major, but its release still does.
        fits = keep or own[0].version in SpecifierSet(SERIES[cuda].versions)
        versions = f"=={own[0].version}" if fits else SERIES[cuda].versions
    elif cuda in SERIES:
        versions = SERIES[cuda].versions
    else:
        raise Beyond("reinstall this onnxruntime build from where it came.")
    replaces_in_place = list(packages) == own and not keep and not (build and build.damage)
    remove = () if replaces_in_place else packages
    return Change(remove, (f"onnxruntime-gpu{versions}", *numpy), bool(build and build.damage))


def _is_release(version: str) -> bool:
    return bool(version) and version.replace(".", "").isdecimal()


def _library_change(survey: Survey, name: str, cuda: int, torch: Torch | None) -> Change:
    family, version = group_of(name)
    if family not in _catalog.FAMILIES:
        return Change()
    if family == "nvinfer":
        wheel, versions = _tensorrt_wheel(version or 8, cuda)
    else:
        suffix = f"-cu{cuda}" if cuda < 13 or family == "cudnn" else ""
        wheel = f"nvidia-{_catalog.FAMILIES[family].wheel}{suffix}"
        versions = "" if suffix and family != "cudnn" else f">={version},<{(version or 0) + 1}"
        if family == "cudnn":
            versions = _cudnn_versions(survey, version or 0)

    packages = _packages.everywhere()
    installed = packages.get(wheel)
    # Wheels for other CUDA majors that put a file of this name in the same folder.
    rivals = [
        package
        for package in packages.values()
        if package is not installed
        and package.name.startswith(wheel.partition("-cu1")[0] + "-cu")
        and (cuda < 13 or family in ("cudnn", "nvinfer"))
        and any(os.path.basename(path) == name for path in package.files())
    ]
    if torch:
        pin = torch.pins.get(wheel)
        pinned = [spec.version for spec in pin.specifier if spec.operator == "=="] if pin else []
        fits = not pinned or SpecifierSet(versions).contains(pinned[0].removesuffix(".*"))
        if not fits or any(package.name in torch.pins for package in rivals):
            raise Beyond(_beside_torch(torch, name, f"{wheel}{versions}"))
        versions = str(pin.specifier) if pin else versions

    if installed and _is_release(installed.version) and installed.version in SpecifierSet(versions):
        # It is installed and yet no sound copy was found: it is damaged, or was overwritten.
        return Change((installed, *rivals), (f"{wheel}=={installed.version}",), True)
    return Change(tuple(rivals), (f"{wheel}{versions}",))


def _tensorrt_wheel(version: int, cuda: int) -> tuple[str, str]:
    if version >= 10:
        return f"tensorrt-cu{cuda}-libs", f">={version},<{version + 1}"
    raise Beyond(
        f"unpack TensorRT {version} for CUDA {cuda}, from https://developer.nvidia.com/tensorrt,\n"
        "and name its folder in ORTBOOT_PATH. Or ask for CUDAExecutionProvider alone."
    )


def _cudnn_versions(survey: Survey, major: int) -> str:
    """From the wheels' own kernel lists: 9.11 starts at 7.5, and 8.9 at 5.0."""
    capability = survey.gpu.capability if survey.gpu else 999
    if major == 8 and capability < 50:
        if sys.platform == "win32":
            raise Beyond(
                "no Windows wheel of cuDNN supports this GPU. Unpack cuDNN 8.7 for CUDA 11, from\n"
                "https://developer.nvidia.com/rdp/cudnn-archive, add zlibwapi.dll, and name the\n"
                "folder in ORTBOOT_PATH."
            )
        return ">=8,<8.8"
    return ">=9,<9.11" if major == 9 and capability < 75 else f">={major},<{major + 1}"


def _beside_torch(torch: Torch, name: str, requirement: str) -> str:
    folder = os.path.join(sys.prefix, "onnxruntime-libraries")
    install = _installer.install_into(folder, requirement)
    return "\n".join(
        [
            f"the wheel with {name} would replace one of {torch}'s own. Either move to a",
            "torch with the same CUDA and cuDNN as onnxruntime, or install the wheel apart, and",
            f"set ORTBOOT_PATH to {os.path.join(folder, 'nvidia', group_of(name).family)}:",
            *(f"  {line}" for line in _shell.lines(install)),
        ]
    )


def _conda_change(survey: Survey, cuda: int, lacking: list[str], keep: bool) -> Change:
    """conda solves for the rest, once it is told the CUDA major."""
    build = survey.build
    specs = [] if keep and build and not build.damage else ["onnxruntime=*=*cuda*"]
    installed = {name.rsplit("-", 2)[0] for name in os.listdir(f"{sys.prefix}/conda-meta")}
    damaged = bool(build and build.damage)
    for family, version in dict.fromkeys(map(group_of, lacking)):
        if package := family in _catalog.FAMILIES and _catalog.FAMILIES[family].conda:
            package = "libcudnn" if family == "cudnn" and "libcudnn" in installed else package
            versions = _cudnn_versions(survey, version or 0) if family == "cudnn" else ""
            damaged = damaged or (keep and package in installed)
            specs.append(package + versions)
    if build and build.numpy_is_too_new():
        specs.append("numpy<2")
    if not specs:
        raise Beyond(
            "conda-forge has no package for this. Name the library's folder in ORTBOOT_PATH."
        )
    return Change(install=(*specs, f"cuda-version={cuda}"), fresh=damaged)
