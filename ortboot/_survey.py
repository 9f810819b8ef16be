"""Everything known before anything is loaded: the build, its needs, the plan and the driver."""

import enum
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from . import _catalog, _kernels, _locator, _planner
from ._build import Build
from ._catalog import group_of
from ._driver import Driver, Gpu
from ._kernels import Kernel
from ._planner import Copy, Missing, Plan


class Role(enum.Enum):
    IMPORT = enum.auto()  # `import onnxruntime` fails without it.
    LINK = enum.auto()  # A provider that was asked for does not load without it.
    LAZY = enum.auto()  # Opened later, if the model needs it.
    SPARE = enum.auto()  # TensorRT, when nobody has said whether it is wanted.


class Survey(NamedTuple):
    build: Build | None
    driver: Driver | None  # None: no GPU is asked for, only that the libraries load.
    needs: Mapping[str, Role]
    plan: Plan
    tensorrt: bool | None
    device_id: int = 0
    # The lazily opened families that the model uses. For an unknown model, cuDNN.
    used: frozenset[str] = frozenset({"cudnn"})
    import_error: str | None = None
    failures: Mapping[str, str] = {}  # Why a path would not load.

    def names(self, *roles: Role) -> list[str]:
        return [name for name, role in self.needs.items() if role in roles]

    @property
    def gpu(self) -> Gpu | None:
        gpus = (self.driver and self.driver.gpus) or ()
        return gpus[self.device_id] if 0 <= self.device_id < len(gpus) else None

    @property
    def driver_too_old(self) -> bool:
        if not self.driver or not self.build:
            return False
        return 0 < self.driver.cuda // 1000 < (self.build.cuda or 0)

    @property
    def driver_works(self) -> bool:
        """As far as is known: the GPUs count only once they have been listed."""
        driver = self.driver
        if not driver or not driver.path or driver.error or self.driver_too_old:
            return False
        return driver.gpus != ()

    @property
    def gpu_may_work(self) -> bool:
        """Nothing is known against the driver, and all that the provider links has been found."""
        return self.driver_works and self.plan.has(self.names(Role.LINK))

    def missing(self, *, fatal: bool) -> list[Missing]:
        """The unmet needs that stop the model from running, or those that do not."""

        def is_fatal(name: str) -> bool:
            return self.needs[name] is not Role.LAZY or group_of(name).family in self.used

        return [
            missing
            for missing in self.plan.missing
            if self.needs[missing.wanted] is not Role.SPARE and is_fatal(missing.wanted) == fatal
        ]

    def chosen(self, family: str) -> Copy | None:
        return next((c for c in self.plan.chosen.values() if c.group.family == family), None)

    def unsuitable_kernels(self, of: Literal["provider", "cudnn"]) -> list[Kernel]:
        """The kernels that the provider or cuDNN has, if none of them runs on the GPU."""
        path = self.build and self.build.provider
        if of == "cudnn":
            files = copy.files if (copy := self.chosen("cudnn")) else {}
            path = next(
                (f.path for n, f in files.items() if "_ops" in n and "train" not in n), None
            )
        return _kernels.lacking(path, self.gpu.capability) if path and self.gpu else []

    @property
    def torch_cudnn_displaced(self) -> Copy | None:
        """torch's cuDNN, if the plan would put another in its place. torch may refuse that one."""
        ours = self.chosen("cudnn")
        if not ours or ours.loaded or ours.source == "ORTBOOT_PATH":
            return None
        rivals = (copy for copy, _ in self.plan.passed_over if copy.group == ours.group)
        return None if ours.torch else next((copy for copy in rivals if copy.torch), None)


def take(
    build: Build | None,
    driver: Driver | None,
    *,
    tensorrt: bool | None,
    failures: Mapping[str, str] | None = None,
) -> Survey:
    """Plan for the CUDA provider, and for TensorRT's: always, never, or (None) if it is there."""
    if build is None:
        return Survey(None, driver, {}, Plan({}, (), ()), tensorrt)
    needs = dict.fromkeys(build.import_needs, Role.IMPORT)
    for name in (*build.cuda_needs, *(build.tensorrt_needs if tensorrt else ())):
        needs.setdefault(name, Role.LINK)
    required = list(needs)

    linked = {group_of(name).family for name in needs}
    lazy = [
        _catalog.usual_name(family, build.cuda)
        for family in ("cudnn", "cufft", "nvrtc")
        if build.cuda and family not in linked
    ]
    spare = build.tensorrt_needs if tensorrt is None else ()
    copies = _locator.locate(build, [*needs, *lazy, *spare], failures or {})
    needs.update(dict.fromkeys((_lazy_name(name, build, copies) for name in lazy), Role.LAZY))
    for name in spare:
        needs.setdefault(name, Role.SPARE)
    plan = _planner.plan(required, list(needs)[len(required) :], copies, build.cuda)
    return Survey(build, driver, needs, plan, tensorrt)


def _lazy_name(usual: str, build: Build, copies: Iterable[Copy]) -> str:
    """No header names a lazily opened library, and a future build may open a newer one."""
    family = group_of(usual).family
    for name in build.tensorrt_needs:  # That provider links the same cuDNN.
        if group_of(name).family == family:
            return name
    if (build.cuda or 0) <= _catalog.NEWEST_KNOWN_CUDA:
        return usual
    fitting = [c for c in copies if c.group.family == family and c.cuda in (None, build.cuda)]
    newest = max(fitting, key=lambda copy: copy.group.version or 0, default=None)
    return newest.main.name if newest else usual
