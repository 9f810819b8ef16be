"""The one place where ortboot patches onnxruntime: the method that builds each session."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _preload, _process, _session, _tally
from .._diagnosis.problems import NoDriver
from .._gpu.driver import Driver
from .._process import state
from .._session import graph, listed, native, required, runtime, subgraph_race, varying
from .._session.method import Method
from .._session.providers import CPU, CUDA, NVIDIA, Hardware, Providers, plugins
from .._session.providers.hardware import hardware_of
from .._session.request import Fallback, Request, normalise

_is_applied = False


def apply() -> None:
    """Patch InferenceSession, and so its subclasses. With every switch off, nothing changes."""
    global _is_applied
    cls = native.session_class_if_imported()
    with _process.lock:
        if cls is None or _is_applied:
            return
        # Both the constructor and set_providers() go through this method.
        cls._create_inference_session = _patched(cls._create_inference_session)
        _is_applied = True


def _patched(unpatched: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(unpatched)
    def patched(sess: Any, providers: Any, provider_options: Any, *rest: Any, **more: Any) -> None:
        def build(sess: Any, providers: Any, provider_options: Any) -> None:
            unpatched(sess, providers, provider_options, *rest, **more)

        call = _Call(sess, providers, provider_options, build)
        if native.is_being_created(sess):  # It is ortboot's own.
            call.make_as_it_is()
            return

        _tally.note_session()
        if state.requires_gpu:
            call.make_verified()
        elif state.explains_no_driver and CUDA in repr(providers):
            _preload.warn_once([NoDriver()], None, Driver())  # onnxruntime will blame a library.
            call.make_as_it_is()
        elif (state.varying_shapes or state.tunes) and CUDA in repr(providers):
            call.make_with_rewrite()
        else:
            call.make_as_it_is()

    return patched


def _wants_a_gpu(request: Request) -> bool:
    kinds = {hardware_of(request.led_by(name)) for name in request.providers}
    return kinds != {Hardware.CPU}


def _is_for_other_machines(request: Request) -> bool:
    """Whether it names only GPUs that this build lacks, as [CoreML, CPU] does on Linux."""
    gpus = request.providers.keys() - {CPU}
    if gpus & {*NVIDIA} or not gpus <= {*runtime.known_providers()}:
        return False  # Its error names the cause, or the misspelling.
    return not any(map(plugins.is_offered, gpus))


class _Call(NamedTuple):
    """A program's call of the method. `build` is the method as it was."""

    sess: Any
    providers: Any
    provider_options: Any
    build: Callable[[Any, Any, Any], None]

    def make_as_it_is(self) -> None:
        self.build(self.sess, self.providers, self.provider_options)

    def make_verified(self) -> None:
        # This takes any form of the call, since onnxruntime gets over some wrong ones.
        names_the_cpu = re.findall(r"\w+ExecutionProvider", repr(self.providers)) == [CPU]
        if not names_the_cpu:
            self.sess.disable_fallback()  # Or onnxruntime would print an error, and take the CPU.
        request = None if names_the_cpu else self._request()
        if request is None or not _wants_a_gpu(request):
            required.check_session_on_cpu(native.model_of(self.sess))
            self.make_as_it_is()
            return

        request = listed.without_absent_tensorrt(request)
        if _is_for_other_machines(request):
            request = request._replace(providers={CUDA: {}}, fallback=Fallback.AUTO)
        create = functools.partial(self._create, dict(vars(self.sess)))
        made = _session.for_caller(request, Method(create))
        vars(self.sess).update(vars(made))  # The program's object becomes that session.

    def make_with_rewrite(self) -> None:
        """With no GPU required, onnxruntime builds the session, and falls back as ever."""

        def build_own(request: Request, options: Any, providers: Providers) -> Any:
            self.sess._sess_options = options
            self.build(self.sess, list(providers), list(providers.values()))
            return self.sess

        # onnxruntime skips a provider that it lacks, and the next has the first pick of the nodes.
        request = self._request()
        offered = [name for name in request.providers if name in runtime.available_providers()]
        if offered[:1] != [CUDA]:
            self.make_as_it_is()
            return

        providers = request.providers
        request = request.led_by(CUDA)
        options = graph.with_placement_recorded(request.options)
        build_another = functools.partial(self._create, dict(vars(self.sess)))
        create_own = functools.partial(subgraph_race.create_without, build_own)
        create_another = functools.partial(subgraph_race.create_without, build_another)
        if varying.can_help(request):
            varying.session(request, options, providers, create_own, create_another)
        else:
            create_own(request, options, providers)

    def _request(self) -> Request:
        """The program's call, as ortboot's own would be."""
        names_none = not self.providers or self.providers in _session.AUTO_SPELLINGS
        asked: Providers = {CUDA: {}}
        if not names_none:
            asked = normalise(self.providers, self.provider_options)
        if not names_none and CUDA in asked:
            # That is onnxruntime's default. To verify a session does not change its kernels.
            asked[CUDA].setdefault("cudnn_conv_algo_search", "EXHAUSTIVE")

        options = self.sess._sess_options
        return Request(
            native.model_of(self.sess),
            options,
            asked,
            varying_shapes=state.varying_shapes,
            tune=state.tunes,
            fallback=Fallback.AUTO if names_none else Fallback.GPUS,
            is_preset=names_none and _session.holds_a_provider(options),
        )

    def _create(
        self, unbuilt: dict[str, Any], request: Request, options: Any, providers: Providers
    ) -> Any:
        """Another session, from what the constructor has set. Others may have wrapped that one."""
        cls = native.session_class()
        sess = cls.__new__(cls)
        vars(sess).update(unbuilt)
        sess._sess_options = options
        sess._model_path = request.model if isinstance(request.model, str) else None
        sess._model_bytes = None if sess._model_path else request.model
        self.build(sess, list(providers), list(providers.values()))
        return sess
