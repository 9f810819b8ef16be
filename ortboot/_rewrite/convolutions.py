"""What each kind of convolution is replaced by."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy
import onnx

from . import graphs, layers, products, weights
from .builder import MICROSOFT, Builder
from .guard import Guard
from .layers import Kind, Layer
from .values import Values
from .weights import Weights

_FLOAT = onnx.TensorProto.FLOAT


def replace(
    graph: onnx.GraphProto, known: Values, builder: Builder, guard: Guard
) -> list[onnx.NodeProto]:
    """Add the new nodes to the builder, and return those that they replace."""
    replaced = []
    for layer in layers.find(graph, known):
        folded = weights.folded(layer, builder)
        if layer.kind is Kind.POINTWISE:
            result = _pointwise(layer, folded, builder, guard)
        elif layer.kind is Kind.SHORT:
            result = _short(layer, folded, builder, guard)
        elif layer.kind is Kind.TRANSPOSED:
            result = _transposed(layer, folded, builder, guard)
        else:
            result = _general(layer, folded, builder)

        guard.watch_layer(layer, folded, result)
        # onnxruntime could infer this shape from the convolution, but cannot from a Reshape.
        graph.value_info.append(
            onnx.helper.make_tensor_value_info(result, layer.element_type, layer.output_shape)
        )
        builder.give_name(result, layer.output)
        replaced += layer.nodes
    return replaced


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


def _pointwise(layer: Layer, folded: Weights, builder: Builder, guard: Guard) -> str:
    geometry = _sliding_over(layer, layer.kernel)
    result = _convolve(layer, builder, guard, folded.weight, geometry, [layer.channels])
    return _with_bias(layer, builder, result, folded.bias)


def _short(layer: Layer, folded: Weights, builder: Builder, guard: Guard) -> str:
    """Its few Slices and the MatMul are launched sooner than one call to cuDNN."""
    geometry = products.geometry_of(layer.conv, layer.weight_shape)
    assert geometry
    weight = builder.node("Transpose", folded.weight, perm=[0, 2, 1])
    result = _convolve(layer, builder, guard, weight, geometry, [layer.channels])
    return _with_bias(layer, builder, result, folded.bias)


def _transposed(layer: Layer, folded: Weights, builder: Builder, guard: Guard) -> str:
    """The output is cut into tiles of the stride's size.

    An ordinary convolution gives each tile as channels. Then the tiles are laid side by side.
    """
    attributes = graphs.attributes(layer.conv)
    rank = len(layer.kernel)
    strides = attributes.get("strides") or [1] * rank
    dilations = attributes.get("dilations") or [1] * rank
    pads = attributes.get("pads") or [0] * 2 * rank
    extra = attributes.get("output_padding") or [0] * rank

    # Along each axis: how far one input position reaches in the output, and over how many tiles.
    spans = [(layer.kernel[axis] - 1) * dilations[axis] + 1 for axis in range(rank)]
    reaches = [spans[axis] + extra[axis] - pads[rank + axis] for axis in range(rank)]
    window = [math.ceil(max(spans[axis], reaches[axis]) / strides[axis]) for axis in range(rank)]

    weight = _weight_for_tiles(layer, builder, folded.weight, window, strides, dilations)
    geometry = _sliding_over(layer, window)
    tiles = _convolve(layer, builder, guard, weight, geometry, [layer.channels, *strides])
    guard.watch_size(tiles)
    result = _side_by_side(layer, builder, tiles, strides)
    for axis in range(rank):
        surplus = window[axis] * strides[axis] - reaches[axis]
        result = builder.crop(result, 2 + axis, pads[axis], surplus)
    return _with_bias(layer, builder, result, folded.bias)


def _weight_for_tiles(
    layer: Layer,
    builder: Builder,
    weight: str,
    window: list[int],
    strides: list[int],
    dilations: list[int],
) -> str:
    """From [inputs, outputs, *kernel] to the order [outputs, *strides, *window, inputs]."""
    rank = len(window)
    count = math.prod(layer.kernel)
    # Which element of the kernel falls on each position. `count` stands for none.
    table = numpy.full(numpy.multiply(window, strides), count)
    taken = [
        slice(0, size * step, step) for size, step in zip(layer.kernel, dilations, strict=True)
    ]
    table[tuple(taken)] = numpy.arange(count).reshape(layer.kernel)

    table = table.reshape(numpy.column_stack([window, strides]).ravel())
    window_axes = range(0, 2 * rank, 2)
    stride_axes = range(1, 2 * rank, 2)
    # The further back an input lies in the window, the later the part of the kernel that it meets.
    table = numpy.flip(table, tuple(window_axes)).transpose([*stride_axes, *window_axes])

    weight = builder.reshape(weight, [layer.groups, -1, layer.weight_shape[1], count])
    weight = builder.node("Transpose", weight, perm=[0, 2, 3, 1])
    with_zero = builder.pad(weight, [0, 0, 0, 0, 0, 0, 1, 0])
    return builder.node("Gather", with_zero, builder.integers(table.ravel().tolist()), axis=2)


def _side_by_side(layer: Layer, builder: Builder, tiles: str, strides: list[int]) -> str:
    """From [batch, out, *strides, *sizes], by way of [batch, out, size, stride, size, ...]."""
    rank = len(strides)
    order = [0, 1]
    for axis in range(2, 2 + rank):
        order += [axis + rank, axis]
    in_order = builder.node("Transpose", tiles, perm=order)

    last_axes = builder.integers(range(2 + rank, 2 + 2 * rank))
    sizes = builder.node("Gather", builder.node("Shape", tiles), last_axes)
    larger = builder.node("Mul", sizes, builder.integers(strides))
    return products.reshape(builder, in_order, [layer.channels], larger)


def _sliding_over(layer: Layer, window: Sequence[int]) -> products.Geometry:
    """The window at each position at which it touches the layer's input."""
    inputs = layer.weight_shape[1]
    if layer.kind is Kind.TRANSPOSED:
        inputs = layer.weight_shape[0] // layer.groups
    ones = [1] * len(window)
    pads = [size - 1 for size in window] * 2
    return products.Geometry(inputs, layer.groups, window, ones, ones, pads)


def _convolve(
    layer: Layer,
    builder: Builder,
    guard: Guard,
    weight: str,
    geometry: products.Geometry,
    channels: list[int],
) -> str:
    matrix = products.matrix(builder, weight, geometry, math.prod(channels))
    matrix = builder.cast(matrix, _FLOAT, layer.element_type)
    data = layer.conv.input[0]
    has_known_rank = layer.known[data].shape is not None
    return products.convolve(
        builder, guard, data, matrix, geometry, channels, has_known_rank=has_known_rank
    )


def _with_bias(layer: Layer, builder: Builder, value: str, bias: str | None) -> str:
    if bias is None:
        return value
    # Negated, since onnxruntime 1.26 fails on a Reshape right after a bias is dequantised.
    column = builder.reshape(builder.node("Neg", bias), [layer.channels] + [1] * len(layer.kernel))
    return builder.node("Sub", value, builder.cast(column, _FLOAT, layer.element_type))
