"""Libraries that cannot be had, told by what stands in their place."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from ..._advice import fixable
from ..._advice.change import Advice
from ..._advice.torch import installed_torch
from ..._diagnosis import problems
from ..._diagnosis.problems import Gap
from ..._gpu.driver import Driver
from ..._locate import Setup, folders
from ..._locate.catalog import group_of, title
from ..._locate.cudnn_parts import foreign_folder
from ..._locate.installation import Installation
from ..._locate.planner import Candidate, Fault
from ..._locate.reasons import reason
from ..._system import packages
from ..._system.files import dotted
from ..words import Words, lines, word

INSTALL_VISUAL_CPP = Advice(
    "install the latest Visual C++ Redistributable, and restart the program:",
    "winget install --id Microsoft.VCRedist.2015+.x64",
)
UPGRADE_LIBSTDCXX = Advice(
    "upgrade libstdc++, or take an older one's folder off LD_LIBRARY_PATH. In conda:",
    "conda install -c conda-forge libstdcxx-ng",
)


@word.register
def _no_runtime(problem: problems.NoRuntime, setup: Setup, driver: Driver) -> Words:
    installation = setup.installation
    runtime = "the Visual C++ runtime"
    if installation.visual_cpp:
        runtime += f", version {dotted(installation.visual_cpp)} or later"
    lead = f"{installation} cannot run without {runtime}."
    words = _with_who_loaded_it(lead, problem.gaps, installation)
    return Words(words.message, words.by_hand or INSTALL_VISUAL_CPP)


@word.register
def _wrong_one_loaded(problem: problems.WrongOneLoaded, setup: Setup, driver: Driver) -> Words:
    lead = f"This process has already loaded a library that {setup.installation} cannot use."
    return _with_who_loaded_it(lead, problem.gaps, setup.installation)


@word.register
def _unloadable(problem: problems.Unloadable, setup: Setup, driver: Driver) -> Words:
    if own_fault := setup.failures.get(setup.installation.provider or ""):
        return _provider_unloadable(own_fault, setup.installation)

    message = _with_details("A library cannot be loaded.", problem.gaps)
    stuck = fixable.stuck_copy(problem.gaps)
    if not stuck:
        return Words(message)
    candidate, fault = stuck
    if folder := foreign_folder(fault):
        return Words(message, _take_off_the_path(folder))
    advice = Advice(f"put a newer release in {candidate.folder}, or take it off ORTBOOT_PATH.")
    return Words(message, advice)


def _take_off_the_path(folder: str) -> Advice:
    return Advice(
        f"take {folder} off the library path, or remove the cuDNN there. "
        "Then start the program again."
    )


def _provider_unloadable(fault: Fault, installation: Installation) -> Words:
    """The fix goes by what the loader said, or would say."""
    error = reason(fault)
    message = lines(f"The CUDA provider of {installation} cannot be loaded.", error)
    if re.search("undefined symbol: cu[A-Z]", error):
        advice = Advice(
            "that function is the NVIDIA driver's. Upgrade the driver. To see its version:",
            "nvidia-smi",
        )
    elif "GLIBCXX_" in error or "CXXABI_" in error:
        advice = UPGRADE_LIBSTDCXX
    else:
        advice = Advice(
            "this build is damaged, or was made for other libraries than these. Install those "
            "that it was built with, or install onnxruntime-gpu afresh, in a new environment."
        )
    return Words(message, advice)


@word.register
def _wrong_version(problem: problems.WrongVersion, setup: Setup, driver: Driver) -> Words:
    pairs = [(gap.name, gap.other_version) for gap in problem.gaps if gap.other_version]
    # cuBLAS tells the most, since its version is CUDA's.
    name, other = min(pairs, key=lambda pair: pair[1].group.family != "cublas")
    wanted, present = _mismatch(name, other, setup.installation)
    if other.torch and (torch := packages.everywhere().get("torch")):
        present += f" (installed with torch {torch.version})"

    lead = f"{setup.installation} is built for {wanted}, but this environment has {present}."
    return Words(_with_details(lead, problem.gaps))


@word.register
def _absent(problem: problems.Absent, setup: Setup, driver: Driver) -> Words:
    installation = setup.installation
    titles = ", ".join(dict.fromkeys(title(gap.name) for gap in problem.gaps))
    if any(fault.kind == "incomplete" for _, fault in _rejected(problem.gaps)):
        titles = f"a complete {titles}"
    lead = f"{installation}, built for CUDA {installation.cuda}, cannot find {titles}."
    message = _with_details(lead, problem.gaps)

    torch = packages.everywhere().get("torch")
    if torch and not installed_torch(installation):
        remark = (
            f"torch {torch.version} is built for the CPU, so `import torch` brings no libraries."
        )
        message = lines(message, remark)
    return Words(message)


@word.register
def _seldom_used_absent(problem: problems.SeldomUsedAbsent, setup: Setup, driver: Driver) -> Words:
    missing = problem.missing
    users = "some fused kernels"
    if group_of(missing.wanted).family == "cufft":
        users = "Rfft and Irfft nodes"
    message = f"{title(missing.wanted)} ({missing.name}) is absent. Only {users} use it."
    return Words(message)


@word.register
def _mixed_cudnn(problem: problems.MixedCudnn, setup: Setup, driver: Driver) -> Words:
    installation = setup.installation
    cudnn = problem.cudnn
    return Words(
        f"{installation} is built for CUDA {installation.cuda}, and uses a cuDNN for CUDA "
        f"{cudnn.cuda}, from {cudnn.folder}. That works, but NVIDIA does not support it."
    )


@word.register
def _replaced_cudnn(problem: problems.ReplacedTorchCudnn, setup: Setup, driver: Driver) -> Words:
    cudnn = problem.cudnn
    return Words(
        f"torch is built for CUDA {problem.torch_cuda}, but a cuDNN for CUDA {cudnn.cuda} has "
        f"overwritten its own, in {cudnn.folder}. torch may refuse that one."
    )


@word.register
def _displaces_torch(problem: problems.DisplacesTorch, setup: Setup, driver: Driver) -> Words:
    faults = [fault for candidate, fault in setup.plan.passed_over if candidate is problem.theirs]
    advice = Advice("install builds of torch and onnxruntime-gpu for the same CUDA major.")
    if folder := foreign_folder(faults[0]):
        advice = _take_off_the_path(folder)
    return Words(
        f"torch's cuDNN cannot serve {setup.installation} ({reason(faults[0])}), and torch may "
        "refuse another one in its process. So only session() and preload() load that other one.",
        advice,
    )


@word.register
def _may_need_cudnn(problem: problems.MayNeedCudnn, setup: Setup, driver: Driver) -> Words:
    return Words(
        f"cuDNN cannot be used here, and this model's {', '.join(problem.operators)} nodes need it "
        "for some axes and shapes. A run with those will fail."
    )


@word.register
def _cudnn_disabled(problem: problems.CudnnDisabled, setup: Setup, driver: Driver) -> Words:
    need = "this model needs cuDNN"
    if problem.operators:
        need += f" for {', '.join(problem.operators)}"
    advice = Advice("leave enable_cudnn out of the provider's options.")
    return Words(f"enable_cudnn is off, and {need}.", advice)


def _rejected(gaps: list[Gap]) -> list[tuple[Candidate, Fault]]:
    return [pair for gap in gaps for pair in gap.rejected]


def _with_who_loaded_it(lead: str, gaps: list[Gap], installation: Installation) -> Words:
    """Name who loaded the wrong library. If a working one is on the disk, the order is the fix."""
    loaded = [candidate for candidate, _ in _rejected(gaps) if candidate.loaded]
    loaders = {_package_of(candidate, installation) for candidate in loaded}
    who = " and ".join(sorted(filter(None, loaders)))

    where = "at the top of the program"
    if who:
        lead += f" {who} has loaded the one below."
        where = f"before {who} is imported"
    message = _with_details(lead, gaps)

    if not fixable.is_a_matter_of_order(gaps):
        return Words(message)
    advice = Advice(f"load ortboot's choice first, {where}:", "import ortboot; ortboot.preload()")
    return Words(message, advice)


def _package_of(candidate: Candidate, installation: Installation) -> str | None:
    """The importable package that a library came with, if its folder tells."""
    if candidate.torch:
        return "torch"
    folder = Path(candidate.folder)
    for site in map(Path, folders.sites(installation)):
        if site in folder.parents and any(site.glob("*.dist-info")):
            top = folder.relative_to(site).parts[0]
            return None if top == "nvidia" else top.removesuffix(".libs")
    return None


def _with_details(lead: str, gaps: list[Gap]) -> str:
    details = [line for gap in gaps for line in _details(gap)]
    return lines(lead, *dict.fromkeys(details))


def _details(gap: Gap) -> Iterator[str]:
    yield f"needs  {gap.name}  (for {gap.needed_by})"
    for candidate, fault in gap.rejected[:3]:
        status = "loaded" if candidate.loaded else "found "
        yield f"{status} {candidate.main.name}  in {candidate.folder}, but {reason(fault)}"
    if gap.other_version and not gap.rejected:
        yield f"found  {gap.other_version.main.name}  in {gap.other_version.folder}"


def _mismatch(name: str, other: Candidate, installation: Installation) -> tuple[str, str]:
    """What the build wants where it needs `name`, and what it gets with `other`."""
    version = group_of(name).version
    if other.group.family == "cublas":
        return f"CUDA {installation.cuda}", f"CUDA {other.cuda}"
    if version == other.group.version:
        return f"CUDA {installation.cuda}", f"a {title(name)} for CUDA {other.cuda}"
    # TensorRT 8 has no version in its names on Windows.
    return f"{title(name)} {version or 8}", f"{title(name)} {other.group.version or 8}"
