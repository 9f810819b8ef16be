"""A machine that is only described, by its GPU and its driver's version."""

from __future__ import annotations

import re

from .driver import Driver, Gpu, cuda_version
from .tables import CUDA_OF_DRIVERS, CUDA_OF_GPUS, GPUS_OF_ARM, NAMES_OF_GPUS

CUDA_OF_BLACKWELL = 12080  # The least for its first GPUs, and so for any later one.
_BRANCH_WIDTH = 5  # Branch 620 has the versions up to 624.
_STILL_GROWING = range(100, 200)  # A later GPU may have any of these.
# Like CUDA's versions 11.1 to 11.8 and 12.2 to 13.9, which the top of nvidia-smi's table shows.
_CUDA_VERSIONS = (*range(111, 119), *range(122, 140))
_NOT_NVIDIAS = (
    r"(?i)\b(cpu|none|auto|amd|radeon|instinct|rx|mi[0-9]+|intel|arc|iris|apple)(?![a-z])"
)


def driver(gpu: str | None, version: str | None) -> Driver:
    """What that machine's driver would answer. What is not given stays unknown.

    Raises ValueError for a value that makes no sense.
    """
    described = Driver(is_described=True)
    if gpu is not None:
        described = described._replace(gpus=(Gpu("the described GPU", _capability(gpu)),))
    if version is not None:
        described = described._replace(release=version, cuda=_cuda_of(version))
    return described


def doctor_command(driver: Driver, *flags: str) -> str:
    """The call of the doctor that judges for the same machine as `driver` stands for."""
    words = ["ortboot", "doctor"]
    if driver.is_waived:
        words.append("--static")
    if driver.is_described and driver.gpu:
        words += ["--gpu", str(driver.gpu.capability / 10)]
    if driver.is_described and driver.release:
        words += ["--driver", driver.release]
    return " ".join([*words, *flags])


def capabilities() -> list[int]:
    """Those of the known GPUs that a machine with this processor can have."""
    return [capability for capability in CUDA_OF_GPUS if _fits_this_processor(capability)]


def cuda_for_gpu(capability: int) -> int:
    """The CUDA that a driver must be for, to know this GPU."""
    return CUDA_OF_GPUS.get(capability, CUDA_OF_BLACKWELL)


def drivers_for(cuda: int) -> str:
    """As in "driver 570 or later"."""
    for branch, newest in CUDA_OF_DRIVERS.items():
        if newest >= cuda:
            return f"driver {branch} or later"
    return f"a driver for CUDA {cuda_version(cuda)} or later"


def predates_its_gpu(driver: Driver) -> bool:
    """Only a description can have that fault: a real driver knows each GPU that it lists."""
    if not driver.is_described or not driver.gpu or not driver.cuda:
        return False
    return driver.cuda < cuda_for_gpu(driver.gpu.capability)


def is_past_the_table(driver: Driver) -> bool:
    """Whether a described driver is so new that its `cuda` is only the least that it runs."""
    if not driver.is_described or not driver.release:
        return False
    branch, _, _ = driver.release.partition(".")
    return int(branch) >= max(CUDA_OF_DRIVERS) + _BRANCH_WIDTH


def _fits_this_processor(capability: int) -> bool:
    import platform  # Not at the top: every session's checks import this module.

    return capability not in GPUS_OF_ARM or platform.machine().lower() in ("aarch64", "arm64")


def _capability(text: str) -> int:
    """As one number: "8.6", "sm_86" and "RTX 3090" are 86."""
    if re.fullmatch(r"[0-9]|1[0-5]", text):
        raise ValueError(
            "--gpu describes another machine's GPU, as in `--gpu T4` or `--gpu 7.0`. To try this "
            f"machine's GPU number {text}:\n  ortboot doctor --device-id {text}"
        )

    if re.search(_NOT_NVIDIAS, text):
        raise ValueError(
            f"--gpu describes another machine's NVIDIA GPU, and {text!r} is none. "
            "Leave --gpu out, and ortboot goes by the machine that it runs on."
        )

    number = _by_number(text) or _by_name(text)
    if not number:
        raise ValueError(
            f"{text!r} is neither a GPU that ortboot knows by name, nor a compute capability. "
            "Examples, for a V100: `--gpu V100`, or `--gpu 7.0`.\n" + _how_to_ask("compute_cap")
        )
    if not _fits_this_processor(number):
        raise ValueError(
            f"a GPU of compute capability {number / 10} is part of an aarch64 machine, on which "
            "this environment's packages cannot run.\n"
            "Run this in an aarch64 environment, such as an image that is built with "
            "`--platform linux/arm64`."
        )
    return number


def _by_number(text: str) -> int | None:
    match = re.fullmatch(r"([0-9]{1,2})\.([0-9])", text)
    if not match:
        match = re.fullmatch(r"(?i)(?:sm_?|compute_?)?([0-9]{1,2})([0-9])[af]?", text)
    if not match:
        return None
    number = int(match[1] + match[2])
    if number in CUDA_OF_GPUS or (number in _STILL_GROWING and number not in _CUDA_VERSIONS):
        return number
    return None


def _by_name(text: str) -> int | None:
    """It takes what nvidia-smi prints, such as "NVIDIA A100-SXM4-80GB", or any telling part."""
    name = " ".join(re.findall(r"[A-Z]+|[0-9]+(?:[A-Z](?![A-Z]))?", text.upper()))
    found = []
    for capability, pattern in NAMES_OF_GPUS.items():
        if re.search(rf"\b({pattern})\b", name):
            found.append(capability)
    return found[0] if len(found) == 1 else None


def _cuda_of(version: str) -> int:
    """The newest CUDA that the driver of this version is known to run."""
    if match := re.fullmatch(r"([0-9]{3})(\.[0-9]{1,3}){0,2}", version):
        reached = [branch for branch in CUDA_OF_DRIVERS if branch <= int(match[1])]
        if reached:
            return CUDA_OF_DRIVERS[max(reached)]
    raise ValueError(
        f"{version!r} is not the version of a driver from {min(CUDA_OF_DRIVERS)} on. "
        "An example: `--driver 535`, or `--driver 535.104.05`.\n" + _how_to_ask("driver_version")
    )


def _how_to_ask(field: str) -> str:
    return (
        'The value to give is not the "CUDA Version" that nvidia-smi shows. '
        "On that machine, this prints it:\n"
        f"  nvidia-smi --id=0 --query-gpu={field} --format=csv,noheader"
    )
