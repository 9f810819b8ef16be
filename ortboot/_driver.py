"""The NVIDIA driver and its GPUs, as the driver's own library reports them."""

import ctypes
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from ._files import BadFileError
from ._locator import read_header
from ._platform import host

# From cuda.h.
OUT_OF_MEMORY, NOT_INITIALIZED, STUB_LIBRARY, NO_DEVICE = 2, 3, 34, 100
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


class Gpu(NamedTuple):
    name: str
    capability: int  # 86 is 8.6.

    def __str__(self) -> str:
        return f"{self.name} (compute capability {self.capability / 10})"


class Driver(NamedTuple):
    path: str | None = None  # None: there is no driver.
    release: str | None = None
    cuda: int = 0  # The newest CUDA that it runs: 12040 is 12.4.
    error: int | str | None = None  # A CUresult, or why it could not be asked.
    gpus: tuple[Gpu, ...] | None = None  # None: not asked, since asking starts CUDA.

    def __str__(self) -> str:
        if not self.cuda:
            return f"{self.path}, not working" if self.path else "none"
        cuda = f"for CUDA {self.cuda // 1000}.{self.cuda % 1000 // 10} and older"
        return f"{self.release or self.path}, {cuda}"


class _CudaError(Exception):
    pass


_library: ctypes.CDLL | None = None
_found = Driver()
_first_pid: int | None = None  # Who loaded the library: 0 for someone else, else our process.


def _call(function: str, *arguments: object) -> None:
    if not hasattr(_library, function):
        raise _CudaError(f"it has no {function}")
    if result := getattr(_library, function)(*arguments):
        raise _CudaError(result)


def _ask(function: str, *arguments: object) -> int:
    answer = ctypes.c_int()
    _call(function, ctypes.byref(answer), *arguments)
    return answer.value


def inspect() -> Driver:
    """Load the driver's library and ask its version. CUDA does not start, so forks stay safe."""
    if _library is None and not _load():
        return _found
    try:
        return _found._replace(cuda=_ask("cuDriverGetVersion"))
    except _CudaError as error:
        return _found._replace(error=error.args[0])


def _load() -> bool:
    """Find the library as the loader would, but never in the current directory, and load it."""
    global _library, _found, _first_pid
    stem = host.DRIVER.partition(".")[0] + "."
    loaded = [path for path in host.loaded() if os.path.basename(path).lower().startswith(stem)]
    _found = Driver()
    for path in (*loaded, *(os.path.join(f, host.DRIVER) for f in host.driver_folders())):
        if not os.path.exists(path):
            continue
        try:
            version = read_header(path).version
            _library = host.load(path)
        except (BadFileError, OSError) as error:
            if "another processor" in str(error):
                continue  # The loader passes over these, and stops at any other fault.
            text = f"it {error}" if isinstance(error, BadFileError) else str(error)
            _found = Driver(path, error=text)
            return False
        _found, _first_pid = Driver(path, _release(path, version)), 0 if loaded else os.getpid()
        return True
    return False


def _release(path: str, version: tuple[int, ...]) -> str | None:
    if version[2:]:  # Windows: 31.0.15.3598 is 535.98.
        return f"{version[2] % 10}{version[3] // 100:02}.{version[3] % 100:02}"
    match = re.search(r"\.so\.([0-9]{3}[0-9.]*)$", os.path.realpath(path))
    return match[1] if match else None


def was_inherited() -> bool:
    """Whether the library may have come into this process through a fork."""
    return hasattr(os, "fork") and _first_pid not in (None, os.getpid())


def start() -> Driver:
    """Start CUDA in this process, and list the GPUs. Its forked children can then use none."""
    driver = inspect()
    if not driver.path or driver.error:
        return driver
    try:
        _call("cuInit", 0)
        return driver._replace(gpus=tuple(map(_gpu, range(_ask("cuDeviceGetCount")))))
    except _CudaError as error:
        return driver._replace(error=error.args[0])


def _gpu(index: int) -> Gpu:
    device = _ask("cuDeviceGet", index)
    name = ctypes.create_string_buffer(256)
    _call("cuDeviceGetName", name, len(name), device)
    major = _ask("cuDeviceGetAttribute", _CAPABILITY_MAJOR, device)
    minor = _ask("cuDeviceGetAttribute", _CAPABILITY_MINOR, device)
    return Gpu(name.value.decode(errors="replace"), 10 * major + minor)


def open_context(index: int) -> Callable[[], None]:
    """Make a GPU's context ahead of onnxruntime, which will share it. Returns how to let it go.

    This only saves time, so a failure is left for start() and onnxruntime to report.
    """
    try:
        _call("cuInit", 0)
        device = _ask("cuDeviceGet", index)
        _call("cuDevicePrimaryCtxRetain", ctypes.byref(ctypes.c_void_p()), device)
    except _CudaError:
        return lambda: None
    release = getattr(_library, "cuDevicePrimaryCtxRelease_v2", lambda device: None)
    return lambda: release(device)
