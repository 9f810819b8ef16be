"""Gives a CUDA session the rewritten model too, where that can help.

With `varying_shapes=True`, each run goes to that one. With tune(), `chooser` picks one of the two,
and the rewrite also moves work from the CPU to the GPU.

onnxruntime is imported by the time that any of this is called.
"""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Set
from typing import TYPE_CHECKING, Any

from ... import _process
from ..._models import protobuf
from .. import graph, native, runtime, tell
from ..method import Create
from ..providers import CUDA, Providers
from ..request import Request

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

    from .pair import Pair

STAYS_SLOW = "New input shapes stay slow"  # How the warning starts.

_MOVED_TO_GPU = {"ConvInteger", "MatMulInteger", "STFT"}  # By tune().
_FIRST_THAT_PLANS = (1, 20)  # Earlier releases take cuDNN's older interface anyway.
_FIRST_WITH_MANY_PLANS = (1, 32)  # It keeps those of the last eight shapes, and 1.26 just one's.
_MANY_PLANS = 8
_SEARCH = "cudnn_conv_algo_search"
_LONGEST_ERROR = 300  # Characters.


def can_help(request: Request) -> bool:
    """Whether the request asks for the rewrite, and could gain from it."""
    if not (request.varying_shapes or request.tune) or request.first != CUDA:
        return False
    if _captures_a_graph(request.providers[CUDA]):
        return False
    return could_gain(request.model) or _has_work_to_move(request)


def _captures_a_graph(cuda_options: Mapping[str, Any]) -> bool:
    """onnxruntime's own graph has one shape, and one model."""
    return str(cuda_options.get("enable_cuda_graph")).lower() in ("1", "true")


def could_gain(model: str | bytes) -> bool:
    """Whether this release plans the model's convolutions afresh, and its inputs can vary."""
    if runtime.release() < _FIRST_THAT_PLANS:
        return False
    if not graph.operators_in(model) & {"Conv", "ConvTranspose"}:
        return False
    with protobuf.contents(model) as data:
        return graph.is_ort_file(data) or protobuf.has_free_input(data)


def _has_work_to_move(request: Request) -> bool:
    if not request.tune or runtime.release() < _FIRST_THAT_PLANS:
        return False
    return bool(graph.operators_in(request.model) & _MOVED_TO_GPU)


def tune_would_move(sess: InferenceSession, on_cpu: Set[str]) -> bool:
    """Whether tune() would take some of these operators to the GPU, and has not yet tried to."""
    pair = pair_of(sess)
    if hasattr(sess, "_ortboot_not_rewritten") or (pair and pair.replaced.keys() & _MOVED_TO_GPU):
        return False
    return sess.get_providers()[0] == CUDA and bool(on_cpu & _MOVED_TO_GPU)


def has_warned_of(sess: InferenceSession, on_cpu: Set[str]) -> bool:
    """Whether tune() has said already why it could not take these operators to the GPU."""
    return hasattr(sess, "_ortboot_could_not_move") and on_cpu <= _MOVED_TO_GPU


def is_rewritten(sess: InferenceSession) -> bool:
    return hasattr(getattr(sess, "_sess", None), "rewritten")  # It is a Pair.


def pair_of(sess: InferenceSession) -> Pair | None:
    return sess._sess if is_rewritten(sess) else None


def why_not_rewritten(sess: InferenceSession) -> str:
    if sess.get_providers()[0] != CUDA:
        return "the session is not on CUDA"
    if _captures_a_graph(sess.get_provider_options().get(CUDA, {})):
        return "the provider's options set enable_cuda_graph"
    return getattr(sess, "_ortboot_not_rewritten", "a rewrite would gain nothing")


def note_why_not_rewritten(sess: InferenceSession, reason: str) -> None:
    sess._ortboot_not_rewritten = reason


def original(sess: InferenceSession) -> InferenceSession:
    """The same session, less the rewritten model if it has one."""
    if not is_rewritten(sess):
        return sess
    plain = copy.copy(sess)
    plain._sess = sess._sess.original
    return plain


def without_exhaustive_search(providers: Providers) -> Providers:
    """That search, onnxruntime's default, would time each algorithm at each new shape."""
    if CUDA not in providers or providers[CUDA].get(_SEARCH, "EXHAUSTIVE") != "EXHAUSTIVE":
        return providers
    return {**providers, CUDA: {**providers[CUDA], _SEARCH: "HEURISTIC"}}


def session(
    request: Request,
    options: SessionOptions,
    providers: Providers,
    create_original: Create,
    create_rewritten: Create,
) -> InferenceSession:
    """The usual session, with the rewritten model too; or without it, and a warning of why."""
    with _process.lock:  # Not at the top: they are slow to import, and few sessions need them.
        from . import pair, rewritten
        from .chooser import Chooser
        from .rewritten import CannotRewrite

    providers = without_exhaustive_search(providers)
    # Before the session is built: to copy options opens a profile, which may get the same name.
    own = None
    if not _is_ort_file(request.model):
        own = rewritten.own_options(options)

    sess = create_original(request, options, providers)
    # Under `run`, a subclass's own methods may not work yet.
    active = native.session_class().get_providers(sess)
    # The options may have fixed the free dimensions.
    for_new_shapes = could_gain(request.model) and graph.has_free_input(sess)
    if active[0] != CUDA or not (for_new_shapes or _has_work_to_move(request)):
        return sess

    try:
        if own is None:
            raise CannotRewrite("an .ort file cannot be rewritten. Use the .onnx file instead.")
        if not providers:  # A rescue has put its provider into the options.
            raise CannotRewrite("the CPU wheel over the GPU wheel crashes on the rewritten model.")
        if not pair.can_stand_for(sess._sess):
            raise CannotRewrite("the rewrite needs onnxruntime 1.21 or later.")
        # onnxruntime has warned already of any provider that it lacks.
        providers = {name: values for name, values in providers.items() if name in active}
        made = rewritten.session(
            request, options, own, providers, create_rewritten, for_new_shapes=for_new_shapes
        )
        if made:
            chooser = None
            if not request.varying_shapes and not rewritten.is_original_inexact(made):
                chooser = Chooser(_plans_kept())
            arena = f"gpu:{request.device_id}"
            sess._sess = pair.Pair(
                sess._sess, made.sess._sess, arena, chooser, made.replaced, made.nodes
            )
        return sess
    except CannotRewrite as error:
        reason = str(error)
    except Exception as error:  # onnx's and onnxruntime's errors have no common base.
        words = " ".join(str(error).split())[-_LONGEST_ERROR:]
        reason = f"the rewrite failed. {type(error).__name__}: {words}"

    name = "the model"
    if isinstance(request.model, str):
        name = repr(os.path.basename(request.model))
    lead = STAYS_SLOW if for_new_shapes else "Work stays on the CPU"
    tell.warn(f"{lead} for {name}: {reason}", ())
    note_why_not_rewritten(sess, reason)
    if request.tune:
        sess._ortboot_could_not_move = True
    return sess


def _is_ort_file(model: str | bytes) -> bool:
    with protobuf.contents(model) as data:
        return graph.is_ort_file(data)


def _plans_kept() -> int:
    return _MANY_PLANS if runtime.release() >= _FIRST_WITH_MANY_PLANS else 1
