"""Stamps a model with the oldest opset that says the same.

A release of onnxruntime takes an opset long before its CUDA kernels do. At opset 21, 1.23 leaves
each Reshape to the CPU, and at 20, 1.26 each ReduceMax. Most new versions only add element types.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import onnx

from . import graphs
from .builder import MICROSOFT
from .values import Values

_COMPLETE = 18  # Up to this opset, each release has kernels for all nodes of ours.

# What a schema does not show of the changes since then, as far as opset 26.
_NEWEST_KNOWN = 26
_CHANGED_OPERATORS = ("Attention", "DFT", "GridSample", "GroupNormalization")
_CHANGED_VALUES = {
    "ceil_mode": 1,
    "coordinate_transformation_mode": b"half_pixel_symmetric",
    "mode": b"wrap",
}
_USUAL_TYPES = {
    f"tensor({name})"
    for name in ("bool", "double", "float", "float16", "int8", "int32", "int64", "uint8")
}

_GELUS = {b"none": "Gelu", b"tanh": "FastGelu"}  # onnxruntime's own, by `approximate`.


def of(model: onnx.ModelProto) -> int:
    versions = [opset.version for opset in model.opset_import if opset.domain in graphs.STANDARD]
    return max(versions, default=0)


def lower(model: onnx.ModelProto, by_graph: Sequence[tuple[onnx.GraphProto, Values]]) -> None:
    own = of(model)
    if not _COMPLETE < own <= onnx.defs.onnx_opset_version():
        return
    for node in graphs.at_any_depth(model.graph.node):
        if graphs.is_standard(node, "Gelu"):
            _make_gelu_microsofts(node)

    standard = [
        (node, known)
        for graph, known in by_graph
        for node in graph.node
        if node.domain in graphs.STANDARD and onnx.defs.has(node.op_type, own)
    ]
    needed = (_oldest_for(node, known, own) for node, known in standard)
    target = max(needed, default=_COMPLETE)

    for node, _ in standard:
        kept = onnx.defs.get_schema(node.op_type, target).attributes
        for attribute in [one for one in node.attribute if one.name not in kept]:
            node.attribute.remove(attribute)
    for opset in model.opset_import:
        if opset.domain in graphs.STANDARD:
            opset.version = target


def _make_gelu_microsofts(node: onnx.NodeProto) -> None:
    """It would hold many a transformer at opset 20. These have the same kernels."""
    node.op_type = _GELUS[graphs.attributes(node).get("approximate", b"none")]
    node.domain = MICROSOFT
    del node.attribute[:]


def _oldest_for(node: onnx.NodeProto, known: Values, own: int) -> int:
    schema = onnx.defs.get_schema(node.op_type, own)
    while schema.since_version > _COMPLETE:
        if not _means_the_same_before(node, known, schema):
            return schema.since_version
        schema = onnx.defs.get_schema(node.op_type, schema.since_version - 1)
    return _COMPLETE


def _means_the_same_before(node: onnx.NodeProto, known: Values, schema: onnx.defs.OpSchema) -> bool:
    """Whether the version before this schema's takes the node, and computes the same."""
    if schema.since_version > _NEWEST_KNOWN or node.op_type in _CHANGED_OPERATORS:
        return False
    if not onnx.defs.has(node.op_type, schema.since_version - 1):
        return False
    earlier = onnx.defs.get_schema(node.op_type, schema.since_version - 1)

    for name, value in graphs.attributes(node).items():
        if name in _CHANGED_VALUES and value == _CHANGED_VALUES[name]:
            return False
        if name in schema.attributes and name not in earlier.attributes:
            default = schema.attributes[name].default_value
            if not default.type or value != onnx.helper.get_attribute_value(default):
                return False

    if len(node.input) > earlier.max_input or len(node.output) > earlier.max_output:
        return False
    values = [*zip(node.input, schema.inputs, earlier.inputs, strict=False)]
    values += zip(node.output, schema.outputs, earlier.outputs, strict=False)
    return all(
        _possible_types(known[name].element_type, formal.types) <= set(earlier_formal.types)
        for name, formal, earlier_formal in values
        if name
    )


def _possible_types(element_type: int, allowed: Iterable[str]) -> set[str]:
    """Where the type is unknown, it is taken to be a usual one. onnxruntime checks that again."""
    if not element_type:
        return _USUAL_TYPES.intersection(allowed)
    return {f"tensor({onnx.TensorProto.DataType.Name(element_type).lower()})"}
