"""Keeps a NaN in the input from coming out as a plausible number.

FusedConv's Relu turns NaN into 0. To check at each one would cost as much as the convolutions. So
only the first on each path from an input is checked, and the verdict goes straight to the outputs:
0 if all is finite, and else NaN, which is subtracted from them. A model that masks or replaces its
NaNs before that convolution works as ever.
"""

from __future__ import annotations

from typing import NamedTuple

import onnx

from . import graphs
from .builder import Builder
from .values import Values

_FLOAT = onnx.TensorProto.FLOAT
_FLOATS = (_FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)


class _Origin(NamedTuple):
    """What a value is computed from.

    Attributes:
        is_unchecked: An input could bring it a NaN, on a path that has no check.
        checks: The values that are checked on the other paths.
    """

    is_unchecked: bool = False
    checks: frozenset[str] = frozenset()


def keep(graph: onnx.GraphProto, known: Values, builder: Builder) -> None:
    """Add the checks for the FusedConvs that the builder has made in this graph."""
    origins = _origins(graph, known, builder)
    producers = {name: node for node in graph.node for name in node.output}
    verdicts: dict[str, str] = {}

    for output in dict.fromkeys(value.name for value in graph.output):
        element_type = known[output].element_type
        if output not in producers or element_type not in _FLOATS:
            continue
        checks = sorted(origins[output].checks)
        if not checks:
            continue

        for name in checks:
            if name not in verdicts:
                verdicts[name] = _zero_or_nan(name, builder)
        verdict, *others = (verdicts[name] for name in checks)
        for other in others:
            verdict = builder.node("Add", verdict, other)

        unchecked = builder.new_name()
        names = producers[output].output
        names[list(names).index(output)] = unchecked
        checked = builder.node("Sub", unchecked, builder.cast(verdict, _FLOAT, element_type))
        builder.give_name(checked, output)


def _origins(graph: onnx.GraphProto, known: Values, builder: Builder) -> dict[str, _Origin]:
    origins: dict[str, _Origin] = {}
    for node in graphs.in_order(graph):
        origin = _Origin()
        if not graphs.is_standard(node, "Shape", "Size"):  # These read no values.
            for name in graphs.read_by(node):
                origin = _merged(origin, origins.get(name) or _of_input(name, known))

        is_ours = node.op_type == "FusedConv" and builder.has_made(node)
        if is_ours and origin.is_unchecked:
            origin = _Origin(checks=origin.checks | {node.input[0]})
        origins.update(dict.fromkeys(node.output, origin))
    return origins


def _of_input(name: str, known: Values) -> _Origin:
    """For a value that no node of this graph computes."""
    value = known[name]
    may_be_float = value.element_type in (*_FLOATS, onnx.TensorProto.UNDEFINED)
    return _Origin(is_unchecked=may_be_float and not value.is_constant)


def _merged(one: _Origin, other: _Origin) -> _Origin:
    return _Origin(one.is_unchecked or other.is_unchecked, one.checks | other.checks)


def _zero_or_nan(name: str, builder: Builder) -> str:
    zeros = builder.node("Sub", name, name)  # The sum of the values themselves could overflow.
    total = builder.node("ReduceSum", zeros, keepdims=1)

    # On CUDA, the sum of an empty batch is empty too, so a zero is added. That comes after the sum,
    # since Concat fills a table on the host with an entry for each element along its axis.
    elements = builder.node("Concat", builder.reshape(total, [-1]), builder.floats([0.0]), axis=0)
    return builder.node("ReduceSum", elements, keepdims=0)
