"""The changes of packages that fix a set of problems, best first, or the advice if none can."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from .._diagnosis import is_for_other_hardware
from .._diagnosis.problems import (
    ExecutableStack,
    ForeignModule,
    ImportFailed,
    NeedsDirectML,
    Problem,
    ToInstall,
    ToReinstall,
)
from .._gpu import described
from .._gpu.driver import Driver
from .._locate import Setup
from .._locate.installation import Installation
from .._system import environment, host, shell
from .._system.files import numbers
from . import (
    commands,
    conda_specs,
    dead_ends,
    directml,
    nvidia_wheels,
    owner,
    placeholder,
    requirements,
)
from .change import CPU_WHEEL, GPU_WHEEL, Advice, PackageChange
from .target import Target, TargetChooser, gpu_wheel_version
from .torch import Torch, installed_torch

_FROM_WHERE_IT_CAME = "reinstall this onnxruntime build from where it came."


def changes(problems: Sequence[Problem], setup: Setup, driver: Driver) -> Iterator[PackageChange]:
    """Changes that each fix all of these problems. Raises Advice instead of yielding none."""
    installation = setup.installation
    _check_that_packages_can_change(installation, driver)
    if is_for_other_hardware(installation, driver) or any(map(_is_without_cuda, problems)):
        yield _same_build_again(installation)
        return

    kinds = set(map(type, problems))
    if NeedsDirectML in kinds:
        yield directml.change_for(installation)
        return

    torch = installed_torch(installation)
    reinstalling = _must_be_reinstalled(installation, kinds)
    chooser = TargetChooser(
        setup,
        driver,
        torch.cuda if torch else None,
        stack_is_refused=ExecutableStack in kinds,
        reinstalling=reinstalling,
    )
    if owner.is_conda_build(installation):
        alternatives = chooser.allowed if driver.cuda and not torch else []
        yield conda_specs.change_for(next(chooser.targets()), alternatives, installation, driver)
        return

    def change_for(target: Target) -> PackageChange:
        change = _onnxruntime_change(target, installation, kinds, reinstalling)
        return _with_libraries(change, target, setup, driver, torch)

    targets = chooser.targets()
    best = change_for(next(targets))
    yield from _keeping_pins(best, _without_advice(change_for, targets), installation)


def _is_without_cuda(problem: Problem) -> bool:
    if isinstance(problem, ToInstall):
        return problem.is_plain
    return isinstance(problem, ToReinstall)


def _check_that_packages_can_change(installation: Installation, driver: Driver) -> None:
    if driver.gpu and described.predates_its_gpu(driver):
        drivers = described.drivers_for(described.cuda_for_gpu(driver.gpu.capability))
        raise Advice(f"that machine needs {drivers}, whatever the packages. Check --driver.")
    if environment.is_bundled():
        raise Advice("rebuild this application in an environment that passes `ortboot doctor`.")
    if sys.platform == "win32" and sys.executable is None:  # Then sysconfig cannot start.
        raise Advice("run `python -m ortboot doctor --fix` with this application's own Python.")
    if host.system_comes_first():
        raise dead_ends.on_jetson(installation, driver)


def _must_be_reinstalled(installation: Installation, kinds: set[type[Problem]]) -> bool:
    if installation.damage or len(installation.wheels) > 1 or ForeignModule in kinds:
        return True
    return ImportFailed in kinds and not installation.numpy_is_too_new


def _without_advice(
    change_for: Callable[[Target], PackageChange], targets: Iterable[Target]
) -> Iterator[PackageChange]:
    """The change for each target that packages alone can reach."""
    for target in targets:
        try:
            yield change_for(target)
        except Advice:
            continue


def _keeping_pins(
    best: PackageChange, others: Iterable[PackageChange], installation: Installation
) -> Iterator[PackageChange]:
    """Those that remove no wheel which another package requires."""
    pins = requirements.met_today(requirements.installed_pins())

    found_any = False
    for change in itertools.chain([best], others):
        if not requirements.broken_by_removal(pins, change):
            found_any = True
            yield change
    if not found_any:
        broken = requirements.broken_by_removal(pins, best)
        raise dead_ends.pinned(best.version or installation.version, broken)


def _onnxruntime_change(
    target: Target, installation: Installation, kinds: set[type[Problem]], reinstalling: bool
) -> PackageChange:
    """The part of a change that concerns onnxruntime itself, and its NumPy."""
    needs_numpy_1 = installation.numpy_is_too_new
    if target.release:
        needs_numpy_1 = target.release.numpy_1 and not _has_numpy_1()
    numpy = ("numpy<2",) if needs_numpy_1 else ()
    if not target.release and not reinstalling:
        return PackageChange(install=numpy)

    installed = gpu_wheel_version(installation)
    if target.release:
        version = target.release.version
        versions = target.specifier
    elif nvidia_wheels.is_release(installed):
        version = installed
        versions = f"=={installed}"
    else:
        raise Advice(_FROM_WHERE_IT_CAME)

    # An installer replaces the GPU wheel by itself, unless it takes the installed one to be right.
    remove = installation.packages
    is_alone = [package.name for package in remove] == [GPU_WHEEL]
    if is_alone and not reinstalling and not requirements.admits(versions, installed):
        remove = ()

    has_bad_file = installation.damage is not None and installation.damage.kind == "bad-file"
    return PackageChange(
        remove=(*placeholder.standalone(), *remove),
        install=(GPU_WHEEL + versions, *numpy),
        fresh=has_bad_file or ForeignModule in kinds,
        version=version,
    )


def _has_numpy_1() -> bool:
    version = requirements.installed_versions().get("numpy", "")
    return numbers(version)[:1] == (1,)


def _with_libraries(
    change: PackageChange, target: Target, setup: Setup, driver: Driver, torch: Torch | None
) -> PackageChange:
    """The change, with the wheels that the target lacks."""
    wheels = nvidia_wheels.wheels_for(target, driver)
    for name, wheel in wheels.items():
        step = nvidia_wheels.change_for(name, wheel, setup, torch)
        if step is None:
            raise _install_apart(name, wheels.values(), change, torch)
        change += step

    if not change.install:
        raise Advice(
            "no package is known to fix this. Get the file named above, and name its "
            "folder in ORTBOOT_PATH."
        )
    if target.numpy_pins:
        raise Advice(
            "only builds for NumPy 1 suit this machine, but "
            f"{requirements.listed(target.numpy_pins)}. "
            "A newer driver may allow a newer build. Or, once nothing needs NumPy 2:",
            *shell.lines(*commands.for_change(change)),
        )
    return change


def _install_apart(
    name: str, wheels: Iterable[Requirement], rest: PackageChange, torch: Torch | None
) -> Advice:
    parent = sys.prefix
    if owner.is_temporary():  # uv deletes that folder.
        parent = os.path.expanduser("~")
    folder = os.path.join(parent, "onnxruntime-libraries")
    install = commands.for_folder(folder, map(str, wheels))
    setting = ("ORTBOOT_PATH", folder)

    others = commands.for_change(rest) if rest.install else []
    if owner.is_temporary():  # Its command is the one that runs the program, so that comes last.
        lines = [*shell.lines(install, setting=setting), *shell.lines(*others)]
    else:
        lines = shell.lines(*others, install, setting=setting)
    return Advice(
        f"the wheel with {name} would replace one of {torch}'s own. Either move to a "
        "torch with the same CUDA and cuDNN as onnxruntime, or install the wheel apart, and keep "
        "ORTBOOT_PATH set:",
        *lines,
    )


def _cpu_wheel_as_required() -> str:
    """Within the bounds that installed packages set on it."""
    versions = SpecifierSet()
    for pin in requirements.installed_pins():
        if pin.name == CPU_WHEEL:
            versions &= pin.versions
    return f"{CPU_WHEEL}{versions}"


def _same_build_again(installation: Installation) -> PackageChange:
    """Where NVIDIA has no part, the fix is the same build, by itself."""
    wheels = sorted(installation.wheels, key=lambda package: package.name == CPU_WHEEL)
    version = ""
    if wheels:
        version = wheels[0].version
        install = [f"{wheels[0].name}=={version}"]
    elif installation.folder:
        raise Advice(_FROM_WHERE_IT_CAME)
    else:
        install = [_cpu_wheel_as_required()]
    if installation.numpy_is_too_new:
        install.append("numpy<2")
    remove = (*placeholder.standalone(), *installation.packages)
    return PackageChange(remove, tuple(install), version=version)
