"""The session factory.

1. `request` checks what the user asks for, and `early` locates the libraries and starts CUDA.
2. `choice` says which providers to try: the caller's, or those of `auto`.
3. `factory` builds a session on one of them and verifies it, with a backend from `providers`.

This module is imported before CUDA is set going, so it imports little.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from .. import _models, _process, _tally
from . import early, listed, native
from .method import STRICT, Method
from .providers import TENSORRT
from .request import Fallback, Request, checked_model, normalise

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

AUTO_SPELLINGS = ("auto", ["auto"], ("auto",))


def session(
    path_or_bytes: str | bytes | os.PathLike[str],
    sess_options: SessionOptions | None = None,
    providers: Sequence[str | tuple[str, dict[Any, Any]]]
    | Mapping[str, dict[Any, Any]]
    | Literal["auto"]
    | None = None,
    provider_options: Sequence[dict[Any, Any]] | None = None,
    *,
    device_id: int | None = None,
    allow_cpu: bool = False,
    varying_shapes: bool = False,
    **kwargs: Any,
) -> InferenceSession:
    """Make an `onnxruntime.InferenceSession` that is verified to be on the GPU.

    Args:
        path_or_bytes: The model's path, or its bytes.
        sess_options: As for `InferenceSession`.
        providers: Names or (name, options) pairs, as for `InferenceSession`; or a dict from names
            to options. The first is verified. The default is CUDA. With "auto" it is the best
            provider that works here and gives the CPU's results for this model, and else the CPU.
        provider_options: As for `InferenceSession`.
        device_id: Which GPU, counting the visible ones from 0.
        allow_cpu: If the first provider cannot be used, give one `OrtbootWarning`, and try the rest
            of `providers`, and then the CPU.
        varying_shapes: For inputs whose sizes change from run to run. On CUDA, the convolutions are
            rewritten in memory so that a new shape is cheap. This needs the onnx package.
        **kwargs: Passed on to `InferenceSession`.

    Returns:
        A plain `InferenceSession`, with run-time fallback to the CPU switched off.

    Raises:
        GpuUnavailableError: The GPU cannot be used. It gives the cause and a fix.
        OSError: The model's file cannot be read. A broken model raises onnxruntime's own error.
        ValueError: A provider, or an option of one, is mistyped.

    Example:
        >>> sess = ortboot.session("model.onnx")
        >>> outputs = sess.run(None, {"input": array})
    """
    request = request_for(
        path_or_bytes, sess_options, providers, provider_options, device_id, allow_cpu
    )
    request = request._replace(
        kwargs=kwargs,
        varying_shapes=varying_shapes or _process.state.varying_shapes,
        tune=_process.state.tunes,
    )
    return for_caller(request, Method(may_rescue=True))


def request_for(
    path_or_bytes: str | bytes | os.PathLike[str],
    sess_options: SessionOptions | None,
    providers: Any,
    provider_options: Sequence[dict[Any, Any]] | None,
    device_id: int | None,
    allow_cpu: bool,
) -> Request:
    """From the arguments that session() and tune() share."""
    model = checked_model(path_or_bytes)
    fallback = Fallback.LISTED if allow_cpu else Fallback.NONE
    if providers in AUTO_SPELLINGS:
        if provider_options:
            raise ValueError(
                'providers="auto" takes no provider_options: name the providers instead'
            )
        providers = None
        fallback = Fallback.AUTO

    meant = None if provider_options else listed.gpus_meant(providers)
    request = Request(
        model,
        sess_options,
        normalise(meant or providers, provider_options, device_id),
        device=None if device_id is None else int(device_id),
        fallback=fallback,
        is_preset=not providers and holds_a_provider(sess_options),
    )
    if meant:
        request = listed.without_absent_tensorrt(request)
        if request.first == TENSORRT and not allow_cpu:
            request = request._replace(fallback=Fallback.GPUS)
    return request


def holds_a_provider(options: Any) -> bool:
    """From 1.23 on, a provider can be put into SessionOptions."""
    return hasattr(options, "has_providers") and bool(options.has_providers())


def for_caller(request: Request, method: Method) -> InferenceSession:
    """As make(), for a session that the user's program gets. It is counted, and weighed."""
    _tally.note_session()
    sess = make(request, method)

    with _process.lock:
        from . import factory, work  # Not at the top, for the reason that make() gives.

    if factory.is_on_gpu(sess):
        _tally.note(_tally.ON_GPU)
        work.warn_if_on_cpu(sess, request.model, factory.left_on_cpu(sess))
    return sess


def make(request: Request, method: Method = STRICT) -> InferenceSession:
    """A verified session for a request, with the fallbacks that it allows."""
    with early.cuda_starting(request, method) as setup:
        # Not imported sooner, so that CUDA gets going before big libraries take the loader's lock.
        with _process.lock:
            from . import choice

        if not _process.state.requires_gpu:
            return choice.make(request, method, setup)
        with _process.lock:
            from . import required  # Most programs need none of it.

        return required.make(request, method, setup)


def best_providers(
    model: str | bytes | os.PathLike[str] | None = None, *, device_id: int | None = None
) -> dict[str, dict[str, Any]]:
    """The providers that work here, for code that makes its own `InferenceSession`.

    They are those of `providers="auto"` that pass with a tiny model which needs cuDNN, and their
    libraries are loaded. One that cannot be asked for by name is left out, such as the CUDA
    provider of an overwritten GPU wheel. It warns as "auto" does. It starts CUDA, so call it after
    any fork.

    Args:
        model: The path or the bytes of the model that they are for. It is read, and not loaded.
            Without it, the providers that narrow integers are left out, such as OpenVINO.
        device_id: Which GPU, counting the visible ones from 0.

    Returns:
        A new dict from each provider's name to its options. The best is first, and the CPU last.

    Raises:
        GpuUnavailableError: onnxruntime is missing, or cannot be imported. Or only the CPU works,
            and the GPU is required.
        OSError: The model's file cannot be read.
        ValueError: `device_id` is not a whole number.

    Example:
        >>> best = ortboot.best_providers("model.onnx")
        >>> sess = onnxruntime.InferenceSession("model.onnx", providers=list(best.items()))
    """
    checked = None if model is None else checked_model(model)
    request = Request(
        _models.CONV,
        None,
        normalise(None, None, device_id),
        device=None if device_id is None else int(device_id),
        fallback=Fallback.AUTO,
    )
    method = Method(by_name=True, needs_a_node=False)
    with early.cuda_starting(request, method) as setup:
        with _process.lock:
            from . import auto  # Not at the top, for the reason that make() gives.

        return auto.best_providers(request, method, setup, checked)


def verify(sess: InferenceSession) -> None:
    """Check that a session that someone else made is on the GPU.

    Args:
        sess: An `InferenceSession`. Where its nodes are is checked too, if it recorded that.

    Raises:
        GpuUnavailableError: It is not on the GPU, or its first run would lack a library.

    Example:
        >>> ortboot.verify(pipeline.session)
    """
    if not hasattr(sess, "get_providers"):
        raise TypeError(f"verify() takes an InferenceSession, not {type(sess).__name__}")
    with _process.lock:
        from . import factory, work  # Not at the top, for the reason that make() gives.

    nodes = factory.check_existing(sess)
    work.warn_if_on_cpu(sess, native.model_of(sess), nodes)
