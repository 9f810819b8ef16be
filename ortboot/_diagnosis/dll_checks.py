"""Checks of what Windows's loader gives onnxruntime's compiled module."""

from __future__ import annotations

import os
import re
import sys

from .. import _visual_cpp
from .._locate.installation import Installation, compiled_modules
from .._system import packages, read_header
from .._system.files import BadFileError, dotted, identity
from . import problems
from .problems import Dll, Problem

_MODULE = "onnxruntime_pybind11_state"
_DELAYED_DLL_IS_MISSING = 0xC06D007E  # The exception that Visual C++'s delay-load helper raises.


def load_failure(installation: Installation, error: str) -> Problem:
    """The problem behind "DLL load failed". Windows's own message names no DLL."""
    named = re.search(r"while importing (\w+)", error)
    if named and named[1] != _MODULE:
        return problems.OthersDllLoadFailed(error=error, module=named[1])
    for module in compiled_modules(installation.folder):
        if problem := _broken_link(module, installation, error):
            return problem
    return problems.DllLoadFailed(error=error)


def behind_crash(installation: Installation, status: int | None) -> Problem | None:
    """A DLL that is loaded only at its first call ends the process, if it is missing."""
    if sys.platform != "win32" or status != _DELAYED_DLL_IS_MISSING:
        return None
    from .._locate import dll_imports

    for module in compiled_modules(installation.folder):
        for name in dll_imports.missing_delayed(module):
            return problems.DllMissing(
                error=f"The process ends with the status {hex(status)}.",
                name=name,
                needed_by=os.path.basename(module),
            )
    return None


def _broken_link(module: str, installation: Installation, error: str) -> Problem | None:
    """In the loader's order: it finds and maps every file before it binds or starts any."""
    if sys.platform != "win32":
        return None
    from .._locate import dll_imports

    links = list(dll_imports.follow(module))
    for link in links:
        if link.path is None:
            needed_by = os.path.basename(link.importer)
            return problems.DllMissing(error=error, name=link.name, needed_by=needed_by)

    found = [(link, link.path) for link in links if link.path]
    for link, path in found:
        if link.damage:
            dll = _dll(path, _owner(path))
            return problems.DllDamaged(error=error, dll=dll, damage=link.damage)
    for link, path in found:
        if link.name == _visual_cpp.NAME and () < _version(path) < installation.visual_cpp:
            return old_runtime(path)
    for link, path in found:
        if link.lacking:
            return problems.DllTooOld(
                error=error,
                dll=_dll(path, _owner(path)),
                function=link.lacking[0],
                needed_by=os.path.basename(link.importer),
            )
    return None


def old_runtime(path: str) -> Problem:
    """The problem of a process that has, or would get, this old msvcp140.dll."""
    newest = _visual_cpp.Search().newest()
    has_newer = newest is not None and newest.runs_new_mutex
    return problems.OldRuntime(dll=_dll(path, _owner(path)), has_newer=has_newer)


def warnings(installation: Installation) -> list[Problem]:
    """Each old msvcp140.dll that some order of imports would make onnxruntime's."""
    if sys.platform != "win32" or not installation.visual_cpp:
        return []
    search = _visual_cpp.Search()
    copies = {_spelling(copy.path): copy for copy in search.default() + search.of_packages()}
    old = [_of_copy(copy) for copy in copies.values() if copy.is_old]
    if not old:
        return []
    newest = search.newest()
    has_newer = newest is not None and not newest.is_old
    return [problems.OldRuntimeCanWin(dlls=old, has_newer=has_newer)]


def _of_copy(copy: _visual_cpp.Copy) -> Dll:
    package = packages.at(copy.metadata) if copy.metadata else None
    return _dll(copy.path, package)


def _dll(path: str, package: packages.Package | None) -> Dll:
    version = dotted(_version(path))
    if package:
        return Dll(path, version, "package", package)

    folder = identity(os.path.dirname(path))
    if folder == identity(_visual_cpp.system_folder()):
        return Dll(path, version, "windows")
    if folder == identity(_visual_cpp.program_folder()):
        return Dll(path, version, "python")
    return Dll(path, version, "unknown")


def _owner(path: str) -> packages.Package | None:
    name = os.path.basename(path).lower()
    for package in packages.everywhere().values():
        for recorded in package.files(".dll"):
            if recorded.lower().endswith(name) and _spelling(recorded) == _spelling(path):
                return package
    return None


def _spelling(path: str) -> str:
    """One for all paths to a place. An inode would not do: uv links two packages' equal files."""
    return os.path.normcase(os.path.realpath(path))


def _version(path: str) -> tuple[int, ...]:
    try:
        return read_header(path).version
    except BadFileError:
        return ()
