"""STFT, which onnxruntime leaves on the CPU, as a MatMul of the signal's frames.

The product is in float64, since TF32 would keep only three digits of each sample.
"""

from __future__ import annotations

import numpy
import onnx

from . import graphs
from .builder import SAME, Builder
from .guard import Guard
from .values import Values

_DOUBLE = onnx.TensorProto.DOUBLE
_FLOATS = (onnx.TensorProto.FLOAT, _DOUBLE)
_LONGEST_FRAME = 2048  # The matrix grows with the square of this, and then has 34 MB.


def replace(
    graph: onnx.GraphProto, known: Values, builder: Builder, guard: Guard
) -> list[onnx.NodeProto]:
    """Add the new nodes to the builder, and return those that they replace."""
    replaced = []
    for node in graph.node:
        if not graphs.is_standard(node, "STFT"):
            continue
        signal, step, window, frame_length = [*node.input, "", ""][:4]
        length = _length(known, window, frame_length)
        element_type = known[signal].element_type or known[window or signal].element_type
        is_complex = (known[signal].shape or ())[2:] == (2,)
        if not 0 < length <= _LONGEST_FRAME or element_type not in _FLOATS or is_complex:
            continue

        matrix = _matrix(builder, node, length, element_type)
        if window:
            guard.watch_data(window, element_type)
            column = builder.reshape(builder.cast(window, element_type, _DOUBLE), [length, 1])
            matrix = builder.node("Mul", matrix, column)

        guard.watch_data(signal, element_type)
        frames = _frames(builder, builder.cast(signal, element_type, _DOUBLE), step, length)
        spectra = builder.reshape(builder.node("MatMul", frames, matrix), [SAME, SAME, -1, 2])
        guard.watch_size(spectra)
        builder.give_name(builder.cast(spectra, _DOUBLE, element_type), node.output[0])
        replaced.append(node)
    return replaced


def _length(known: Values, window: str, frame_length: str) -> int:
    """That of a frame; 0 unless it is fixed."""
    if frame_length:
        array = known[frame_length].array()
        return 0 if array is None else int(array.item())
    if window and (shape := known[window].fixed_shape):
        return shape[0]
    return 0


def _matrix(builder: Builder, stft: onnx.NodeProto, length: int, element_type: int) -> str:
    """From a frame to the real and the imaginary part of each bin in turn.

    It is what the kernel itself makes of each single sample, as onnxruntime loads the model. Exact
    sines would not do. Where the imaginary part is zero, the kernel errs to one side, and that
    decides whether a phase is pi or minus pi. Kokoro would come out twice as loud.
    """
    square = builder.node("ConstantOfShape", builder.integers([length, length]))
    impulses = builder.reshape(builder.node("EyeLike", square, dtype=element_type), [length, -1, 1])
    size = builder.constant(numpy.int64(length))
    spectra = builder.node("STFT", impulses, size, "", size, **graphs.attributes(stft))
    return builder.reshape(builder.cast(spectra, element_type, _DOUBLE), [length, -1])


def _frames(builder: Builder, signal: str, step: str, length: int) -> str:
    """As [batch, frames, length]."""
    samples = builder.reshape(signal, [SAME, SAME])  # This fails a run with a complex signal.
    count = builder.node("Gather", builder.node("Shape", samples), builder.constant(numpy.int64(1)))
    limit = builder.node("Sub", count, builder.constant(numpy.int64(length - 1)))
    step = builder.reshape(builder.node("Cast", step, to=onnx.TensorProto.INT64), [])
    starts = builder.node("Range", builder.constant(numpy.int64(0)), limit, step)
    indices = builder.node("Add", builder.unsqueeze(starts, 1), builder.integers(range(length)))
    return builder.node("Gather", samples, indices, axis=1)
