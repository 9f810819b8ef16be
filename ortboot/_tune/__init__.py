"""tune(): a session that takes the fastest way that is right, at each shape.

For a shape that has no example, that is the work of `_session/varying`. For one that has, `tuner`
tries a graph, on a `fixed` session. `obstacles`, `nodes` and `checks` can refuse it. `replay` runs
one, and `tuned` and `graphs` choose each run's path.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

from .. import _process, _session
from .._session.method import Method
from .._session.providers import CUDA
from .tuning import Tuning

if TYPE_CHECKING:
    from onnxruntime import SessionOptions

    from .tuned import TunedSession

__all__ = ["Tuning", "tune"]


def tune(
    path_or_bytes: str | bytes | os.PathLike[str],
    examples: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    *,
    options: Callable[[], SessionOptions] | None = None,
    providers: Sequence[str | tuple[str, dict[Any, Any]]]
    | Mapping[str, dict[Any, Any]]
    | Literal["auto"]
    | None = None,
    provider_options: Sequence[dict[Any, Any]] | None = None,
    device_id: int | None = None,
    allow_cpu: bool = False,
    max_graphs: int = 4,
    varying_shapes: bool | None = None,
) -> TunedSession:
    """Make a verified GPU session that is fast at any shape.

    A new shape goes to a rewritten model, which needs no planning and has quantised products and
    STFTs on the GPU. One that keeps coming moves to the original, if that is faster. This needs
    the onnx package.

    For each example's shapes it also captures a CUDA graph, and keeps that if it is faster and
    agrees with the original. With examples, call this before other threads start to use the GPU.

    Args:
        path_or_bytes: The model's path, or its bytes.
        examples: Inputs as for `run()`, one dict for each shape that matters; or a single dict.
        options: A function that returns new `SessionOptions` each time, as those cannot be copied.
        providers: As for `session()`. On any other than CUDA, nothing is tuned.
        provider_options: As for `session()`.
        device_id: Which GPU, counting the visible ones from 0.
        allow_cpu: If the GPU cannot be used, give one `OrtbootWarning` and run on the CPU.
        max_graphs: The most graphs for one shape. Each serves one thread at a time, and has its own
            copy of the weights. A program that runs on one thread needs only 1.
        varying_shapes: True sends all runs that no graph serves to the rewritten model, and False
            to the original. By default, the last digits may differ from one call to the next.

    Returns:
        A `TunedSession`, which is an `InferenceSession`. Its `tuning` says what was chosen.

    Raises:
        GpuUnavailableError: As `session()` does. A wrong example raises what `run()` would.

    Example:
        >>> sess = ortboot.tune("model.onnx")
        >>> outputs = sess.run(None, {"input": array})
    """
    feeds = _checked_examples(examples)
    if not isinstance(max_graphs, Integral) or max_graphs < 1:
        raise ValueError(f"max_graphs must be a whole number from 1 up, not {max_graphs!r}")

    request = _session.request_for(
        path_or_bytes, _first_options(options), providers, provider_options, device_id, allow_cpu
    )
    may_rewrite = varying_shapes is None or bool(varying_shapes)
    always_rewrites = may_rewrite and bool(varying_shapes or _process.state.varying_shapes)
    request = request._replace(tune=may_rewrite, varying_shapes=always_rewrites)
    plain = _session.for_caller(request, Method(may_rescue=True))

    # Not imported sooner: they import onnxruntime, and the line above says why if that fails.
    from .._session import varying
    from . import fixed, tuner

    if not may_rewrite:
        varying.note_why_not_rewritten(plain, "varying_shapes is False")
    on_cuda = request.led_by(CUDA)
    recipe = fixed.Recipe(request.model, options, on_cuda.device_id, on_cuda.providers[CUDA])
    return tuner.Tuner(plain, recipe).tune(feeds, max_graphs)


def _checked_examples(examples: object) -> list[dict[str, Any]]:
    if examples is None:
        return []
    if isinstance(examples, Mapping):
        return [dict(examples)]
    if not isinstance(examples, Sequence) or not all(isinstance(e, Mapping) for e in examples):
        raise TypeError("examples must be a dict of inputs by name, or a list of such dicts")
    return [dict(example) for example in examples]


def _first_options(options: Callable[[], SessionOptions] | None) -> SessionOptions | None:
    """The plain session's options, from a function that is seen to make new ones each time."""
    if options is None:
        return None
    if not callable(options):
        raise TypeError("options must be a function that returns new SessionOptions")
    first = options()
    if options() is first:
        raise ValueError("options must return new SessionOptions each time that it is called")
    if not hasattr(first, "add_session_config_entry"):
        raise TypeError(f"options must return SessionOptions, not {type(first).__name__}")
    return first
