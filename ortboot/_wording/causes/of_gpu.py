"""What the driver's answers mean, and what to do about them."""

from __future__ import annotations

import os
import re
import sys

from ..._advice import dead_ends, releases
from ..._advice.change import Advice
from ..._diagnosis import problems
from ..._gpu import described
from ..._gpu.driver import STUB_LIBRARY, Driver, cuda_version
from ..._gpu.tables import DRIVER_FLOORS
from ..._locate import Setup
from ..._locate.installation import RTX_PLUGIN
from ..._locate.planner import Candidate
from ..._system import host
from ..._system.files import identity, rooted
from ..words import Words, lines, word
from .cuda_errors import OF_A_BUSY_GPU, OF_THE_DRIVER, REINSTALL_DRIVER

_START_WITH_GPU = Advice(
    "start the container with the GPU (the host needs NVIDIA's Container Toolkit; in "
    "Kubernetes, request nvidia.com/gpu):",
    "docker run --gpus all ...",
)
_CHECK_THE_GPU = Advice(
    "if the GPU is in MIG mode, create an instance on it. If it is not listed, reboot, and "
    "then reinstall the NVIDIA driver. To list GPUs and instances:",
    "nvidia-smi -L",
)
_CAPABILITIES = "NVIDIA_DRIVER_CAPABILITIES"  # Which of the driver's libraries a container gets.
_NOT_FOUND = 500  # From cuda.h.
_OLDEST_CUDA_OF_RTX = 12


@word.register
def _no_driver(problem: problems.NoDriver, setup: Setup, driver: Driver) -> Words:
    if words := _in_wsl(driver):
        return words

    has_kernel_module = _exists("/dev/nvidiactl")
    if _in_container() and has_kernel_module:
        return _container_without_compute()
    if _in_container():
        message = "There is no NVIDIA driver: this container was started without a GPU."
        return Words(message, _START_WITH_GPU)
    if has_kernel_module:
        return Words(
            "NVIDIA's kernel module is loaded, but the driver's libcuda.so.1 is not installed.",
            Advice("install the driver's CUDA library. On Debian:", "sudo apt install libcuda1"),
        )
    message = "There is no NVIDIA driver, and no NVIDIA GPU was found on this machine."
    install = "if it has one, install the driver"
    if host.has_nvidia_card():
        message = "There is no NVIDIA driver for this machine's NVIDIA card."
        install = "install the driver"
    advice = Advice(
        f"{install} from https://www.nvidia.com/drivers. "
        "To run on the CPU instead, do not require the GPU:",
        'ortboot.session(model, providers="auto")',
    )
    return Words(message, advice)


def _container_without_compute() -> Words:
    given = re.findall(r"\w+", os.environ.get(_CAPABILITIES, ""))
    wanted = dict.fromkeys(["compute", "utility", *given])
    wanted.pop("all", None)  # It cannot stand in a list.
    return Words(
        "This container has the GPU, but not the driver's CUDA library, libcuda.so.1. "
        "nvidia-smi works without that.",
        Advice(
            f"on the host, start the container again with `compute` in its {_CAPABILITIES}:",
            f"docker run --gpus all -e {_CAPABILITIES}={','.join(wanted)} ...",
        ),
    )


@word.register
def _needs_directml(problem: problems.NeedsDirectML, setup: Setup, driver: Driver) -> Words:
    lack = "onnxruntime is not installed"
    if setup.installation.folder:
        lack = f"{setup.installation} cannot use it"
    return Words(
        f"This machine's GPU is {problem.maker}'s, which has no CUDA, and {lack}. "
        'onnxruntime-directml can use it, through ortboot.session(model, providers="auto").'
    )


@word.register
def _no_device(problem: problems.NoDevice, setup: Setup, driver: Driver) -> Words:
    if words := _in_wsl(driver):
        return words

    if _may_be_hidden():
        advice = Advice("name a GPU that exists there, or:", *_unset("CUDA_VISIBLE_DEVICES"))
        return Words(f"No GPU is visible{_visible_devices()}.", advice)
    if not _in_container():
        return Words("The driver sees no GPU.", _CHECK_THE_GPU)
    if not _exists("/dev/nvidiactl"):
        message = "The driver sees no GPU: this container was started without one."
        return Words(message, _START_WITH_GPU)
    return Words(
        "This container has NVIDIA's device files, but the driver sees no GPU in it.",
        Advice(
            "restart the container: it can lose its GPU when the host's systemd reloads. If the "
            "GPU is in MIG mode, give the container an instance. To list those, on the host:",
            "nvidia-smi -L",
        ),
    )


@word.register
def _driver_broken(problem: problems.DriverBroken, setup: Setup, driver: Driver) -> Words:
    if driver.error and (words := _in_wsl(driver)):
        return words

    lead = "The NVIDIA driver does not work"
    if driver.path:
        lead = f"The NVIDIA driver's library, {driver.path}, does not work"
    error = problem.error
    if driver.path and "stubs" in os.path.realpath(driver.path).split(os.sep):
        error = STUB_LIBRARY  # Stubs before CUDA 11.1 have no code of their own.
    if not isinstance(error, int):
        return Words(f"{lead}: {error}.", REINSTALL_DRIVER)

    cause, advice = OF_THE_DRIVER.get(error, Words("it fails", REINSTALL_DRIVER))
    return Words(f"{lead}: {cause} (CUDA error {error}).", advice)


@word.register
def _gpu_busy(problem: problems.GpuBusy, setup: Setup, driver: Driver) -> Words:
    cause, advice = OF_A_BUSY_GPU[problem.error]
    return Words(f"The GPU is not available: {cause} (CUDA error {problem.error}).", advice)


@word.register
def _runtime_too_new(problem: problems.RuntimeTooNew, setup: Setup, driver: Driver) -> Words:
    return Words(
        f"The driver lacks something that {setup.installation} or its CUDA libraries need "
        f"(CUDA failure {problem.error}).",
        Advice(
            f"upgrade the NVIDIA driver, and take any older {host.DRIVER} off {host.SEARCH_PATH}. "
            "To see its version:",
            "nvidia-smi",
        ),
    )


@word.register
def _forked(problem: problems.Forked, setup: Setup, driver: Driver) -> Words:
    return Words(
        "This process was forked after CUDA had started, and CUDA cannot survive that.",
        Advice(
            "make no GPU session before the fork (ortboot.preload() is safe), or use spawn:",
            'multiprocessing.set_start_method("spawn")',
        ),
    )


@word.register
def _context_lost(problem: problems.ContextLost, setup: Setup, driver: Driver) -> Words:
    return Words(
        f"This process has lost the GPU: earlier work on it ended in CUDA error {problem.error}, "
        "and CUDA cannot recover from that.",
        Advice(
            "restart the program, or the notebook's kernel. To see which call is at fault, "
            "run it with CUDA_LAUNCH_BLOCKING set to 1."
        ),
    )


@word.register
def _driver_too_old(problem: problems.DriverTooOld, setup: Setup, driver: Driver) -> Words:
    installation = setup.installation
    if driver.gpu and described.predates_its_gpu(driver):
        drivers = described.drivers_for(described.cuda_for_gpu(driver.gpu.capability))
        return Words(
            f"A GPU of compute capability {driver.gpu.capability / 10} needs {drivers}. "
            f"The driver is {driver}."
        )
    if described.is_past_the_table(driver):
        return Words(
            f"{installation} is built for CUDA {installation.cuda}, and ortboot cannot tell "
            f"whether driver {driver.release} runs that.",
            Advice("upgrade ortboot, or run `ortboot doctor` on that machine."),
        )

    needed = "a newer driver"
    if installation.cuda in DRIVER_FLOORS:
        needed = f"driver {DRIVER_FLOORS[installation.cuda]} or later"
    return Words(
        f"{installation} is built for CUDA {installation.cuda}, which needs {needed}. "
        f"The driver is {driver}."
    )


@word.register
def _plugin_too_new(problem: problems.PluginTooNew, setup: Setup, driver: Driver) -> Words:
    advice = f"upgrade the NVIDIA driver to {DRIVER_FLOORS.get(problem.cuda, 'the latest')}"
    if driver.cuda // 1000 >= _OLDEST_CUDA_OF_RTX:
        advice += f", or replace that package with {RTX_PLUGIN}-cu{driver.cuda // 1000}"
    return Words(
        f"{problem.package} is built for CUDA {problem.cuda}. The driver is {driver}.",
        Advice(f"{advice}."),
    )


@word.register
def _bad_device(problem: problems.BadDevice, setup: Setup, driver: Driver) -> Words:
    gpus = [f"{index}: {gpu}" for index, gpu in enumerate(driver.gpus or ())]
    return Words(
        lines(f"There is no GPU {driver.device_id}{_visible_devices()}. There is:", *gpus),
        Advice("pass one of these numbers. They count the visible GPUs, from 0:", "device_id=0"),
    )


@word.register
def _out_of_memory(problem: problems.OutOfMemory, setup: Setup, driver: Driver) -> Words:
    if problem.limit is not None:
        return Words(
            f"gpu_mem_limit={problem.limit} is too low for this model: {problem.error}.",
            Advice("raise gpu_mem_limit, which counts bytes, or leave it out."),
        )
    return Words(
        f"The GPU is out of memory: {problem.error or 'CUDA could not start'}.",
        Advice("end other programs on it, or pass another device_id. To see them:", "nvidia-smi"),
    )


@word.register
def _no_kernels(problem: problems.NoKernels, setup: Setup, driver: Driver) -> Words:
    lead = f"{_library(problem.cudnn, setup)} has no kernels for {driver.gpu}."
    kernels = dict.fromkeys(map(str, problem.kernels))
    return Words(lines(lead, f"it has {', '.join(kernels)}"))


@word.register
def _no_build_suits(problem: problems.NoBuildSuits, setup: Setup, driver: Driver) -> Words:
    return Words(
        f"No release of onnxruntime-gpu runs here on {driver.gpu}. The driver is {driver}.",
        dead_ends.no_release(releases.this_machine(), driver, broken=()),
    )


@word.register
def _ptx_too_new(problem: problems.PtxTooNew, setup: Setup, driver: Driver) -> Words:
    return Words(
        f"For {driver.gpu}, {_library(problem.cudnn, setup)} has only PTX, which takes a driver "
        f"for CUDA {cuda_version(problem.toolkit)} to compile. The driver is {driver}."
    )


@word.register
def _only_ptx(problem: problems.OnlyPtx, setup: Setup, driver: Driver) -> Words:
    return Words(
        f"For {driver.gpu}, {setup.installation} has only PTX, which the driver compiles as it is "
        "needed. The first run can take minutes.",
        Advice(
            "keep the driver's cache, where later runs find the result. In a container, set "
            "CUDA_CACHE_PATH to a volume."
        ),
    )


def _library(cudnn: Candidate | None, setup: Setup) -> str:
    """The library whose kernels are at fault: this cuDNN, or else the build."""
    if cudnn:
        return f"cuDNN {cudnn.version or cudnn.group.version}, in {cudnn.folder},"
    return str(setup.installation)


def _in_wsl(driver: Driver) -> Words | None:
    """The cause, if it is WSL's, whose GPU comes through /dev/dxg and libcuda from Windows."""
    if _in_container() and driver.error == _NOT_FOUND and _is_wsls_kernel():
        return Words(
            "This container lacks libnvdxgdmal.so.1, which drivers from 555 on need under WSL "
            "(CUDA error 500).",
            Advice(
                "update to Docker Desktop 4.31, or NVIDIA's Container Toolkit 1.14.4, or later."
            ),
        )
    is_wsl = _exists("/usr/lib/wsl") or _exists("/run/WSL")
    if _in_container() or not is_wsl:
        return None

    if _hides_wsls_own(driver):
        return Words(
            f"A Linux driver's {driver.path} hides WSL's own, in /usr/lib/wsl/lib.",
            Advice(
                "uninstall the Linux driver, and install none in WSL: of NVIDIA's packages, take "
                "cuda-toolkit-* there, never cuda or cuda-drivers. Until then:",
                'export LD_LIBRARY_PATH="/usr/lib/wsl/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"',
            ),
        )
    if not _exists("/dev/dxg"):
        return Words(
            "This WSL system has no GPU: there is no /dev/dxg.",
            Advice(
                "use WSL 2 with a current kernel, and install the driver in Windows, never inside "
                "WSL. Then, in Windows:",
                "wsl --update",
                "wsl --shutdown",
            ),
        )
    if driver.path and _may_be_hidden():
        return None  # The variable is the likelier cause.
    return Words(
        "Windows gives this WSL system no working NVIDIA driver.",
        Advice("install the driver in Windows, never inside WSL. Then:", "wsl --shutdown"),
    )


def _is_wsls_kernel() -> bool:
    """A container has its host's kernel. One that a user has built for WSL may have any name."""
    if _exists("/dev/dxg"):
        return True
    # Not read_bytes(), which goes by a file's size: those in /proc have none.
    try:
        with open(rooted("/proc/sys/kernel/osrelease"), "rb") as file:
            release = file.read()
    except OSError:
        return False
    return b"WSL" in release or b"microsoft-standard" in release


def _hides_wsls_own(driver: Driver) -> bool:
    wsls_own = identity(rooted("/usr/lib/wsl/lib/libcuda.so.1"))
    if not driver.path or wsls_own is None:
        return False
    return identity(driver.path) != wsls_own


def _exists(path: str) -> bool:
    return sys.platform != "win32" and os.path.exists(rooted(path))


def _in_container() -> bool:
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return True
    return _exists("/.dockerenv") or _exists("/run/.containerenv")


def _may_be_hidden() -> bool:
    """Whether CUDA_VISIBLE_DEVICES can be why no GPU is seen. Wherever there is one, 0 is one."""
    first, _, _ = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")
    return first != "0"


def _visible_devices() -> str:
    """A remark in brackets if CUDA_VISIBLE_DEVICES is set; else nothing."""
    value = os.environ.get("CUDA_VISIBLE_DEVICES")
    if value is None:
        return ""
    return f" (CUDA_VISIBLE_DEVICES is {value[:80]!r})"


def _unset(variable: str) -> list[str]:
    if sys.platform == "win32":  # Two lines, so that both fit in a warning.
        return [f'set "{variable}=" & rem In cmd.', f"$env:{variable} = $null  # In PowerShell."]
    return [f"unset {variable}"]
