"""Whether the operators that do a model's arithmetic are on the GPU, and not just some node."""

from __future__ import annotations

import collections
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from .._diagnosis.problems import WorkOnCpu
from .._models import protobuf
from .._report import Finding
from .._wording import explain
from . import graph, tell, varying
from .providers import CPU, CUDA, NVIDIA

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

    from .._models.reader import Model, Node

# CUDA has no kernel for these, in any release that records no placement.
_QUANTISED_ON_CPU = {
    "ConvInteger",
    "DynamicQuantizeLSTM",
    "DynamicQuantizeMatMul",
    "MatMulIntegerToFloat",
    "QGemm",
    "QLinearConv",
    "QLinearMatMul",
}
_TRANSFORMS_ON_CPU = {"DFT", "STFT"}

_QUANTISED = {*_QUANTISED_ON_CPU, "MatMulBnb4", "MatMulInteger", "MatMulNBits", "QAttention"}
_PRODUCTS = {"Einsum", "FusedGemm", "FusedMatMul", "Gemm", "MatMul"}
_ATTENTION = {"Attention", "GroupQueryAttention", "MultiHeadAttention"}
_CONVOLUTIONS = {"Conv", "ConvTranspose", "DeformConv", "FusedConv"}
_RECURRENT = {"GRU", "LSTM", "RNN"}
_HEAVY = _QUANTISED | _PRODUCTS | _ATTENTION | _CONVOLUTIONS | _RECURRENT | _TRANSFORMS_ON_CPU
_REFUSED_IN_SOME_FORMS = {"ConvTranspose", *_RECURRENT}  # By the CUDA provider.

_PEEPHOLES = 7  # Their position among an LSTM's inputs.


def warn_if_on_cpu(
    sess: InferenceSession, model: str | bytes, placed: list[graph.Node] | None
) -> None:
    """`placed` has at least the nodes that are on the CPU, if the session has recorded them."""
    problem = _left_on_cpu(sess, model, placed)
    if problem and not varying.has_warned_of(sess, problem.operators.keys()):
        tell.warn("", explain([problem]))


def findings(sess: InferenceSession, model: str | bytes) -> list[Finding]:
    """One, if a session that is on a GPU leaves much of its arithmetic to the CPU."""
    if problem := _left_on_cpu(sess, model, graph.placement(sess)):
        return explain([problem])
    return []


def _left_on_cpu(
    sess: InferenceSession, model: str | bytes, placed: list[graph.Node] | None
) -> WorkOnCpu | None:
    provider = sess.get_providers()[0]
    if placed is not None:
        operators = _recorded_on_cpu(placed, model) + _unrecorded_on_cpu(sess, model)
    elif provider in NVIDIA:
        operators = _known_to_lack_kernels(model)
    else:
        return None

    if pair := varying.pair_of(sess):
        operators -= pair.replaced
    if not operators:
        return None
    return WorkOnCpu(
        model=os.path.basename(model) if isinstance(model, str) else None,
        operators=dict(operators.most_common()),
        is_quantised=bool(operators.keys() & _QUANTISED),
        has_transform=bool(operators.keys() & _TRANSFORMS_ON_CPU),
        has_recurrent=bool(operators.keys() & _RECURRENT),
        tune_would_help=varying.tune_would_move(sess, operators.keys()),
    )


def _recorded_on_cpu(placed: list[graph.Node], model: str | bytes) -> collections.Counter[str]:
    operators = collections.Counter(
        node.operator for node in placed if node.provider == CPU and node.operator in _HEAVY
    )
    if operators.keys() & _PRODUCTS:
        operators -= collections.Counter(node.operator for node in _on_shapes(graph.read(model)))
    return operators


def _unrecorded_on_cpu(sess: InferenceSession, model: str | bytes) -> collections.Counter[str]:
    """The CPU has no kernel for these in float16. onnxruntime casts them once it has its record."""
    if sess.get_providers()[0] != CUDA:
        return collections.Counter()
    refusable = _refusable_in_float16(model)
    if not refusable:
        return collections.Counter()
    recorded = [node.operator for node in graph.placement(sess) or ()]
    return collections.Counter(refusable) - collections.Counter(recorded)


def _refusable_in_float16(model: str | bytes) -> list[str]:
    """The operator of each such node of the main graph. The quickest checks come first."""
    try:
        if not graph.first_operators(model) & _REFUSED_IN_SOME_FORMS:
            return []
        with protobuf.contents(model) as data:
            if not protobuf.has_weight_in_float16(data):
                return []
            operators = protobuf.operators_of_main_graph(data)
    except protobuf.ERRORS:
        return []
    return [operator for operator in operators if operator in _REFUSED_IN_SOME_FORMS]


def _on_shapes(model: Model | None) -> Iterator[Node]:
    """The nodes that compute on shapes and constants alone, which onnxruntime keeps on the CPU."""
    if model is None:
        return
    constants = set(model.graph.constants)
    shapes: set[str] = set()
    for node in model.nodes:
        if node.reads <= constants:
            constants.update(node.outputs)
        elif node.operator in ("Shape", "Size") or node.reads - constants <= shapes:
            shapes.update(node.outputs)
            yield node


def _known_to_lack_kernels(model: str | bytes) -> collections.Counter[str]:
    present = graph.operators_in(model)
    always = _QUANTISED_ON_CPU | _TRANSFORMS_ON_CPU
    if "DynamicQuantizeLinear" in present:  # It gives uint8, and CUDA's kernel takes only int8.
        always = always | {"MatMulInteger"}
    if not present & (always | _RECURRENT):
        return collections.Counter()

    read = graph.read(model)
    if read is None:  # Of an .ort file, only the operators are known.
        return collections.Counter(dict.fromkeys(sorted(present & always), 1))
    return collections.Counter(
        node.operator for node in read.nodes if node.operator in always or _is_beyond_cudnn(node)
    )


def _is_beyond_cudnn(node: Node) -> bool:
    """Whether it is a recurrent layer in a form that the CUDA provider leaves to the CPU."""
    if node.operator not in _RECURRENT:
        return False
    attributes = node.attributes
    if attributes.keys() & {"activation_alpha", "activation_beta", "clip"}:
        return True
    if node.operator == "GRU":
        return not attributes.get("linear_before_reset")
    return bool(attributes.get("input_forget")) or any(node.inputs[_PEEPHOLES:])
