"""What a CUDA graph cannot serve. A replay repeats the launches of one run, whatever the values."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy
import onnxruntime

from .._diagnosis.problems import OutOfMemory
from .._errors import GpuUnavailableError
from .._gpu.driver import OUT_OF_MEMORY, CudaError
from .._models import protobuf, reader
from .._session import early, graph, native_errors
from .._session.providers import CPU, CUDA
from .._system.files import numbers
from .tuned import Feed

# These record without a fault, or fail with no word of why. The graph's nodes tell of the rest.
_OPERATORS = {
    "random operators": "Random.*|.*Dropout|Bernoulli|Multinomial|Sampling",
    "control flow": "If|Loop|Scan|SequenceMap|.*(Beam|Greedy)Search",
    "shapes that depend on data": "NonZero|Unique|Compress|NonMaxSuppression|RemovePadding",
    "nodes on the CPU": "Memcpy.*",
}


class NoGraph(Exception):
    """A shape gets no graph. The message is the reason."""


def check_plain_session(
    plain: onnxruntime.InferenceSession, cuda_options: Mapping[str, Any]
) -> None:
    """Raise NoGraph if no model could have a graph beside this session."""
    provider = plain.get_providers()[0]
    if provider != CUDA:
        raise NoGraph(f"the session is on {'the CPU' if provider == CPU else provider}")
    # onnxruntime then has a graph of its own, or gives a run's memory back to the caller.
    for option in ("enable_cuda_graph", "gpu_external_alloc"):
        if str(cuda_options.get(option, 0)).lower() not in ("0", "false"):
            raise NoGraph(f"the provider's options set {option}")
    if any(setup.installation.damage for setup in early.verified_setups.values()):
        raise NoGraph("the session is a rescued one: the CPU wheel has overwritten the GPU wheel")
    release = onnxruntime.__version__
    if numbers(release) < (1, 17):  # It has no option user_compute_stream.
        raise NoGraph(f"a graph needs onnxruntime 1.17 or later, and this is {release}")


def check_example(inputs: Collection[str], feed: Feed, outputs: Sequence[Any]) -> None:
    """Raise NoGraph unless the run has just the model's inputs, and all is arrays of numbers."""
    for value in (*feed.values(), *outputs):
        if type(value) is not numpy.ndarray or value.dtype.kind not in "biuf":
            raise NoGraph("an input or output is no array of numbers")
    if set(feed) != set(inputs):
        raise NoGraph("the example does not give just the model's inputs")
    if not inputs:
        raise NoGraph("the model has no inputs")


def check_operators(sess: onnxruntime.InferenceSession, model: str | bytes) -> None:
    """For a session whose dimensions are fixed, so that the nodes that compute shapes are gone."""
    nodes = graph.placement(sess)
    if nodes is None:
        _check_names(graph.operators_in(model))
        return

    operators = {node.operator for node in nodes}
    on_cpu = {node.operator for node in nodes if node.provider == CPU}
    if on_cpu:
        _check_names(operators - {"MemcpyFromHost", "MemcpyToHost"})  # Those are only the effect.
        raise NoGraph(f"the model has nodes on the CPU ({', '.join(sorted(on_cpu)[:6])})")
    _check_names(operators)


def _check_names(operators: Collection[str]) -> None:
    for what, pattern in _OPERATORS.items():
        found = sorted(name for name in operators if re.fullmatch(pattern, name))
        if found:
            raise NoGraph(f"the model has {what} ({', '.join(found)})")


def unread_inputs(model: str | bytes) -> set[str]:
    """The inputs whose values no node reads: they are unused, or only give their shapes."""
    with contextlib.suppress(*protobuf.ERRORS), protobuf.contents(model) as data:
        if graph.is_ort_file(data):
            return set()
        main = reader.read(data).graph
        read = set(main.outputs)
        for node in main.nodes:
            if node.domain or node.operator not in ("Shape", "Size"):
                read |= node.reads
        return main.inputs.keys() - read
    return set()


def inputs_on_gpu(sess: onnxruntime.InferenceSession, unread: Collection[str]) -> set[str]:
    """The inputs that onnxruntime says it reads on the GPU. Before 1.23 it says that of none.

    Raises NoGraph for one that it reads on the CPU. That gives a launch its shape, or the like, so
    a graph would keep the example's value. It says the same of those that it does not read at all.
    """
    if not hasattr(sess, "get_input_memory_infos"):
        return set()
    names = set()
    for argument, memory in zip(sess.get_inputs(), sess.get_input_memory_infos(), strict=False):
        if memory.name == "Cuda":
            names.add(argument.name)
        elif argument.name not in unread:
            raise NoGraph(f"the input {argument.name!r} is read on the CPU")
    return names


def reason(error: Exception) -> str:
    """Why there is no graph, for any error from making, checking or timing one."""
    if isinstance(error, NoGraph):
        return str(error)
    if is_out_of_memory(error):
        return "the GPU is out of memory for one more graph"
    if isinstance(error, CudaError):
        return f"the capture failed: CUDA error {error}"
    return f"the capture failed: {str(error).strip()[-200:] or type(error).__name__}"


def is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, CudaError):
        return bool(error.args[0] == OUT_OF_MEMORY)
    if isinstance(error, GpuUnavailableError):
        return any(finding.code == "out-of-memory" for finding in error.findings)
    return isinstance(native_errors.problem(str(error)), OutOfMemory)
