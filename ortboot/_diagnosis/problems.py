"""What can be wrong, as data with no English in it. The checks find it, and `_wording` words it."""

# No `from __future__ import annotations`: with it, NamedTuple compiles each field's type.

from types import SimpleNamespace
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from .._gpu.kernels import Kernel
from .._locate.planner import Candidate, Fault, Missing
from .._report import Code
from .._system.packages import Package

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform

    # mypy checks each problem's keywords against its annotations, as it would for a dataclass.
    @dataclass_transform(kw_only_default=True, frozen_default=True)
    class _Facts: ...

else:
    # Every preload imports the classes below, and as many dataclasses take 20 ms to define.
    _Facts = SimpleNamespace


class Problem(_Facts):
    """A subclass names its finding's code, and annotates its facts, which are given by keyword."""

    code: ClassVar[Code]
    severity: ClassVar[Literal["error", "warning"]]

    def __init_subclass__(cls, code: Code, warning: bool = False) -> None:
        cls.code = code
        cls.severity = "warning" if warning else "error"


class Gap(NamedTuple):
    """A library that is needed and cannot be had, with what stands in its place."""

    name: str
    needed_by: str
    rejected: list[tuple[Candidate, Fault]]  # Candidates of the right version.
    other_version: Candidate | None


class Dll(NamedTuple):
    """A file that Windows's loader gives onnxruntime, or may, and who brought it."""

    path: str
    version: str  # It is empty if the file states none.
    source: Literal["package", "python", "windows", "unknown"]
    package: Package | None = None


# The installation.


class NotInstalled(Problem, code="onnxruntime-missing"):
    """There is no onnxruntime."""


class CpuWheelMissing(Problem, code="onnxruntime-missing"):
    """There is no onnxruntime, and no GPU that would call for more than the CPU wheel."""


class CpuWheelUnusable(Problem, code="import-failed"):
    """The CPU wheel cannot be used, and there is no GPU that would call for another.

    With no `error` it imports, and would crash under the installed NumPy.
    """

    error: str | None


class ToInstall(Problem, code="onnxruntime-missing"):
    """There is no onnxruntime, and the user has asked for one, with `ortboot install`."""

    is_plain: bool  # CUDA is out of reach, so the CPU wheel it is.


class ToReinstall(Problem, code="import-failed"):
    """For that command: a build without CUDA cannot be used, and CUDA is out of reach.

    With no `error`, it is damaged or would crash under the installed NumPy.
    """

    error: str | None


class CpuBuild(Problem, code="cpu-build"):
    """The build has no CUDA provider."""


class OtherBuild(Problem, code="cpu-build"):
    """The build is for other hardware than NVIDIA's."""


class Hidden(Problem, code="cpu-build"):
    """A CPU build comes before the GPU build on sys.path."""

    site: str  # Where the GPU build is.


class RestartNeeded(Problem, code="restart-needed"):
    """This process holds files that have since been replaced by ones that work."""

    replaced: list[str]


class Overwritten(Problem, code="package-conflict"):
    """Two builds share a folder, and the wrong one is on top."""


class Rescued(Problem, code="package-conflict", warning=True):
    """As Overwritten, but this session got the GPU all the same."""


class SharedFolder(Problem, code="package-conflict", warning=True):
    """Two builds share a folder, and the GPU build is on top."""


class Incomplete(Problem, code="package-conflict"):
    """One of two builds was uninstalled, and took the other's files with it."""


class ForeignModule(Problem, code="package-conflict"):
    """Another build's compiled module lies under the GPU wheel's metadata."""

    path: str


class Damaged(Problem, code="library-unloadable"):
    """One of the build's own files is cut off, or is no library."""


class NumpyTooNew(Problem, code="import-failed"):
    """A build for NumPy 1 would crash under the installed NumPy 2."""


class ImportFailed(Problem, code="import-failed"):
    """`import onnxruntime` raised."""

    error: str


class OldLibstdcxx(Problem, code="import-failed"):
    """The loader refused the build, since the process has too old a C++ library."""

    error: str


class DllLoadFailed(Problem, code="import-failed"):
    """Windows's loader refused the build, and its imports do not show why."""

    error: str


class OthersDllLoadFailed(Problem, code="import-failed"):
    """Windows's loader refused a module of a package that onnxruntime imports."""

    error: str
    module: str


class DllMissing(Problem, code="import-failed"):
    """Windows's loader finds no DLL of a name that the build links, at some depth."""

    error: str
    name: str
    needed_by: str


class DllDamaged(Problem, code="import-failed"):
    """The file that it finds is no DLL for this machine."""

    error: str
    dll: Dll
    damage: str  # Completes "the file ...".


class DllTooOld(Problem, code="import-failed"):
    """The DLL that it finds lacks a function."""

    error: str
    dll: Dll
    function: str
    needed_by: str


class OldRuntime(Problem, code="import-failed"):
    """The build gets an msvcp140.dll on which it crashes."""

    dll: Dll
    has_newer: bool  # The machine has one that would do.


class OldRuntimeCanWin(Problem, code="library-conflict", warning=True):
    """A program that loads one of these first gives it an older msvcp140.dll than it is for."""

    dlls: list[Dll]
    has_newer: bool


class ExecutableStack(Problem, code="import-failed"):
    """The loader refused the build, since that asks for an executable stack."""

    error: str


class TelemetryCrashes(Problem, code="import-failed"):
    """With its telemetry on, this build crashes at its import where there is no shell."""


class SkipsCuda(Problem, code="cuda-skipped", warning=True):
    """Asked for a TensorRT that is absent and then for CUDA, this build takes the CPU."""


class FixCutOff(Problem, code="fix-interrupted"):
    """A `doctor --fix` was killed as it changed the packages."""

    folder: str


class FixOfLaterRelease(Problem, code="fix-interrupted"):
    """The same, and only a later ortboot can read its journal."""

    folder: str


class FixLeftFiles(Problem, code="fix-interrupted", warning=True):
    """A `doctor --fix` was killed before or after it changed the packages."""

    folder: str


# The driver and the GPU.


class NoDriver(Problem, code="driver-missing"):
    """The driver's library is nowhere."""


class NeedsDirectML(Problem, code="other-gpu"):
    """The GPU of this Windows machine is not NVIDIA's, and the build has no provider for it."""

    maker: str


class DriverBroken(Problem, code="driver-broken"):
    """The driver's library does not load, or answers with an error."""

    error: int | str  # CUDA's number for it, or why the driver could not be asked.


class GpuBusy(Problem, code="gpu-busy"):
    """The GPU works, and admits no further process."""

    error: int


class RuntimeTooNew(Problem, code="driver-too-old"):
    """The driver's version would do, and CUDA's runtime finds it too old all the same."""

    error: int


class DriverTooOld(Problem, code="driver-too-old"):
    """The driver is older than the build's CUDA major."""


class PluginTooNew(Problem, code="driver-too-old"):
    """The driver is older than the CUDA major of the TensorRT-RTX plugin."""

    package: str
    cuda: int


class NoDevice(Problem, code="no-device"):
    """The driver sees no GPU."""


class BadDevice(Problem, code="bad-device"):
    """There is no GPU with the caller's device_id."""


class Forked(Problem, code="forked"):
    """This process was forked from one in which CUDA had started."""


class ContextLost(Problem, code="restart-needed"):
    """A faulty kernel has ended this process's use of the GPU."""

    error: int  # The CUresult that every call now gives.


class OutOfMemory(Problem, code="out-of-memory"):
    """The GPU, or the caller's share of it, is full."""

    error: str | None  # None: it happened as CUDA started.
    limit: object  # The caller's gpu_mem_limit, if that is what ran out.


class NoKernels(Problem, code="gpu-unsupported"):
    """The provider, or cuDNN, has no code for this GPU."""

    cudnn: Candidate | None  # None: it is the provider that has none.
    kernels: list[Kernel]


class NoBuildSuits(Problem, code="gpu-unsupported"):
    """The driver works, and no release of the GPU wheel runs with it, its GPU and this Python."""


class PtxTooNew(Problem, code="driver-too-old"):
    """The only code for this GPU is PTX, which the driver is too old to compile."""

    cudnn: Candidate | None
    toolkit: int


class OnlyPtx(Problem, code="slow-start", warning=True):
    """The only code for this GPU is PTX, which the driver must compile first."""


# The libraries.


class NoRuntime(Problem, code="import-failed"):
    """The Visual C++ runtime is absent or too old."""

    gaps: list[Gap]


class WrongOneLoaded(Problem, code="library-conflict"):
    """A library that will not do is in the process already."""

    gaps: list[Gap]


class Unloadable(Problem, code="library-unloadable"):
    """A library is there, and does not load."""

    gaps: list[Gap]


class WrongVersion(Problem, code="library-wrong-version"):
    """A library is there only in another version."""

    gaps: list[Gap]


class Absent(Problem, code="library-missing"):
    """A library is not there."""

    gaps: list[Gap]


class SeldomUsedAbsent(Problem, code="library-missing", warning=True):
    """A library that few models use is not there."""

    missing: Missing


class DisplacesTorch(Problem, code="library-conflict", warning=True):
    """The cuDNN that the build needs would take the place of torch's."""

    theirs: Candidate


class MixedCudnn(Problem, code="library-wrong-version", warning=True):
    """A cuDNN for another CUDA major is in use."""

    cudnn: Candidate


class ReplacedTorchCudnn(Problem, code="library-conflict", warning=True):
    """A wheel for another CUDA major has overwritten torch's cuDNN."""

    cudnn: Candidate
    torch_cuda: int


class MayNeedCudnn(Problem, code="library-missing", warning=True):
    """There is no usable cuDNN, and the model needs one for some inputs."""

    operators: list[str]


class CudnnDisabled(Problem, code="cudnn-disabled"):
    """The caller has switched cuDNN off, and the model needs it."""

    operators: list[str]


# What only a session or a run shows.


class Inactive(Problem, code="provider-inactive"):
    """The session fell back to another provider."""

    provider: str
    instead: str


class TookNoNode(Problem, code="provider-inactive"):
    """The provider is active, and every node went elsewhere."""

    provider: str
    operators: list[str]


class NotOffered(Problem, code="provider-inactive"):
    """This installation does not have the provider."""

    provider: str
    offered: list[str]


class OnlyCpu(Problem, code="no-device"):
    """The GPU is required, and a build for other hardware finds no device but the CPU."""


class WorkOnCpu(Problem, code="work-on-cpu", warning=True):
    """The session is on a GPU, but operators that do much of its arithmetic are not."""

    model: str | None  # Its file's name, unless it came as bytes.
    operators: dict[str, int]  # How many nodes of each, the commonest first.
    is_quantised: bool
    has_transform: bool
    has_recurrent: bool
    tune_would_help: bool


class CompilesEachShape(Problem, code="slow-start", warning=True):
    """MIGraphX was picked for a model whose sizes are free."""


class OtherFailed(Problem, code="provider-inactive"):
    """A provider other than NVIDIA's failed."""

    provider: str
    error: str


class PassedOver(Problem, code="provider-inexact"):
    """A provider works, but "auto" does not take it, since its results may not be the CPU's."""

    provider: str
    reason: str  # The end of a sentence that begins with the provider.
    has_model: bool
    path: str | None  # The model's, unless it came as bytes.
    arguments: str  # Those of session() that name this provider and device.


class ProviderFailed(Problem, code="provider-inactive"):
    """NVIDIA's provider failed, for no cause that we know."""

    error: str


class NoKernelImage(Problem, code="gpu-unsupported"):
    """A kernel could not be launched on this GPU."""

    error: str


class OwnModelFailed(Problem, code="provider-inactive"):
    """One of our own test models failed on the GPU."""

    error: str | None  # None: it ran, with wrong results.


class ModelInvalid(Problem, code="model-invalid"):
    """onnxruntime cannot load the user's model."""

    error: str


class ModuleFailed(Problem, code="import-failed"):
    """A module that `doctor --import` names raised."""

    module: str
    error: str


class Crashed(Problem, code="crashed"):
    """A child process crashed or hung."""

    how: str
    step: str
    log: str
    in_driver: bool
