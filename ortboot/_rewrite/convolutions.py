"""What each kind of convolution is replaced by."""

from __future__ import annotations

import onnx

from . import graphs, weights
from .builder import MICROSOFT, Builder
from .layers import Kind, Layer
from .weights import Weights

_FLOAT = onnx.TensorProto.FLOAT
_SAME = 0  # In Reshape's shape: keep this axis as it is.


def replacement(layer: Layer, builder: Builder) -> str:
    """Add the nodes that compute the layer's output, and return their result."""
    folded = weights.folded(layer, builder)
    if layer.kind is Kind.POINTWISE:
        return _pointwise(layer, folded, builder)
    if layer.kind is Kind.TILING:
        return _tiling(layer, folded, builder)
    return _general(layer, folded, builder)


def _general(layer: Layer, folded: Weights, builder: Builder) -> str:
    """CUDA's FusedConv takes only float32, and always ends in a Relu."""
    data = builder.cast(layer.conv.input[0], layer.element_type, _FLOAT)
    # With no bias, it would allocate one of zeros on the GPU at each new shape.
    bias = folded.bias or weights.zero_bias(layer, builder)

    if layer.relu:
        result = _fused_conv(layer, builder, [data, folded.weight, bias], layer.groups)
    else:
        result = _without_relu(layer, builder, data, folded.weight, bias)
    return builder.cast(result, _FLOAT, layer.element_type)


def _without_relu(layer: Layer, builder: Builder, data: str, weight: str, bias: str) -> str:
    """y = relu(y) - relu(-y). One of the two is zero, so nothing is rounded.

    A call to cuDNN is slow to start, so a single one computes both, as twice the channels.
    """
    weight = builder.node("Concat", weight, builder.node("Neg", weight), axis=0)
    bias = builder.node("Concat", bias, builder.node("Neg", bias), axis=0)

    groups = layer.groups
    if groups > 1:  # The negated channels make groups of their own, which need their own input.
        data = builder.node("Concat", data, data, axis=1)
        groups *= 2

    both = _fused_conv(layer, builder, [data, weight, bias], groups)
    positive, negative = builder.halves(both, axis=1)
    return builder.node("Sub", positive, negative)


def _fused_conv(layer: Layer, builder: Builder, inputs: list[str], groups: int) -> str:
    attributes = {name: value for name, value in graphs.attributes(layer.conv).items() if value}
    attributes["group"] = groups
    return builder.node("FusedConv", *inputs, domain=MICROSOFT, activation="Relu", **attributes)


def _pointwise(layer: Layer, folded: Weights, builder: Builder) -> str:
    """onnxruntime cancels the Transposes between two such layers."""
    rows = builder.reshape(folded.weight, layer.weight_shape[:2])
    matrix = builder.node("Transpose", rows, perm=[1, 0])
    product = _multiply(layer, builder, matrix)
    result = _with_bias(layer, builder, product, folded.bias)

    last = len(layer.weight_shape) - 1
    return builder.node("Transpose", result, perm=[0, last, *range(1, last)])


def _tiling(layer: Layer, folded: Weights, builder: Builder) -> str:
    """A product gives each position's tile as channels. Then the tiles are laid side by side."""
    rank = len(layer.kernel)
    matrix = builder.reshape(_channels_last(layer, builder, folded.weight), [_SAME, -1])
    product = _multiply(layer, builder, matrix)
    tiles = builder.reshape(product, [_SAME] * (1 + rank) + [*layer.kernel, layer.channels])
    tiles = _with_bias(layer, builder, tiles, folded.bias)

    # From [batch, *sizes, *kernel, out] to [batch, out, size, kernel, size, kernel, ...].
    order = [0, 1 + 2 * rank]
    for axis in range(1, 1 + rank):
        order += [axis, axis + rank]
    side_by_side = builder.node("Transpose", tiles, perm=order)

    input_shape = builder.node("Shape", layer.conv.input[0])
    factors = builder.integers([0, 0, *layer.kernel])  # The first two sizes come out as _SAME.
    return builder.node("Reshape", side_by_side, builder.node("Mul", input_shape, factors))


def _multiply(layer: Layer, builder: Builder, matrix: str) -> str:
    """The input, as [batch, *sizes, in], times a matrix of [in, out]."""
    data = _channels_last(layer, builder, layer.conv.input[0])
    return builder.node("MatMul", data, builder.cast(matrix, _FLOAT, layer.element_type))


def _channels_last(layer: Layer, builder: Builder, value: str) -> str:
    """Move axis 1 to the end."""
    return builder.node("Transpose", value, perm=[0, *range(2, len(layer.weight_shape)), 1])


def _with_bias(layer: Layer, builder: Builder, value: str, bias: str | None) -> str:
    """The value's channels are its last axis."""
    if bias is None:
        return value
    return builder.node("Add", value, builder.cast(bias, _FLOAT, layer.element_type))
