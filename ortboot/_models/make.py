"""Writes conv.onnx and matmul.onnx, with seeded random weights: python -m ortboot._models.make

It needs the `onnx` package. The opset and IR version are those that onnxruntime 1.12 can read.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy
import onnx
from onnx import helper, numpy_helper

from . import CONV, MATMUL

CHANNELS = (3, 32, 32, 48, 48, 64)
STRIDES = (2, 1, 2, 1, 2)
CLASSES = 10


def _weights(name: str, *shape: int) -> onnx.TensorProto:
    # RandomState, unlike default_rng, promises the same numbers in every NumPy.
    values = numpy.random.RandomState(sum(name.encode())).standard_normal(shape)
    return numpy_helper.from_array((values * math.sqrt(2 / math.prod(shape[1:]))).astype("f"), name)


def _model(
    nodes: Sequence[onnx.NodeProto], weights: Sequence[onnx.TensorProto], shape: Sequence[int | str]
) -> onnx.ModelProto:
    graph = helper.make_graph(
        nodes,
        "ortboot",
        [helper.make_tensor_value_info("input", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("output", onnx.TensorProto.FLOAT, ["batch", CLASSES])],
        weights,
    )
    return helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])


def conv() -> onnx.ModelProto:
    """Five 3x3 convolutions, a global pool and a dense layer."""
    nodes, weights, last = [], [_weights("dense", CLASSES, CHANNELS[-1])], "input"
    for i, ((before, after), stride) in enumerate(
        zip(itertools.pairwise(CHANNELS), STRIDES, strict=True)
    ):
        weights.append(_weights(f"w{i}", after, before, 3, 3))
        nodes.append(
            helper.make_node(
                "Conv", [last, f"w{i}"], [f"conv{i}"], pads=[1] * 4, strides=[stride] * 2
            )
        )
        nodes.append(helper.make_node("Relu", [f"conv{i}"], [last := f"relu{i}"]))
    nodes.append(helper.make_node("GlobalAveragePool", [last], ["pooled"]))
    nodes.append(helper.make_node("Flatten", ["pooled"], ["features"]))
    nodes.append(helper.make_node("Gemm", ["features", "dense"], ["output"], transB=1))
    return _model(nodes, weights, ["batch", 3, "height", "width"])


def matmul() -> onnx.ModelProto:
    """One dense layer, which needs no cuDNN."""
    node = helper.make_node("MatMul", ["input", "dense"], ["output"])
    return _model([node], [_weights("dense", 64, CLASSES)], ["batch", 64])


if __name__ == "__main__":
    onnx.save(conv(), CONV)
    onnx.save(matmul(), MATMUL)
