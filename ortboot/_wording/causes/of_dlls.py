"""Why Windows's loader refuses onnxruntime's compiled module, or may."""

from __future__ import annotations

import os
import re
import sys

from ..._advice.change import Advice
from ..._advice.requirements import who_requires
from ..._diagnosis import problems
from ..._diagnosis.problems import Dll
from ..._gpu.driver import Driver
from ..._locate import Setup, catalog
from ..._locate.installation import Installation
from ..._system import environment
from ..._system.files import dotted
from ..._system.packages import Package
from ..._visual_cpp import FIRST_WITH_NEW_MUTEX
from .. import fixes
from ..words import Words, cannot_be_imported, lines, word
from .of_libraries import INSTALL_VISUAL_CPP

_, _WINGET = INSTALL_VISUAL_CPP.args
_REPAIR_WINDOWS = Advice(
    "update Windows. If the file is still at fault, repair it as an administrator:", "sfc /scannow"
)
# Only 1.22.0 links dxcore.dll. These releases are for the same CUDA, cuDNN and Pythons.
_WITHOUT_DXCORE = ">=1.22.1,<1.24"


@word.register
def _missing(problem: problems.DllMissing, setup: Setup, driver: Driver) -> Words:
    installation = setup.installation
    cause = f"{problem.name} is missing, and {problem.needed_by} needs it"
    message = cannot_be_imported(installation, cause, problem.error)
    if catalog.is_visual_cpp(problem.name):
        return Words(message, INSTALL_VISUAL_CPP)
    if problem.name == "dxcore.dll" and installation.release == (1, 22):
        advice = Advice(
            "Windows has that DLL from version 2004 on, and Server 2019 does not. "
            "Install a release that does without it:",
            *fixes.to_add_build(fixes.wheel_of(installation) + _WITHOUT_DXCORE),
        )
    elif re.fullmatch(r"python3\d+t?\.dll", problem.name):
        advice = _reinstall("this build is for another version of Python.", installation)
    elif _is_recorded(problem.name, installation):
        advice = _reinstall("that file came with it, and has been removed.", installation)
    elif problem.name.startswith(("api-", "ext-")):
        advice = Advice("this Windows is too old for the build. Update it, or take an older build.")
    else:
        advice = Advice(
            "install what that DLL comes with. If it is on the disk, name its folder before the "
            "import, since Python does not search PATH:",
            'import os; os.add_dll_directory(r"C:\\its\\folder")',
        )
    return Words(message, advice)


@word.register
def _damaged(problem: problems.DllDamaged, setup: Setup, driver: Driver) -> Words:
    dll = problem.dll
    cause = f"the {os.path.basename(dll.path)} that it gets {problem.damage}"
    message = cannot_be_imported(setup.installation, cause, _described(dll), problem.error)
    if dll.package:
        return Words(message, Advice(f"uninstall {dll.package.name}, and install it again."))
    return Words(message, _replace(dll))


@word.register
def _too_old(problem: problems.DllTooOld, setup: Setup, driver: Driver) -> Words:
    dll = problem.dll
    cause = f"the {os.path.basename(dll.path)} that it gets is too old"
    lack = f"It lacks {problem.function}, which {problem.needed_by} needs."
    message = cannot_be_imported(setup.installation, cause, _described(dll), lack, problem.error)
    return Words(message, _replace(dll))


@word.register
def _old_runtime(problem: problems.OldRuntime, setup: Setup, driver: Driver) -> Words:
    runtime = _runtime_from(setup.installation.visual_cpp)
    lead = f"{setup.installation} cannot run without {runtime}, and gets an older one."
    message = lines(lead, _described(problem.dll))
    return Words(message, _get_a_newer_runtime([problem.dll], problem.has_newer))


@word.register
def _old_runtime_can_win(problem: problems.OldRuntimeCanWin, setup: Setup, driver: Driver) -> Words:
    lead = (
        f"{setup.installation} is built for {_runtime_from(FIRST_WITH_NEW_MUTEX)}. "
        "It can fail in a program that first loads an older one:"
    )
    message = lines(lead, *map(_described, problem.dlls))
    return Words(message, _get_a_newer_runtime(problem.dlls, problem.has_newer))


@word.register
def _load_failed(problem: problems.DllLoadFailed, setup: Setup, driver: Driver) -> Words:
    cause = "Windows refuses it, though no DLL that it links was found missing or too old"
    advice = Advice(
        "go by Windows's own words, above. If they tell of access or a policy, let the antivirus "
        "or App Control allow onnxruntime's folder. If a DLL failed to start, import onnxruntime "
        "before any other package."
    )
    return Words(cannot_be_imported(setup.installation, cause, problem.error), advice)


@word.register
def _others_failed(problem: problems.OthersDllLoadFailed, setup: Setup, driver: Driver) -> Words:
    cause = f"Windows refuses {problem.module}, which is part of a package that it imports"
    advice = Advice("install that package again. onnxruntime imports NumPy, so try that first.")
    return Words(cannot_be_imported(setup.installation, cause, problem.error), advice)


def _runtime_from(version: tuple[int, ...]) -> str:
    return f"the Visual C++ runtime {dotted(version)} or later"


def _described(dll: Dll) -> str:
    text = dll.path
    if dll.version:
        text += f", version {dll.version}"
    if dll.package:
        return f"{text}, from {dll.package.name} {dll.package.version}"
    if dll.source == "python":
        return f"{text}, in this Python's own folder"
    return text


def _get_a_newer_runtime(dlls: list[Dll], has_newer: bool) -> Advice:
    """What to update, and how to do without that. Some packages have no later release."""
    if all(dll.source == "windows" for dll in dlls):
        return INSTALL_VISUAL_CPP

    if environment.is_bundled():  # Its bundler imports Qt before the program's first line.
        paths = " and ".join(dll.path for dll in dlls)
        return Advice(f"in this application, replace {paths} with a newer copy.")

    updates = "; ".join(dict.fromkeys(map(_update_of_runtime, dlls)))
    first_line = "import ortboot"
    if any(dll.source == "unknown" for dll in dlls):  # The import alone cannot foresee that one.
        first_line += "; ortboot.preload()"
    if has_newer:
        text = f"{updates}. Or have a newer copy loaded, with this as the program's first import:"
        return Advice(text, first_line)
    return Advice(
        f"{updates}. Or make `{first_line}` the program's first import, and give it a newer copy "
        "to load. The latest Visual C++ Redistributable has one:",
        _WINGET,
    )


def _update_of_runtime(dll: Dll) -> str:
    if dll.package:
        return _upgrade(dll.package)
    if dll.source == "windows":
        return "update the Visual C++ Redistributable"
    if dll.source == "python" and os.path.isdir(os.path.join(sys.base_prefix, "conda-meta")):
        return "run `conda update vs2015_runtime`"
    return f"replace {dll.path} with a newer one"


def _replace(dll: Dll) -> Advice:
    if dll.package:
        return Advice(f"{_upgrade(dll.package)}. Or import onnxruntime before it.")
    if dll.source != "windows":
        return Advice(f"replace {dll.path}, or remove it if Windows has its own.")
    if catalog.is_visual_cpp(os.path.basename(dll.path).lower()):
        return INSTALL_VISUAL_CPP
    return _REPAIR_WINDOWS


def _upgrade(package: Package) -> str:
    """Those that require it may hold it back, as PyQt6 does PyQt6-Qt6."""
    if dependants := who_requires(package.name):
        return f"upgrade {package.name} (required by {', '.join(dependants)})"
    return f"upgrade {package.name}"


def _is_recorded(name: str, installation: Installation) -> bool:
    paths = [path for package in installation.packages for path in package.files(".dll")]
    return name in (os.path.basename(path).lower() for path in paths)


def _reinstall(reason: str, installation: Installation) -> Advice:
    return Advice(f"{reason} Install it again:", *fixes.to_reinstall(installation))
