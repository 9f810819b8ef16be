"""What is known of each value in a model before it runs: its type, and whether it is constant."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import onnx

from . import graphs

_LARGEST_SHAPE = 64  # Elements. Inference reads the values of tensors that give shapes and axes.
_FIRST_IR_WITH_OVERRIDES = 4  # Before it, every initializer had to be an input too.
_INVENTED = "unk__"  # How inference starts its name for a dimension that it does not know.


class Value(NamedTuple):
    """One tensor of the model.

    Attributes:
        element_type: As in `onnx.TensorProto`; UNDEFINED if it is unknown.
        shape: Each size as a number, a name or None. None if even the rank is unknown.
        is_constant: It follows from the initializers and constants alone.
        is_overridable: It is an initializer for which a run may give another value.
        producer: The node that computes it, if one does.
        tensor: Its elements, if it is an initializer or a Constant.
    """

    element_type: int = onnx.TensorProto.UNDEFINED
    shape: tuple[int | str | None, ...] | None = None
    is_constant: bool = False
    is_overridable: bool = False
    producer: onnx.NodeProto | None = None
    tensor: onnx.TensorProto | None = None

    def array(self) -> Any:
        """Its elements; None if they are unknown, or if a run or the options could replace them."""
        if self.tensor is None or self.is_overridable:
            return None
        if self.tensor.data_location == onnx.TensorProto.EXTERNAL:
            return None
        return onnx.numpy_helper.to_array(self.tensor)

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        """The shape, if each size is a number."""
        if self.shape is None:
            return None
        sizes = tuple(size for size in self.shape if isinstance(size, int))
        if len(sizes) < len(self.shape):
            return None
        return sizes


Values = Mapping[str, Value]


def by_graph(model: onnx.ModelProto) -> list[tuple[onnx.GraphProto, Values]]:
    """Each graph, outer ones first, with the values that it can see. Nodes must be in order."""
    inferred = onnx.shape_inference.infer_shapes(_without_weights(model))
    overridable = set()
    if model.ir_version >= _FIRST_IR_WITH_OVERRIDES:
        overridable = {value.name for value in model.graph.input}
    return list(_by_graph(model.graph, inferred.graph, collections.ChainMap(), overridable))


def _without_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with inputs in place of the large initializers, since inference copies it again."""
    graph = model.graph
    inputs = {value.name: value for value in graph.input}
    small = []
    for tensor in graph.initializer:
        if math.prod(tensor.dims) <= _LARGEST_SHAPE:
            small.append(tensor)
        else:
            info = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            inputs.setdefault(tensor.name, info)

    copy = onnx.helper.make_graph(
        graph.node, "copy", list(inputs.values()), graph.output, small, value_info=graph.value_info
    )
    return onnx.helper.make_model(copy, opset_imports=model.opset_import)


def _by_graph(
    graph: onnx.GraphProto,
    inferred: onnx.GraphProto,
    outer: collections.ChainMap[str, Value],
    overridable: set[str],
) -> Iterator[tuple[onnx.GraphProto, Values]]:
    own = _types(inferred)
    for name in graphs.defined_in(graph):
        own.setdefault(name, Value())
    known = outer.new_child(own)

    for name in graphs.initializers(graph):
        own[name] = own[name]._replace(is_constant=True, is_overridable=name in overridable)
    for tensor in graph.initializer:
        own[tensor.name] = own[tensor.name]._replace(tensor=tensor)
    for node in graph.node:
        is_constant = all(known[name].is_constant for name in graphs.read_by(node))
        held = _tensor_of(node)
        for name in node.output:
            own[name] = own[name]._replace(is_constant=is_constant, producer=node, tensor=held)

    yield graph, known
    pairs = zip(graphs.subgraphs(graph.node), graphs.subgraphs(inferred.node), strict=True)
    for subgraph, inferred_subgraph in pairs:
        yield from _by_graph(subgraph, inferred_subgraph, known, overridable=set())


def _tensor_of(node: onnx.NodeProto) -> onnx.TensorProto | None:
    if not graphs.is_standard(node, "Constant"):
        return None
    attributes = graphs.attributes(node)
    if "value_int" in attributes:
        return onnx.helper.make_tensor("", onnx.TensorProto.INT64, [], [attributes["value_int"]])
    return attributes.get("value")


def _types(graph: onnx.GraphProto) -> dict[str, Value]:
    types = {}
    for info in (*graph.value_info, *graph.output):
        types[info.name] = _value(info)
    for tensor in graph.initializer:
        types[tensor.name] = Value(tensor.data_type, tuple(tensor.dims))
    for info in graph.input:  # Last, as a run may override an initializer with another shape.
        types[info.name] = _value(info)
    return types


def _value(info: onnx.ValueInfoProto) -> Value:
    tensor = info.type.tensor_type
    if not tensor.HasField("shape"):
        return Value(tensor.elem_type)
    return Value(tensor.elem_type, tuple(map(_size, tensor.shape.dim)))


def _size(dimension: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dimension.dim_value > 0:
        return int(dimension.dim_value)
    if dimension.dim_param and not dimension.dim_param.startswith(_INVENTED):
        return str(dimension.dim_param)
    return None
