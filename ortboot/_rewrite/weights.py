"""The nodes that compute a layer's weight and bias in float32, with its scalings folded in."""

from __future__ import annotations

from typing import NamedTuple

import onnx

from . import graphs
from .builder import Builder
from .layers import Layer
from .values import Values

_FLOAT = onnx.TensorProto.FLOAT
_INTEGERS = (onnx.TensorProto.INT8, onnx.TensorProto.UINT8, onnx.TensorProto.INT32)
_EPSILON = 1e-5  # BatchNormalization's default.


class Weights(NamedTuple):
    """`stages` has the weight and the bias as the model gives them, and after each scaling."""

    weight: str
    bias: str | None
    stages: list[str]


def folded(layer: Layer, builder: Builder) -> Weights:
    folder = _Folder(layer, builder)
    stages = [folder.weight, folder.bias]
    previous = layer.conv
    for node in layer.scalings:
        folder.fold(node, [name for name in node.input if name != previous.output[0]])
        stages += [folder.weight, folder.bias]
        previous = node
    return Weights(folder.weight, folder.bias, [name for name in dict.fromkeys(stages) if name])


def zero_bias(layer: Layer, builder: Builder) -> str:
    return builder.floats([0.0] * layer.channels)


def _dequantised(node: onnx.NodeProto, known: Values, builder: Builder) -> str | None:
    """A DequantizeLinear's result, from other nodes; None for any other node.

    onnxruntime does not compute that operator as it loads a model, nor any node after it.
    """
    if not graphs.is_standard(node, "DequantizeLinear"):
        return None
    integers, scale, *zero = filter(None, node.input)
    attributes = graphs.attributes(node)
    shape = known[integers].shape
    if known[integers].element_type not in _INTEGERS or known[scale].element_type != _FLOAT:
        return None
    if shape is None or attributes.get("block_size"):
        return None

    along_axis = [1] * len(shape)
    if known[scale].shape not in ((), (1,)):
        along_axis[attributes.get("axis", 1)] = -1
    value = builder.node("Cast", integers, to=_FLOAT)
    if zero:
        offset = builder.reshape(builder.node("Cast", zero[0], to=_FLOAT), along_axis)
        value = builder.node("Sub", value, offset)
    return builder.node("Mul", value, builder.reshape(scale, along_axis))


def remove_unread_dequantisations(graph: onnx.GraphProto) -> None:
    """onnxruntime would run them all the same."""
    read = {name for node in graph.node for name in graphs.read_by(node)}
    read |= {value.name for value in graph.output}
    nodes = [node for node in graph.node if graphs.is_standard(node, "DequantizeLinear")]
    graphs.remove(graph, [node for node in nodes if node.output[0] not in read])


class _Folder:
    """Holds the weight and the bias as they stand after each scaling."""

    def __init__(self, layer: Layer, builder: Builder) -> None:
        self._layer = layer
        self._builder = builder

        _, weight, *bias = filter(None, layer.conv.input)
        self.weight = self._as_float(weight, layer.element_type)
        self.bias = None
        if bias:
            self.bias = self._as_float(bias[0], layer.element_type)

    def fold(self, node: onnx.NodeProto, operands: list[str]) -> None:
        vectors = [self._as_vector(name) for name in operands]
        if node.op_type == "Mul":
            self._multiply(*vectors)
        elif node.op_type == "Add":
            self._add(*vectors)
        else:
            self._normalise(graphs.attributes(node).get("epsilon", _EPSILON), *vectors)

    def _as_vector(self, name: str) -> str:
        value = self._as_float(name, self._layer.known[name].element_type)
        return self._builder.reshape(value, [-1])

    def _as_float(self, name: str, element_type: int) -> str:
        value = self._layer.known[name]
        if value.is_constant and value.producer and element_type == _FLOAT:
            name = _dequantised(value.producer, self._layer.known, self._builder) or name
        return self._builder.cast(name, element_type, _FLOAT)

    def _multiply(self, factors: str) -> None:
        builder = self._builder
        shape = [1] * len(self._layer.weight_shape)
        shape[self._layer.channel_axis] = -1
        self.weight = builder.node("Mul", self.weight, builder.reshape(factors, shape))
        if self.bias:
            self.bias = builder.node("Mul", self.bias, factors)

    def _add(self, terms: str) -> None:
        bias = self.bias or zero_bias(self._layer, self._builder)
        self.bias = self._builder.node("Add", bias, terms)

    def _normalise(self, epsilon: float, scale: str, shift: str, mean: str, variance: str) -> None:
        builder = self._builder
        deviation = builder.node("Sqrt", builder.node("Add", variance, builder.floats(epsilon)))
        self._add(builder.node("Neg", mean))
        self._multiply(builder.node("Div", scale, deviation))
        self._add(shift)
