"""What the doctor says beside its findings, since it is no fault."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from .._diagnosis import gpu_checks
from .._gpu import described, kernels
from .._gpu.described import drivers_for
from .._gpu.driver import Driver, cuda_version
from .._gpu.kernels import Kernel
from .._gpu.tables import CUDA_OF_DRIVERS
from .._locate import Setup, kernel_file
from .._locate.catalog import group_of
from .._session import varying


class _Terms(NamedTuple):
    """On what terms an environment runs on a GPU."""

    cuda: int  # The driver must be for this CUDA, or a later one.
    starts_slowly: bool  # The driver must compile the build's kernels.


def on_tensorrt(setup: Setup) -> list[str]:
    """Which TensorRT the build takes, if none is installed."""
    passed_over = [candidate.group.family for candidate, _ in setup.plan.passed_over]
    if setup.installation.damage or setup.plan.of("nvinfer") or "nvinfer" in passed_over:
        return []
    for group in map(group_of, setup.installation.tensorrt_needs):
        if group.family == "nvinfer":
            version = group.version or 8  # That one has no version in its names on Windows.
            return [f"TensorRT, which is optional, is absent. This build takes TensorRT {version}."]
    return []


def on_model(model: str) -> list[str]:
    """For a model that gets CUDA: whether it could gain from the rewrite."""
    if not varying.could_gain(model):
        return []
    return [
        "If the model's input sizes vary, each new one is slow on CUDA. For that, use",
        "ortboot.tune(model) or `ortboot run --tune`.",
    ]


def on_machines(setup: Setup) -> list[str]:
    """Which drivers and GPUs a working setup suits: a line for each driver that some GPU takes."""
    installation = setup.installation
    if not installation.provider or not installation.cuda:
        return []

    floor = installation.cuda * 1000
    of_build = kernels.every_kernel(installation.provider)
    of_cudnn = []
    if cudnn := setup.plan.of("cudnn"):
        floor = max(floor, (cudnn.cuda or 0) * 1000)  # A borrowed one may be for a later major.
        if path := kernel_file(cudnn):
            of_cudnn = kernels.every_kernel(path)
    if not of_build:
        return [f"It suits {drivers_for(floor)}. Its list of GPUs cannot be read."]

    suited: dict[_Terms, list[int]] = {}
    for capability in described.capabilities():
        if _has_code(of_build, capability) and _has_code(of_cudnn, capability):
            for_build = kernels.toolkit_needed(of_build, capability)
            for_cudnn = kernels.toolkit_needed(of_cudnn, capability)
            for_gpu = min(described.cuda_for_gpu(capability), described.CUDA_OF_BLACKWELL)
            cuda = max(floor, for_build, for_cudnn, for_gpu)
            terms = _Terms(cuda, starts_slowly=bool(for_build))
            suited.setdefault(terms, []).append(capability)
    if not suited:
        return ["It suits no GPU: the build and cuDNN have kernels for different ones."]
    return [_line(terms, suited[terms]) for terms in sorted(suited)]


def on_other_gpus(setup: Setup, driver: Driver) -> list[str]:
    """Packages are chosen for one GPU. Which of the machine's others they have no code for."""
    lines = []
    for index, gpu in enumerate(driver.gpus or ()):
        with_that = driver._replace(device_id=index)
        errors = gpu_checks.provider_kernel_errors(setup.installation, with_that)
        if errors or gpu_checks.cudnn_kernel_errors(setup.plan, with_that):
            lines.append(
                f"GPU {index}, {gpu}, will not work with these packages. "
                f"For those that it needs, see `ortboot doctor --device-id {index}`."
            )
    return lines


def on_description(driver: Driver) -> list[str]:
    """What is taken for granted of a described driver that is newer than ortboot."""
    if not described.is_past_the_table(driver):
        return []
    return [
        f"ortboot knows the drivers up to {max(CUDA_OF_DRIVERS)}. This one runs CUDA "
        f"{cuda_version(driver.cuda)}, and only that machine can tell which later ones."
    ]


def _has_code(found: list[Kernel], capability: int) -> bool:
    """As in the checks, a list that could not be read rules no GPU out."""
    return not found or any(kernel.runs_on(capability) for kernel in found)


def _line(terms: _Terms, capabilities: list[int]) -> str:
    line = f"It suits {drivers_for(terms.cuda)}, with compute capability {_spans(capabilities)}"
    if terms.starts_slowly:
        line += ", after a slow start"

    # A line of its own for each of the latest GPUs would overfill the screen.
    later = [one for one in capabilities if described.cuda_for_gpu(one) > terms.cuda]
    for capability in later:
        line += f"; for {capability / 10}, {drivers_for(described.cuda_for_gpu(capability))}"
    return f"{line}."


def _spans(capabilities: list[int]) -> str:
    """As in "7.5 to 9.0 and 12.0". A span has no gap that a known GPU falls into."""
    spans = []
    for is_suited, group in itertools.groupby(described.capabilities(), capabilities.__contains__):
        if not is_suited:
            continue
        first, *rest = group
        span = str(first / 10)
        if rest:
            span += f" to {rest[-1] / 10}"
        spans.append(span)
    return " and ".join(spans)
