"""The cause and the fix for each error that CUDA, cuBLAS and cuDNN give as they start."""

from __future__ import annotations

import re

from ..._advice.change import Advice
from ..._gpu.driver import STUB_LIBRARY
from ..words import Words

REINSTALL_DRIVER = Advice(
    "reboot. If that does not help, reinstall the NVIDIA driver. To check it:", "nvidia-smi"
)
_MPS_LOGS = Advice(
    "have the MPS daemon restarted; its logs are in /var/log/nvidia-mps. Use its user "
    "and its CUDA_MPS_PIPE_DIRECTORY, and start a container with --ipc=host."
)
_RESET_GPU = Advice(
    "reboot, or pass another device_id. If it comes back, the hardware is faulty. To see:",
    "nvidia-smi -q",
)
_SEE_MEMORY = Advice(
    "end other programs on the GPU, or pass another device_id. To see its free memory:",
    "nvidia-smi",
)

# Why the driver does not work, by the error's number, which cuda.h and driver_types.h share.
OF_THE_DRIVER = {
    3: Words("it cannot start the GPU", REINSTALL_DRIVER),
    STUB_LIBRARY: Words(
        "it is the CUDA toolkit's stub, which is only for linking",
        Advice(
            "take that folder off LD_LIBRARY_PATH and out of /etc/ld.so.conf.d, so that the real "
            "driver is found."
        ),
    ),
    101: Words(
        "it lists a GPU that it cannot open",
        Advice("name only working GPUs in CUDA_VISIBLE_DEVICES, or reboot. To see:", "nvidia-smi"),
    ),
    102: Words(
        "this virtual GPU has no licence",
        Advice("have it licensed by NVIDIA's licence server. To see its state:", "nvidia-smi -q"),
    ),
    103: Words("it fails the CUDA runtime's self-test", REINSTALL_DRIVER),
    214: Words("the GPU's memory has an error that ECC cannot correct", _RESET_GPU),
    220: Words("NVLink has an error that it cannot correct", _RESET_GPU),
    221: Words(
        "its compiler for PTX, libnvidia-ptxjitcompiler, is not installed",
        Advice(
            "install the whole driver. Start a container with:",
            "docker run --gpus all -e NVIDIA_DRIVER_CAPABILITIES=compute,utility ...",
        ),
    ),
    223: Words(
        "it may not compile PTX, and there is no other code for this GPU",
        Advice("unset CUDA_DISABLE_PTX_JIT and CUDA_DISABLE_JIT."),
    ),
    302: Words("one of its libraries lacks a symbol that another needs", REINSTALL_DRIVER),
    303: Words("one of its libraries does not start", REINSTALL_DRIVER),
    304: Words(
        "the operating system has refused one of its calls",
        Advice(
            "let this program's sandbox (seccomp, AppArmor, SELinux or a systemd unit) use "
            "/dev/nvidia*, /proc and Unix sockets, or run it outside of that."
        ),
    ),
    800: Words(
        "this process is not permitted to use the GPU",
        Advice("give this user, or this container, the right to read and write /dev/nvidia*."),
    ),
    801: Words(
        "this GPU or system does not support what was asked of it, as with some virtual GPUs",
        Advice("use a vGPU profile that allows CUDA, and a driver that matches the host's."),
    ),
    802: Words(
        "the system is not ready, which on NVSwitch machines means no Fabric Manager",
        Advice("", "sudo systemctl start nvidia-fabricmanager"),
    ),
    803: Words(
        "it does not match the kernel module, as after a driver upgrade",
        Advice(
            "reboot. If the library is in a cuda/compat folder, take that off the library path."
        ),
    ),
    804: Words(
        "it is a forward-compatibility library, which this GPU does not support",
        Advice("take the cuda/compat folder off the library path, or upgrade the host's driver."),
    ),
    805: Words("it cannot reach MPS, through which this GPU is shared", _MPS_LOGS),
    806: Words("a call to MPS, through which this GPU is shared, has failed", _MPS_LOGS),
    999: Words(
        "it is in a bad state, as after a suspend, or without its module nvidia_uvm",
        Advice(
            "reboot. On Linux it may be enough to load that module again, on the host:",
            "sudo modprobe -r nvidia_uvm && sudo modprobe nvidia_uvm",
        ),
    ),
}

_TOO_MANY_CLIENTS = Words(
    "MPS, through which it is shared, has no room for another client",
    Advice("end another of its clients, or lower CUDA_DEVICE_MAX_CONNECTIONS for all of them."),
)
# Why a GPU that works cannot be had now.
OF_A_BUSY_GPU = {
    46: Words(
        "its compute mode is exclusive and another process holds it, or the mode is prohibited",
        Advice(
            "end that process, which nvidia-smi lists, or pass another device_id. Or let "
            "processes share the GPU, as an administrator:",
            "nvidia-smi --compute-mode=DEFAULT",
        ),
    ),
    807: Words(
        "MPS, through which it is shared, is recovering from a fault",
        Advice("try again once the clients that met the fault have ended."),
    ),
    808: _TOO_MANY_CLIENTS,
    809: _TOO_MANY_CLIENTS,
}

# cuBLAS's and cuDNN's statuses, as onnxruntime words them. The first that matches counts.
_OF_THE_LIBRARIES = {
    "CUDNN_STATUS_(SUBLIBRARY_)?VERSION_MISMATCH": Words(
        "cuDNN has opened a part of another release of itself.",
        Advice("keep one cuDNN on the library path, or load it first:", "ortboot.preload()"),
    ),
    "SUBLIBRARY_(LOADING_FAILED|UNAVAILABLE)|RUNTIME_PREREQUISITE_MISSING": Words(
        "cuDNN cannot open one of its parts, or NVRTC.",
        Advice("install all of cuDNN, and NVRTC. To see the file, set CUDNN_LOGLEVEL_DBG to 2."),
    ),
    "INCOMPATIBLE_CUDA_DRIVER": Words(
        "This cuDNN needs a newer driver.",
        Advice("upgrade the NVIDIA driver, or install an older cuDNN."),
    ),
    "INCOMPATIBLE_CUDART": Words(
        "This cuDNN is for another release of CUDA.",
        Advice("install a cuDNN for the CUDA major that onnxruntime is built for."),
    ),
    "HOST_ALLOCATION_FAILED": Words(
        "The machine's own memory is full.",
        Advice("end other programs, or raise the container's limit on memory."),
    ),
    "CUBLAS failure 1:|CUDNN_STATUS_NOT_INITIALIZED|CUDNN_STATUS_INTERNAL_ERROR$": Words(
        "That library could not start on the GPU. Most often, the GPU's memory is nearly full.",
        _SEE_MEMORY,
    ),
}


def of_library(error: str) -> Words | None:
    """The cause behind a status of cuBLAS's or cuDNN's, if it has one that is known."""
    for pattern, words in _OF_THE_LIBRARIES.items():
        if re.search(pattern, error):
            return words
    return None
