"""Makes new nodes, under names that the model does not have yet."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy
import onnx

MICROSOFT = "com.microsoft"  # The domain of onnxruntime's own operators.

# Opsets.
_FIRST_WITH_INTEGER_MAX = 12
_FIRST_WITH_NUM_OUTPUTS = 18  # Split must be told into how many parts.


class Builder:
    """Each method adds what nodes it takes, and returns the name of their result."""

    def __init__(self, taken: set[str], opset: int) -> None:
        self._taken = taken
        self._opset = opset
        self._numbers = itertools.count()
        self._nodes: list[onnx.NodeProto] = []

    def take_nodes(self) -> list[onnx.NodeProto]:
        """The nodes that were added since the last call."""
        nodes = self._nodes
        self._nodes = []
        return nodes

    def new_name(self) -> str:
        names = (f"ortboot_{number}" for number in self._numbers)
        return next(name for name in names if name not in self._taken)

    def has_made(self, node: onnx.NodeProto) -> bool:
        return node.name not in self._taken

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = self.new_name()
        self._nodes.append(onnx.helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def halves(self, value: str, axis: int) -> list[str]:
        names = [self.new_name(), self.new_name()]
        split = onnx.helper.make_node("Split", [value], names, self.new_name(), axis=axis)
        if self._opset >= _FIRST_WITH_NUM_OUTPUTS:
            split.attribute.append(onnx.helper.make_attribute("num_outputs", 2))
        self._nodes.append(split)
        return names

    def give_name(self, value: str, name: str) -> None:
        """Hand a value to the rest of the model, which reads it by this name."""
        self._nodes.append(onnx.helper.make_node("Identity", [value], [name], self.new_name()))

    def floats(self, values: float | Sequence[float]) -> str:
        return self._constant(numpy.array(values, "float32"))

    def integers(self, values: Sequence[int]) -> str:
        return self._constant(numpy.array(values, "int64"))

    def reshape(self, value: str, shape: Sequence[int]) -> str:
        return self.node("Reshape", value, self.integers(shape))

    def cast(self, value: str, source: int, target: int) -> str:
        if source == target:
            return value
        return self.node("Cast", value, to=target)

    def at_least_one(self, size: str) -> str:
        if self._opset >= _FIRST_WITH_INTEGER_MAX:
            return self.node("Max", size, self.integers([1]))
        as_float = self.node("Cast", size, to=onnx.TensorProto.FLOAT)
        larger = self.node("Max", as_float, self.floats([1.0]))
        return self.node("Cast", larger, to=onnx.TensorProto.INT64)

    def _constant(self, array: Any) -> str:
        # Not an initializer, which before IR version 4 would have to be an input too.
        return self.node("Constant", value=onnx.numpy_helper.from_array(array))
