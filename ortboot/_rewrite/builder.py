"""Makes new nodes, under names that the model does not have yet."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy
import onnx

from .. import _models

MICROSOFT = "com.microsoft"  # The domain of onnxruntime's own operators.
SAME = 0  # In Reshape's shape: keep this axis as it is.

_FIRST_WITH_NUM_OUTPUTS = 18  # The opset from which Split must be told into how many parts.
_FIRST_WITH_INPUTS = {"Slice": 10, "Pad": 11, "Unsqueeze": 13}  # In place of attributes.
_TO_THE_END = 2**63 - 1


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

    def pass_on_after(self, condition: str, values: Mapping[str, str]) -> None:
        """Give each value its key as a name, but only once the condition has been computed."""
        branch = onnx.helper.make_graph([], self.new_name(), [], [])
        for value in values.values():
            output = branch.output.add(name=self.new_name())
            branch.node.append(onnx.helper.make_node("Identity", [value], [output.name]))
        either = {"then_branch": branch, "else_branch": branch}
        name = f"{_models.GUARDS_IF}, {self.new_name()}"
        self._nodes.append(onnx.helper.make_node("If", [condition], list(values), name, **either))

    def assertion(self, condition: str, claim: str) -> str:
        """True, or else the run fails, with the claim in its error. The condition has shape [1].

        ONNX has no such operator. But a Reshape fails, on any provider, if its size is wrong.
        """
        one_or_zero = self.node("Cast", condition, to=onnx.TensorProto.INT64)
        result = self.node("Reshape", self.constant(numpy.array(True)), one_or_zero)
        self._nodes[-1].name += f": {claim}"
        return result

    def floats(self, values: float | Sequence[float]) -> str:
        return self.constant(numpy.array(values, "float32"))

    def integers(self, values: Sequence[int]) -> str:
        return self.constant(numpy.array(values, "int64"))

    def reshape(self, value: str, shape: Sequence[int]) -> str:
        return self.node("Reshape", value, self.integers(shape))

    def cast(self, value: str, source: int, target: int) -> str:
        if source == target:
            return value
        return self.node("Cast", value, to=target)

    def concat(self, values: Sequence[str], axis: int) -> str:
        if len(values) == 1:
            return values[0]
        return self.node("Concat", *values, axis=axis)

    def unsqueeze(self, value: str, axis: int) -> str:
        return self._with_lists("Unsqueeze", value, axes=[axis])

    def pad(self, value: str, pads: Sequence[int]) -> str:
        """With zeros."""
        return self._with_lists("Pad", value, pads=pads)

    def crop(self, value: str, axis: int, first: int, last: int, step: int = 1) -> str:
        """Less so many of the first and of the last elements. A step needs opset 10."""
        if (first, last, step) == (0, 0, 1):
            return value
        lists = {"starts": [first], "ends": [-last or _TO_THE_END], "axes": [axis]}
        if step > 1:
            lists["steps"] = [step]
        return self._with_lists("Slice", value, **lists)

    def _with_lists(self, operator: str, value: str, **lists: Sequence[int]) -> str:
        if self._opset < _FIRST_WITH_INPUTS[operator]:
            return self.node(operator, value, **lists)
        return self.node(operator, value, *map(self.integers, lists.values()))

    def constant(self, array: Any) -> str:
        # Not an initializer, which before IR version 4 would have to be an input too.
        return self.node("Constant", value=onnx.numpy_helper.from_array(numpy.asarray(array)))
