"""The session behind one graph: its dimensions are fixed, and it runs on our stream."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import onnxruntime

from .._session import graph, make, native
from .._session.providers import CUDA
from .._session.request import Request, normalise
from . import obstacles
from .tuned import Feed

_SHARED_MEMORY = "session.use_env_allocators"


class Recipe(NamedTuple):
    """What the caller gave to make sessions from."""

    model: str | bytes
    options: Callable[[], onnxruntime.SessionOptions] | None
    device_id: int
    cuda_options: Mapping[str, Any] = {}


def session(
    recipe: Recipe, plain: onnxruntime.InferenceSession, feed: Feed, stream: int
) -> onnxruntime.InferenceSession:
    """A session for this feed's shapes alone. Raises NoGraph if its operators rule a graph out."""
    options = _options(recipe)
    if graph.placement(plain) is None:  # Then only onnxruntime can tell of a node on the CPU.
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    for name, size in dimensions(plain.get_inputs(), feed).items():
        options.add_free_dimension_override_by_name(name, size)

    cuda_options = {**recipe.cuda_options, "user_compute_stream": str(stream)}
    cuda_options.pop("has_user_compute_stream", None)
    providers = normalise([CUDA], [cuda_options], recipe.device_id)
    try:
        sess = make(Request(recipe.model, options, providers))
    except Exception as error:
        if "fallback to CPU EP has been explicitly disabled" in str(error):
            raise obstacles.NoGraph("the model has nodes on the CPU") from None
        raise
    obstacles.check_operators(sess, recipe.model)
    return sess


def _options(recipe: Recipe) -> onnxruntime.SessionOptions:
    """The caller's options, less what only the plain session should do."""
    make_options = recipe.options or onnxruntime.SessionOptions
    options = make_options()
    options.log_severity_level = native.ONLY_FATAL
    options.enable_profiling = False
    options.optimized_model_filepath = ""
    if not options.intra_op_num_threads:
        options.intra_op_num_threads = 1  # No node is on the CPU.
    if graph.entry(options, _SHARED_MEMORY):
        options.add_session_config_entry(_SHARED_MEMORY, "0")  # Others would write where it reads.
    return options


def dimensions(arguments: Sequence[Any], feed: Feed) -> dict[str, int]:
    """The size of each named dimension, unless its name stands for several, as "?" often does."""
    sizes: dict[str, set[int]] = {}
    for argument in arguments:
        for name, size in zip(argument.shape, feed[argument.name].shape, strict=False):
            if isinstance(name, str):
                sizes.setdefault(name, set()).add(size)
    return {name: min(found) for name, found in sizes.items() if len(found) == 1}
