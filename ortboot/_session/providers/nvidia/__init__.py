"""The backend for CUDA and TensorRT."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NoReturn

from .... import _diagnosis, _process
from ...._diagnosis.problems import (
    ContextLost,
    CudnnDisabled,
    MayNeedCudnn,
    MixedCudnn,
    OutOfMemory,
    Problem,
    RestartNeeded,
    TookNoNode,
)
from ...._gpu import driver as cuda
from ...._gpu.driver import Driver
from ...._locate import Setup, TensorRT, catalog, find
from ...._locate.catalog import group_of
from ...._preload import staleness
from ...._process import state
from ...._report import Finding
from ...._wording import explain
from ... import early, graph, native_errors, runtime, subgraph_race, tell, varying
from ...method import Method
from ...request import Request
from .. import CUDA, Providers
from ..backend import Backend
from . import cudnn_need, warm_up
from .cudnn_need import Need
from .loading import Libraries

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

# These come of the model or the caller's options, so a restart would not fix them.
_OF_THE_CALL = (OutOfMemory, CudnnDisabled, TookNoNode)
_COMPILED_AT_RUN_TIME = re.compile("Attention|MoE|NBits")  # Operators that may open NVRTC.


class Nvidia(Backend):
    """Serves a request whose first provider is NVIDIA's.

    Attributes:
        driver: NVIDIA's driver, as far as a step has looked at it.
    """

    is_rescuing = False

    def __init__(
        self, request: Request, method: Method, setup: Setup, driver: Driver = cuda.UNCHECKED
    ) -> None:
        super().__init__(request, method)
        self.driver = driver
        self._libraries = Libraries(setup)
        # Where TensorRT is asked for, it may leave no node for the CUDA provider's kernels.
        self._needs_cuda_kernels = request.tensorrt is not TensorRT.NEEDED

    @property
    def setup(self) -> Setup:
        return self._libraries.setup

    def prepare(self) -> None:
        installation = self.setup.installation
        is_first = not self._libraries.is_remembered
        if is_first:
            self._libraries.load_for_provider(self.request.device_id)

        import_error = None
        if installation.folder and self.setup.can_import:
            import_error = runtime.import_error()

        self.driver = cuda.inspect()
        if self.driver.works_for(installation.cuda):
            self.driver = cuda.start(self.request.device_id)

        # Until the model is known, no lazily opened library counts. But one fix should cover all.
        if self._errors(used=(), import_error=import_error):
            self.refuse(self._errors(used={"cudnn"}, import_error=import_error))
        if is_first and staleness.is_another_build(installation):
            self.refuse([RestartNeeded(replaced=staleness.replaced(installation))])
        if self._needs_cuda_kernels:
            self._warn_of_slow_start()

    def _warn_of_slow_start(self) -> None:
        """Once, and now: building the session may be what takes minutes."""
        problems = _diagnosis.gpu_checks.warnings(self.setup.installation, self.driver)
        with _process.lock:
            if not problems or state.slow_start_warning_given:
                return
            state.slow_start_warning_given = True
        tell.warn("", self.explain(problems))

    def configure(self, options: SessionOptions) -> Providers:
        providers = self.request.providers
        if CUDA not in providers:
            return providers

        defaults = {}
        if self.setup.installation.searches_by_heuristic:
            defaults["cudnn_conv_algo_search"] = "HEURISTIC"
        if self._could_open_a_bad_cudnn():
            defaults["enable_cudnn"] = "0"
        return {**providers, CUDA: {**defaults, **providers[CUDA]}}

    def _could_open_a_bad_cudnn(self) -> bool:
        """If the provider came upon a cuDNN that we rejected, a missing part would abort it."""
        plan = self.setup.plan
        if not any(group_of(name).family == "cudnn" for name in self.setup.needs.lazy):
            return False
        if plan.of("cudnn"):
            return bool(_diagnosis.gpu_checks.cudnn_kernel_errors(plan, self.driver))
        return any(candidate.group.family == "cudnn" for candidate, _ in plan.passed_over)

    def while_building(self) -> contextlib.AbstractContextManager[None]:
        if CUDA not in self.request.providers or self._cudnn_is_off():
            return contextlib.nullcontext()
        return warm_up.meanwhile(self.request, self.method.create, self._prepare_warm_up)

    def _prepare_warm_up(self) -> bool:
        self._load({"cudnn", "nvrtc"})
        if self.is_rescuing or self.request.first != CUDA:
            return False
        return self.setup.installation.searches_by_heuristic and not self._errors(used={"cudnn"})

    def build(self, options: SessionOptions, providers: Providers) -> InferenceSession:
        create = functools.partial(subgraph_race.create_without, self.method.create)
        if varying.can_help(self.request):
            return varying.session(self.request, options, providers, create, create)
        return create(self.request, options, providers)

    def raise_clearer_error(self, error: Exception) -> None:
        super().raise_clearer_error(error)

        # Some kernels open cuDNN as they are made, and each has its own words if that fails.
        users = graph.operators_in(self.request.model) & catalog.ALWAYS_USED_BY["cudnn"]
        if users or re.search("cuDNN is (not |un)available", str(error)):
            self._refuse_unless_usable({"cudnn"}, sorted(users))

        limit = self.request.providers.get(CUDA, {}).get("gpu_mem_limit")
        problem = native_errors.problem(str(error), limit)
        if isinstance(problem, OutOfMemory):
            self.refuse([problem])
        if problem:
            self.refuse(self.known_causes() or [problem])

    def check(self, sess: InferenceSession, nodes: list[graph.Node] | None) -> None:
        """Also refuse a session that would fail at its first run."""
        if nodes and (pair := varying.pair_of(sess)):
            nodes = nodes + pair.rewritten_nodes  # More may be on the GPU, and open cuDNN.
        super().check(sess, nodes)
        if CUDA in sess.get_providers():
            self._check_libraries(sess, nodes)

        borrowed = self.setup.borrowed_cudnn
        with _process.lock:
            if borrowed and not state.mixed_cudnn_warning_given:
                state.mixed_cudnn_warning_given = True
                self.warnings.append(MixedCudnn(cudnn=borrowed))

    def finish(self) -> None:
        early.verified_setups[self.request.tensorrt] = self.setup
        super().finish()

    def _check_libraries(self, sess: InferenceSession, nodes: list[graph.Node] | None) -> None:
        """Load what the nodes would open at the first run, so that a failure shows now."""
        if nodes is None:
            everywhere = on_cuda = graph.operators_in(self.request.model)
        else:
            everywhere = {node.operator for node in nodes}
            on_cuda = {node.operator for node in nodes if node.provider == CUDA}
            self._needs_cuda_kernels |= bool(on_cuda)

        used = {family for family, users in catalog.ALWAYS_USED_BY.items() if on_cuda & users}
        if "cudnn" in used or any(map(_COMPILED_AT_RUN_TIME.search, on_cuda)):
            self._load({*used, "nvrtc"})
        else:
            self._load(used)

        cudnn_users = sorted(on_cuda & catalog.ALWAYS_USED_BY["cudnn"])
        if not cudnn_users:
            cudnn_users = catalog.may_use_cudnn(on_cuda)
            if cudnn_users and self._is_sure_to_lack_cudnn(sess, cudnn_users, everywhere):
                used.add("cudnn")
        self._refuse_unless_usable(used, cudnn_users)

    def _is_sure_to_lack_cudnn(
        self, sess: InferenceSession, users: list[str], operators: set[str]
    ) -> bool:
        """For a model whose `users` need cuDNN only at some shapes. If it is open, this warns."""
        self._load({"cudnn"}, with_parts=False)
        if not self._cudnn_is_off() and not self._errors(used={"cudnn"}):
            return False

        need = cudnn_need.need_of(sess, operators)
        if need is Need.UNKNOWN:
            self.warnings.append(MayNeedCudnn(operators=users))
        return need is Need.ALWAYS

    def _refuse_unless_usable(self, families: set[str], cudnn_users: list[str]) -> None:
        if problems := self._errors(used=families):
            self.refuse(problems)
        if "cudnn" in families and self._cudnn_is_off():
            self.refuse([CudnnDisabled(operators=cudnn_users)])

    def _load(self, families: set[str], *, with_parts: bool = True) -> None:
        names = self._libraries.names_of(families, with_parts=with_parts)
        if self._libraries.are_loaded(names):
            return

        cudnn = self.setup.plan.of("cudnn")
        if cudnn and "cudnn" in families and staleness.is_another_release(cudnn):
            self.refuse([RestartNeeded(replaced=[cudnn.main.name])])
        self._libraries.load(names, self.driver)

    def _cudnn_is_off(self) -> bool:
        value = self.request.providers.get(CUDA, {}).get("enable_cudnn")
        return str(value).lower() in ("0", "false")

    def _errors(self, used: Collection[str], import_error: str | None = None) -> list[Problem]:
        return _diagnosis.errors(
            self.setup,
            self.driver,
            used,
            import_error,
            rescuing=self.is_rescuing,
            needs_cuda_kernels=self._needs_cuda_kernels,
        )

    def known_causes(self) -> list[Problem]:
        if error := cuda.lasting_error(self.request.device_id):
            return [ContextLost(error=error)]

        self._libraries.reject_those_that_lack_symbols(self.driver)
        # A provider that links cuDNN starts it for every model.
        linked = {group_of(name).family for name in self.setup.needs.linked}
        if self._errors(used=linked):
            return self._errors(used={*linked, "cudnn"})  # One fix should cover all.

        refusal = cuda.context_error(self.request.device_id)
        if refusal and (problem := _diagnosis.gpu_checks.problem_behind(refusal)):
            return [problem]
        return []

    def explain(self, problems: Sequence[Problem]) -> list[Finding]:
        return explain(problems, self.setup, self.driver)

    def refuse(self, problems: Sequence[Problem]) -> NoReturn:
        """If the user has fixed the packages since this process loaded them, say only that."""
        installation = self.setup.installation
        is_of_the_call = any(isinstance(problem, _OF_THE_CALL) for problem in problems)
        if not is_of_the_call and (replaced := staleness.replaced(installation)):
            in_new_process = find(installation, self.setup.tensorrt, self.driver, loaded=[])
            if not _diagnosis.errors(in_new_process, self.driver, rescuing=self.is_rescuing):
                problems = [RestartNeeded(replaced=replaced)]
        super().refuse(problems)
