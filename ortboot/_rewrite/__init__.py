"""Rewrites a model so that it is faster on CUDA. This needs the onnx package.

From 1.20 on, onnxruntime has cuDNN plan each convolution afresh at each new shape. A MatMul needs
no plan, and FusedConv takes cuDNN's older interface, which needs none either: see `convolutions`.
What onnxruntime would leave on the CPU becomes a MatMul too: see `quantised` and `fourier`.

No weight is changed here. What a new node needs, such as a negated weight, is written as more
nodes, which onnxruntime computes once as it loads the model, if the weight is constant. So a weight
may be shared, computed, overridable or in another file.

The result gives the original's outputs, or else its run fails: see `guard`.
"""

from __future__ import annotations

import collections

import onnx

from . import convolutions, declared, fourier, functions, graphs, opsets, quantised, values, weights
from .builder import MICROSOFT, Builder
from .guard import Guard

_OLDEST_OPSET = 7  # Before that, Add and Mul broadcast by other rules.
_HEAVY = ("Conv", "ConvTranspose", "ConvInteger", "MatMulInteger", "STFT")


def rewrite(
    model: onnx.ModelProto, *, for_new_shapes: bool = True, off_the_cpu: bool = False
) -> collections.Counter[str]:
    """Rewrite the model in place. Returns how many nodes of each heavy operator were replaced.

    Args:
        model: It is of no use afterwards if nothing was replaced.
        for_new_shapes: Replace the convolutions that cuDNN would plan.
        off_the_cpu: Replace the quantised products and the STFTs.
    """
    replaced: collections.Counter[str] = collections.Counter()
    version = opsets.of(model)
    if version < _OLDEST_OPSET:
        return replaced
    functions.inline(model)
    builder = Builder(taken=graphs.names(model.graph), opset=version)
    declared.forget_unchecked_sizes(model.graph, builder)
    graphs.sort(model.graph)

    by_graph = values.by_graph(model)
    opsets.lower(model, by_graph)

    # Inner graphs come first, since it may move them to change the graph that holds them.
    for graph, known in reversed(by_graph):
        guard = Guard(builder, known)
        old_nodes = []
        if for_new_shapes:
            old_nodes += convolutions.replace(graph, known, builder, guard)
        if off_the_cpu:
            old_nodes += quantised.replace(graph, known, builder, guard)
            old_nodes += fourier.replace(graph, known, builder, guard)

        replaced.update(node.op_type for node in old_nodes if node.op_type in _HEAVY)
        if old_nodes:
            graphs.remove(graph, old_nodes)
            guard.close(graph)
        if replaced:
            weights.remove_unread_dequantisations(graph)

    if all(opset.domain != MICROSOFT for opset in model.opset_import):
        model.opset_import.append(onnx.helper.make_opsetid(MICROSOFT, 1))
    graphs.sort(model.graph)
    return replaced
