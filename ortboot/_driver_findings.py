"""What the driver's answers mean, and what to do about them."""

from __future__ import annotations

import os
import sys

from . import _catalog, _driver
from ._driver import Driver
from ._files import rooted
from ._report import Finding
from ._survey import Survey

_CONTAINER = (
    "Fix: start the container with the GPU (the host needs NVIDIA's Container Toolkit; in\n"
    "Kubernetes, request nvidia.com/gpu):\n"
    "  docker run --gpus all ..."
)
REINSTALL = (
    "Fix: reboot. If that does not help, reinstall the NVIDIA driver. To check it:\n  nvidia-smi"
)
# The codes are from cuda.h.
_BROKEN: dict[int | str, tuple[str, str]] = {
    _driver.STUB_LIBRARY: (
        "it is the CUDA toolkit's stub, which is only for linking",
        "Fix: take that folder off LD_LIBRARY_PATH and out of /etc/ld.so.conf.d, so that the real\n"
        "driver is found.",
    ),
    802: (
        "the system is not ready, which on NVSwitch machines means no Fabric Manager",
        "Fix:\n  sudo systemctl start nvidia-fabricmanager",
    ),
    803: (
        "it does not match the kernel module, as after a driver upgrade",
        "Fix: reboot. If the library is in a cuda/compat folder, take that off the library path.",
    ),
    804: (
        "it is a forward-compatibility library, which this GPU does not support",
        "Fix: take the cuda/compat folder off the library path, or upgrade the host's driver.",
    ),
}


def explain(survey: Survey) -> list[Finding]:
    driver = survey.driver
    if driver is None:
        return []
    if not driver.path:
        code, (message, fix) = "driver-missing", _missing()
    elif driver.error == _driver.NO_DEVICE or (not driver.error and driver.gpus == ()):
        code, (message, fix) = "no-device", _no_device()
    elif driver.error == _driver.NOT_INITIALIZED and _driver.was_inherited():
        code = "forked"
        message = "This process was forked after CUDA had started, and CUDA cannot survive that."
        fix = (
            "Fix: make no GPU session before the fork (ortboot.preload() is safe), or use spawn:\n"
            '  multiprocessing.set_start_method("spawn")'
        )
    elif driver.error == _driver.OUT_OF_MEMORY:
        return [out_of_memory("CUDA could not start")]
    elif driver.error:
        code, (message, fix) = "driver-broken", _broken(driver, driver.error)
    elif survey.driver_too_old and survey.build and survey.build.cuda:
        code, fix = "driver-too-old", ""  # Another build may suit this driver.
        floor = _catalog.DRIVER_FLOORS.get(survey.build.cuda)
        message = (
            f"{survey.build} is built for CUDA {survey.build.cuda}, which needs "
            f"{f'driver {floor} or later' if floor else 'a newer driver'}. The driver is {driver}."
        )
    elif driver.gpus and not survey.gpu:
        code = "bad-device"
        listed = "".join(f"\n  {index}: {gpu}" for index, gpu in enumerate(driver.gpus))
        message = f"There is no GPU {survey.device_id}{_visible()}. There is:{listed}"
        fix = "Fix: pass one of these numbers. They count the visible GPUs, from 0:\n  device_id=0"
    else:
        return []
    return [Finding(code, "error", message, fix)]


def out_of_memory(what: str, limit: object = None) -> Finding:
    if limit is None:
        message = f"The GPU is out of memory: {what}."
        fix = "Fix: end other programs on it, or pass another device_id. To see them:\n  nvidia-smi"
    else:
        message = f"gpu_mem_limit={limit} is too low for this model: {what}."
        fix = "Fix: raise gpu_mem_limit, which counts bytes, or leave it out."
    return Finding("out-of-memory", "error", message, fix)


def _in_container() -> bool:
    markers = ("/.dockerenv", "/run/.containerenv")
    return "KUBERNETES_SERVICE_HOST" in os.environ or (
        sys.platform != "win32" and any(os.path.exists(rooted(path)) for path in markers)
    )


def _has_device_files() -> bool:
    return os.path.exists(rooted("/dev/nvidiactl"))


def _missing() -> tuple[str, str]:
    if _in_container() and _has_device_files():
        return (
            "This container has the GPU, but not the driver's CUDA library.",
            "Fix:\n  docker run --gpus all -e NVIDIA_DRIVER_CAPABILITIES=compute,utility ...",
        )
    if _in_container():
        return "There is no NVIDIA driver: this container was started without a GPU.", _CONTAINER
    if sys.platform != "win32" and os.path.exists(rooted("/usr/lib/wsl")):
        return (
            "There is no NVIDIA driver in this WSL system.",
            "Fix: install the driver in Windows, never inside WSL. Then:\n  wsl --shutdown",
        )
    if _has_device_files():
        return (
            "NVIDIA's kernel module is loaded, but the driver's libcuda.so.1 is not installed.",
            "Fix: install the driver's CUDA library. On Debian:\n  sudo apt install libcuda1",
        )
    return (
        "There is no NVIDIA driver on this machine.",
        "Fix: if it has an NVIDIA GPU, install the driver from https://www.nvidia.com/drivers.\n"
        "To run on the CPU instead:\n  ortboot.session(model, allow_cpu=True)",
    )


def _visible() -> str:
    value = os.environ.get("CUDA_VISIBLE_DEVICES")
    return "" if value is None else f" (CUDA_VISIBLE_DEVICES is {value[:80]!r})"


def _no_device() -> tuple[str, str]:
    if _visible():
        unset = "unset CUDA_VISIBLE_DEVICES"
        if sys.platform == "win32":
            unset = (
                "cmd:         set CUDA_VISIBLE_DEVICES=\n"
                "  PowerShell:  $env:CUDA_VISIBLE_DEVICES=$null"
            )
        return (
            f"No GPU is visible{_visible()}.",
            f"Fix: name a GPU that exists there, or:\n  {unset}",
        )
    if _in_container() and not _has_device_files():
        return "The driver sees no GPU: this container was started without one.", _CONTAINER
    return "The driver sees no GPU.", REINSTALL


def _broken(driver: Driver, error: int | str) -> tuple[str, str]:
    if driver.path and "stubs" in os.path.realpath(driver.path).split(os.sep):
        error = _driver.STUB_LIBRARY  # Stubs before CUDA 11.1 have no code of their own.
    cause, fix = _BROKEN.get(error, (error if isinstance(error, str) else "it fails", REINSTALL))
    code = f" (CUDA error {error})" if isinstance(error, int) else ""
    return f"The NVIDIA driver's library, {driver.path}, does not work: {cause}{code}.", fix
