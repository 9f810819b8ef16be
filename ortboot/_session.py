"""`session()`: checks the call, sets CUDA starting, and hands over to the factory."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import _early, _hook, _providers

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions


def session(
    path_or_bytes: str | bytes | os.PathLike[str],
    sess_options: SessionOptions | None = None,
    providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
    provider_options: Sequence[dict[Any, Any]] | None = None,
    *,
    device_id: int | None = None,
    allow_cpu: bool = False,
    **kwargs: Any,
) -> InferenceSession:
    """Make an `onnxruntime.InferenceSession` that is verified to be on the GPU.

    Takes what `InferenceSession` takes. `providers` defaults to CUDA, and the first one named is
    verified. Run-time fallback to the CPU is off.

    Raises `GpuUnavailableError`, with the cause and a fix. With `allow_cpu=True` it gives one
    `OrtbootWarning` and a CPU session instead. A missing or broken model, or a mistyped provider
    option, is raised as what it is.
    """
    model = checked_model(path_or_bytes)
    request = _providers.normalise(providers, provider_options, device_id)
    with _early.cuda_starting(request):
        # Not imported sooner, so that CUDA gets going before big libraries take the loader's lock.
        with _hook.lock:
            from . import _factory

        return _factory.make(model, sess_options, request, kwargs, allow_cpu=allow_cpu)


def checked_model(path_or_bytes: str | bytes | os.PathLike[str]) -> str | bytes:
    if isinstance(path_or_bytes, bytes):
        return path_or_bytes
    if not isinstance(path_or_bytes, (str, os.PathLike)):
        raise TypeError(f"the model must be a path or bytes, not {type(path_or_bytes).__name__}")
    path = os.fsdecode(path_or_bytes)
    if os.path.isdir(path):
        raise IsADirectoryError(f"the model is a folder, not a file: {path!r}")
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(f"the model is not a regular file: {path!r}")
    open(path, "rb").close()  # For the usual FileNotFoundError or PermissionError.
    return path
