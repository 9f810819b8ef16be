"""A convolution as a MatMul: a matrix of the weights, times the input under each window.

This uses Reshapes, although Transposes to channels-last would be a tenth faster. onnxruntime moves
those on through the model's own nodes, and gets a Resize or a Pad wrong.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import onnx

from . import graphs
from .builder import SAME, Builder
from .guard import Guard


class Geometry(NamedTuple):
    """A convolution's sizes, named as a Conv's attributes are."""

    inputs: int  # Channels, in each group.
    groups: int
    kernel: Sequence[int]
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[int]

    @property
    def rank(self) -> int:
        return len(self.kernel)


def geometry_of(node: onnx.NodeProto, weight_shape: tuple[int, ...]) -> Geometry | None:
    """That of a Conv or a ConvInteger. None if the padding depends on the input's size."""
    _, inputs, *kernel = weight_shape
    attributes = graphs.attributes(node)
    ones = [1] * len(kernel)
    strides = attributes.get("strides") or ones
    dilations = attributes.get("dilations") or ones
    pads = attributes.get("pads") or [0] * 2 * len(kernel)

    auto_pad = attributes.get("auto_pad", b"NOTSET")
    if auto_pad.startswith(b"SAME"):
        if strides != ones or dilations != ones:
            return None
        less = [(size - 1) // 2 for size in kernel]
        more = [size // 2 for size in kernel]
        pads = less + more if auto_pad == b"SAME_UPPER" else more + less
    return Geometry(inputs, attributes.get("group", 1), kernel, strides, dilations, pads)


def matrix(builder: Builder, weight: str, geometry: Geometry, outputs: int) -> str:
    """For `convolve`, from a weight as [outputs, *kernel, inputs], in any shape of that order."""
    if geometry.groups == 1:
        return builder.reshape(weight, [outputs, -1])
    return builder.reshape(weight, [geometry.groups, outputs // geometry.groups, -1])


def convolve(
    builder: Builder,
    guard: Guard,
    data: str,
    weights: str,
    geometry: Geometry,
    channels: Sequence[int],
    *,
    has_known_rank: bool,
) -> str:
    """The result as [batch, *channels, *sizes]. `weights` is what `matrix` gives."""
    windows = _windows(builder, data, geometry)
    if windows != data:
        guard.watch_size(windows)
    if geometry.rank == len(channels) == geometry.groups == 1 and has_known_rank:
        return builder.node("MatMul", weights, windows)

    leading = 2 if geometry.groups == 1 else 3
    shape = builder.node("Shape", windows)
    if not has_known_rank:  # Then nothing else refuses an input of a higher rank.
        shape = builder.reshape(shape, [leading + geometry.rank])
    sizes = builder.node("Gather", shape, builder.integers(range(leading, leading + geometry.rank)))

    product = builder.node("MatMul", weights, builder.reshape(windows, [SAME] * leading + [-1]))
    return reshape(builder, product, channels, sizes)


def reshape(builder: Builder, value: str, fixed: Sequence[int], sizes: str) -> str:
    """To [batch, *fixed, *sizes]."""
    shape = builder.node("Concat", builder.integers([-1, *fixed]), sizes, axis=0)
    return builder.node("Reshape", value, shape)


def _windows(builder: Builder, data: str, geometry: Geometry) -> str:
    """The input once for each element of the kernel, shifted by that, as more channels.

    Where there are groups, they get an axis of their own before the channels.
    """
    rank = geometry.rank
    if any(geometry.pads):
        data = builder.pad(data, [0, 0, *geometry.pads[:rank], 0, 0, *geometry.pads[rank:]])

    channel_axis = 1
    if geometry.groups > 1:
        grouped = [SAME, geometry.groups, geometry.inputs] + [SAME] * rank
        data = builder.reshape(builder.unsqueeze(data, 1), grouped)
        channel_axis = 2

    for axis in reversed(range(rank)):
        stride = geometry.strides[axis]
        span = (geometry.kernel[axis] - 1) * geometry.dilations[axis]
        shifted = [
            builder.crop(data, channel_axis + 1 + axis, shift, span - shift, stride)
            for shift in range(0, span + 1, geometry.dilations[axis])
        ]
        data = builder.concat(shifted, channel_axis)
    return data
