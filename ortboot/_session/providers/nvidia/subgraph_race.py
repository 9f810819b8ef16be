"""Keeps a node on the CPU, inside an If, a Loop or a Scan, from reading a value too early.

onnxruntime fetches a value from outside the subgraph for such a node with a plain cudaMemcpy. That
waits for CUDA's default stream, but not for the session's own, which may still be computing the
value. The node then silently gets what was in that memory before. So such a model's session is put
on the default stream. Others are not, since the runs of all threads would share it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from .... import _models
from ... import graph
from ...method import Create
from ...request import Request
from .. import CPU, CUDA, Providers

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

    from ...._models.reader import Graph, Model, Node

_CONTROL_FLOW = {"If", "Loop", "Scan"}
# onnxruntime may drop or fuse these before it places the nodes.
_OFTEN_GONE = re.compile(
    "Add|BatchNormalization|Cast|Clip|Concat|Div|Dropout|Erf|Expand|Gather|Gemm|Identity|MatMul|Mul|"
    "Not|Pad|Pow|ReduceMean|Relu|Reshape|Shape|Slice|Sqrt|Squeeze|Sub|Sum|Transpose|Unsqueeze|Where"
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
    if not is_in(request.model, graph.placement(sess) or []):
        return sess

    del sess  # Or the GPU would hold the weights twice.
    cuda_options = {**providers[CUDA], _STREAM: _DEFAULT_STREAM}
    return create(request, options, {**providers, CUDA: cuda_options})


def is_in(source: str | bytes, placed: Sequence[graph.Node]) -> bool:
    """Whether a model has the race, with its nodes placed like this. In doubt, it has."""
    if not any(node.provider == CUDA and _has_subgraphs(node) for node in placed):
        return False
    model = graph.read(source)
    if model is None:
        return False

    places = _Places(model, placed)
    ready = _ready_values(model, places)
    for node in model.nodes:
        if not _has_subgraphs(node) or places.is_on_cpu(node):
            continue
        for subgraph in node.subgraphs:
            if _is_read_on_cpu(node.reads.union(subgraph.inputs) - ready, subgraph, places):
                return True
    return False


def _has_subgraphs(node: Node | graph.Node) -> bool:
    """The rewrite's own If has no node for the CPU, and is not worth reading a model for."""
    return node.operator in _CONTROL_FLOW and not node.name.startswith(_models.GUARDS_IF)


class _Places:
    """Where the model's nodes are. Names need not be unique, and onnxruntime renames some."""

    def __init__(self, model: Model, placed: Sequence[graph.Node]) -> None:
        self._on_cpu = _labels(node for node in placed if node.provider == CPU)
        self._on_gpu = _labels(node for node in placed if node.provider != CPU)
        self._has_renamed_on_cpu = not self._on_cpu <= _labels(model.nodes)

    def is_on_cpu(self, node: Node) -> bool:
        return _label(node) in self._on_cpu and _label(node) not in self._on_gpu

    def may_be_on_cpu(self, node: Node) -> bool:
        if not self.is_gone(node):
            return _label(node) in self._on_cpu
        return self._has_renamed_on_cpu or not _OFTEN_GONE.fullmatch(node.operator)

    def is_gone(self, node: Node) -> bool:
        """It was dropped, fused or inlined. Or it is in float16, and goes to the CPU unrecorded."""
        return _label(node) not in self._on_cpu and _label(node) not in self._on_gpu


def _label(node: Node | graph.Node) -> tuple[str, str]:
    return node.operator, node.name


def _labels(nodes: Iterable[Node | graph.Node]) -> set[tuple[str, str]]:
    return set(map(_label, nodes))


def _ready_values(model: Model, places: _Places) -> set[str]:
    """The values that no stream is at work on: constants, and those in the host's memory."""
    constants = set(model.graph.constants)
    on_host: set[str] = set()
    for node in model.nodes:
        for subgraph in node.subgraphs:
            constants.update(subgraph.constants)
            if node.operator == "Loop":
                on_host.update(list(subgraph.inputs)[:2])  # The turn's number, and the condition.

        if places.is_gone(node) and node.reads <= constants:
            constants.update(node.outputs)
        elif node.operator in ("Shape", "Size") or places.is_on_cpu(node):
            on_host.update(node.outputs)
    return constants | on_host


def _is_read_on_cpu(values: set[str], subgraph: Graph, places: _Places) -> bool:
    for node in subgraph.nodes:
        if node.reads.isdisjoint(values):
            continue
        if places.may_be_on_cpu(node):
            return True
        if places.is_gone(node):  # Its readers may get its inputs in place of its outputs.
            values = values.union(node.outputs)
    return False
