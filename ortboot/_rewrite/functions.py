"""Inlines a model's own functions, as onnxruntime would. Inside one, no weight has a shape."""

from __future__ import annotations

import graphlib
from collections.abc import Iterator

import onnx
import onnx.inliner

from . import graphs

_Name = tuple[str, str]  # The domain, and the name within it.


def inline(model: onnx.ModelProto) -> None:
    """onnx's inliner leaves out the defaults of attributes, so each call is given those first.

    Callers go before the functions that they call, since an inner call has its own attributes only
    once the outer one is inlined.
    """
    _give_the_models_opsets(model)
    for names in _callers_first(model):
        _give_defaults(model)
        model.CopyFrom(onnx.inliner.inline_selected_functions(model, names))


def _give_the_models_opsets(model: onnx.ModelProto) -> None:
    """onnxruntime reads a function's nodes by those, whatever the function itself imports."""
    versions = {opset.domain: opset.version for opset in model.opset_import}
    for function in model.functions:
        for opset in function.opset_import:
            opset.version = versions.get(opset.domain, opset.version)


def _callers_first(model: onnx.ModelProto) -> Iterator[list[_Name]]:
    """The functions in groups, each called only by the model's graph and by earlier groups."""
    callers: dict[_Name, list[_Name]] = {(one.domain, one.name): [] for one in model.functions}
    for function in model.functions:
        for node in graphs.at_any_depth(function.node):
            if (node.domain, node.op_type) in callers:
                callers[node.domain, node.op_type].append((function.domain, function.name))

    sorter = graphlib.TopologicalSorter(callers)
    sorter.prepare()
    while names := sorter.get_ready():
        yield list(names)
        sorter.done(*names)


def _give_defaults(model: onnx.ModelProto) -> None:
    defaults = {
        (one.domain, one.name, one.overload): one.attribute_proto for one in model.functions
    }
    for node in graphs.at_any_depth(model.graph.node):
        given = {attribute.name for attribute in node.attribute}
        for default in defaults.get((node.domain, node.op_type, node.overload), []):
            if default.name not in given:
                node.attribute.append(default)
