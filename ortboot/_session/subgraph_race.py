"""Keeps the CPU's part of an If, a Loop or a Scan from reading a value too early.

onnxruntime fetches a value from outside the subgraph for a node on the CPU with a plain cudaMemcpy.
That waits for CUDA's default stream, but not for the session's own, which may still be computing
the value. The node then silently gets what was in that memory before. So such a model's session is
put on the default stream. Others are not, since the runs of all threads would share it.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from .. import _models
from . import graph
from .method import Create
from .providers import CPU, CUDA, Providers
from .request import Request

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

    from .._models.reader import Graph, Model, Node

_CONTROL_FLOW = {"If", "Loop", "Scan"}
# onnxruntime may drop or fuse these before it places the nodes.
_OFTEN_GONE = re.compile(
    "Add|BatchNormalization|Cast|CastLike|Clip|Concat|Div|Dropout|Erf|Expand|Gather|Gemm|Identity|"
    "MatMul|Mul|Not|Pad|Pow|ReduceMean|Relu|Reshape|Shape|Slice|Sqrt|Squeeze|Sub|Sum|Transpose|"
    "Unsqueeze|Where"
)
_STREAM = "user_compute_stream"
_DEFAULT_STREAM = "1"  # cudaStreamLegacy. To onnxruntime, 0 means that none is given.


def create_without(
    create: Create, request: Request, options: SessionOptions, providers: Providers
) -> InferenceSession:
    """What `create` gives. Only a session tells where its nodes are, so it may take two."""
    sess = create(request, options, providers)
    if request.first != CUDA or CUDA not in providers:
        return sess
    if str(providers[CUDA].get(_STREAM, 0)) != "0":  # The caller's own stream stays.
        return sess
    if not _is_in(request.model, graph.placement(sess) or []):
        return sess

    del sess  # Or the GPU would hold the weights twice.
    cuda_options = {**providers[CUDA], _STREAM: _DEFAULT_STREAM}
    return create(request, options, {**providers, CUDA: cuda_options})


def _is_in(source: str | bytes, placed: Sequence[graph.Node]) -> bool:
    """Whether a model may have the race, with its nodes placed like this."""
    if not any(map(_is_control_flow_on_gpu, placed)):
        return False
    model = graph.read(source)
    if model is None:
        return False

    places = _Places(model, placed)
    bodies = [function.body for function in model.functions.values()]
    return any(_is_in_subgraphs(one, set(), places) for one in (model.graph, *bodies))


def _is_control_flow_on_gpu(node: graph.Node) -> bool:
    if node.name.startswith(_models.GUARDS_IF):  # It has no node for the CPU.
        return False
    return node.provider == CUDA and node.operator in _CONTROL_FLOW


class _Places:
    """Where the model's nodes are. Names need not be unique, and onnxruntime renames some."""

    def __init__(self, model: Model, placed: Sequence[graph.Node]) -> None:
        in_model = _labels(model.nodes)
        self._on_cpu = _labels(node for node in placed if node.provider == CPU)
        self._on_gpu = _labels(node for node in placed if node.provider != CPU)
        self._missing = in_model - self._on_cpu - self._on_gpu
        self._has_renamed_on_cpu = bool(self._on_cpu - in_model)

    def is_on_cpu(self, node: Node) -> bool:
        label = _label(node)
        return label not in self._on_gpu and label not in self._missing

    def may_be_gone(self, node: Node) -> bool:
        """Dropped, fused or inlined. Or else it is in float16, and goes to the CPU unrecorded."""
        return _label(node) in self._missing

    def may_be_on_cpu(self, node: Node) -> bool:
        if _label(node) in self._on_cpu:
            return True
        if not self.may_be_gone(node):
            return False
        return self._has_renamed_on_cpu or not _OFTEN_GONE.fullmatch(node.operator)


def _label(node: Node | graph.Node) -> tuple[str, str]:
    return node.operator, node.name


def _labels(nodes: Iterable[Node | graph.Node]) -> collections.Counter[tuple[str, str]]:
    return collections.Counter(map(_label, nodes))


def _is_in_subgraphs(outer: Graph, inherited: set[str], places: _Places) -> bool:
    """For a graph's subgraphs, at any depth. `inherited` has the constants from around it."""
    constants = _constants(outer, inherited, places)
    # A host's value from further out does not count, since this graph may have it on the GPU.
    on_host = {name for node in outer.nodes if _is_for_host(node, places) for name in node.outputs}

    for node in outer.nodes:
        for subgraph in node.subgraphs:
            inputs = list(subgraph.inputs)
            if node.operator == "Loop":
                del inputs[:2]  # The turn's number and the condition are on the host.
            in_flight = (node.reads - constants - on_host).union(inputs)
            if not places.is_on_cpu(node) and _goes_to_cpu(in_flight, subgraph, places):
                return True
            if _is_in_subgraphs(subgraph, constants, places):
                return True
    return False


def _constants(outer: Graph, inherited: set[str], places: _Places) -> set[str]:
    constants = inherited.difference(outer.inputs).union(outer.constants)
    for node in outer.nodes:
        if places.may_be_gone(node) and node.reads <= constants:
            constants.update(node.outputs)
    return constants


def _is_for_host(node: Node, places: _Places) -> bool:
    return node.operator in ("Shape", "Size") or places.is_on_cpu(node)


def _goes_to_cpu(values: set[str], subgraph: Graph, places: _Places) -> bool:
    """Whether the subgraph wants one of these values on the CPU."""
    readers = collections.defaultdict(list)
    for node in subgraph.nodes:
        for name in node.reads:
            readers[name].append(node)
    if values.intersection(subgraph.outputs) - readers.keys():  # It is only handed on.
        return True

    names = list(values)
    for name in names:  # It grows: the readers of a node that is gone may get its inputs.
        for node in readers.pop(name, []):
            if places.may_be_on_cpu(node):
                return True
            # onnxruntime can drop a Cast even after it has recorded it.
            if places.may_be_gone(node) or node.operator == "Cast":
                names += node.outputs
    return False
