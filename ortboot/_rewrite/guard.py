"""Makes a run of the rewritten model fail, rather than give other outputs than the original would.

FusedConv's Relu turns NaN into 0, and folded weights overflow at other points than the model's own.
Neither can happen while a layer's input and weights each have a finite sum of squares: no sum of
their products is larger than the larger of those two (the Cauchy-Schwarz inequality).

Nor does a quantised product or an STFT meet a NaN or an infinity, which each kernel treats in its
own way.

A Conv refuses an output that is too large for 32-bit indices. So does a FusedConv, but the nodes
around a MatMul would get it wrong. They would also make an empty output of an input that is smaller
than the kernel.
"""

from __future__ import annotations

import math

import numpy
import onnx

from .. import _models
from . import graphs
from .builder import Builder
from .layers import Kind, Layer
from .values import Values
from .weights import Weights

_FLOAT = onnx.TensorProto.FLOAT
_HALF = onnx.TensorProto.FLOAT16
_TO_FLOAT_LIMIT = 2.0**49  # Times this, 2^15 has a square that overflows float32.
# The element types that IO binding takes. CUDA's If crashes on strings among other outputs.
_NUMBERS = {
    onnx.helper.np_dtype_to_tensor_dtype(numpy.dtype(dtype)) for dtype in _models.DTYPES.values()
}
_TOO_MANY_ELEMENTS = 2**31


class Guard:
    """The check for the new nodes of one graph."""

    def __init__(self, builder: Builder, known: Values) -> None:
        self._builder = builder
        self._known = known
        # Sums of squares. The weights' are added up apart, so that onnxruntime does that just once.
        self._of_weights: list[str] = []
        self._of_data: dict[str, str] = {}
        self._sizes: dict[str, str] = {}  # As floats, since Max takes no integers before opset 12.

    def watch_layer(self, layer: Layer, weights: Weights, result: str) -> None:
        """Check what must be finite for `result` to be the layer's output."""
        for name in weights.stages:
            self._of_weights.append(self._sum_of_squares(name, _FLOAT))

        # A MatMul by the model's own weights passes NaN and infinities on just as the Conv does.
        if layer.kind is not Kind.POINTWISE or layer.scalings:
            self.watch_data(layer.conv.input[0], layer.element_type)
        if layer.element_type == _HALF:
            self._watch_overflow(layer, result)

        if layer.kind is not Kind.GENERAL:
            self.watch_size(result)

    def watch_size(self, name: str) -> None:
        """This second reader also keeps a Reshape of ours from being fused with the model's next.

        onnxruntime 1.22 to 1.26 would fail at that.
        """
        if name not in self._sizes:
            size = self._builder.node("Size", name)
            self._sizes[name] = self._builder.node("Cast", size, to=_FLOAT)

    def _watch_overflow(self, layer: Layer, result: str) -> None:
        """The original rounds to half precision before its bias, and maybe not before a scaling.

        Before the bias, nothing overflows while the result and the bias each stay below 2^15.
        """
        builder = self._builder
        _, _, *bias = filter(None, layer.conv.input)
        if bias and layer.kind is Kind.GENERAL:
            as_float = builder.cast(bias[0], _HALF, _FLOAT)
            margin = builder.node("Mul", as_float, builder.floats(_TO_FLOAT_LIMIT))
            self._of_weights.append(self._sum_of_squares(margin, _FLOAT))
            self.watch_data(builder.node("Add", result, result), _HALF)
        elif layer.has_scaling_left:
            self.watch_data(result, _HALF)

    def watch_data(self, name: str, element_type: int) -> None:
        if name not in self._of_data:
            self._of_data[name] = self._sum_of_squares(name, element_type)

    def _sum_of_squares(self, name: str, element_type: int) -> str:
        value = self._builder.cast(name, element_type, _FLOAT)
        return self._builder.node("ReduceSumSquare", value, keepdims=0)

    def close(self, graph: onnx.GraphProto) -> None:
        """Add the check to the graph, ahead of its outputs."""
        builder = self._builder
        of_weights = builder.node("Sum", builder.floats(0), *self._of_weights)
        total = builder.node("Sum", of_weights, *self._of_data.values())
        is_right = builder.node("Less", total, builder.floats([math.inf]))
        if self._sizes:
            largest = builder.node("Max", *self._sizes.values())
            smallest = builder.node("Min", *self._sizes.values())
            is_small = builder.node("Less", largest, builder.floats(_TOO_MANY_ELEMENTS))
            is_filled = builder.node("Less", builder.floats(0), smallest)
            is_right = builder.node("And", is_right, builder.node("And", is_small, is_filled))
        passed = builder.assertion(is_right, _models.GUARDS_CLAIM)
        graph.node.extend(builder.take_nodes())

        self._hold_outputs_back(graph, passed)
        graph.node.extend(builder.take_nodes())

    def _hold_outputs_back(self, graph: onnx.GraphProto, passed: str) -> None:
        """Hand the numbers out through an If, so that a run that fails has written none.

        Under IO binding, an output may share its memory with an input that the original then needs.
        """
        builder = self._builder
        computed = {name for node in graph.node for name in node.output}
        held = {}
        for output in graph.output:
            if output.name in computed and self._known[output.name].element_type in _NUMBERS:
                held[output.name] = builder.new_name()
        if not held:
            return  # onnxruntime runs the check all the same, as it does every node.

        graphs.rename(graph, held)
        builder.pass_on_after(passed, held)
