"""Dynamically quantised products, which onnxruntime leaves on the CPU, in nodes that CUDA has.

The integers are the model's own. They are multiplied as floats: 8 bits and a sign fit TF32's 11,
and a float32 sum is exact up to 2^24. Where a sum could pass that, the product is in float64. A
ConvInteger becomes a MatMul too, since cuDNN may take an algorithm that rounds, such as Winograd's.
"""

from __future__ import annotations

import math
from typing import Any, TypeGuard

import numpy
import onnx

from . import graphs, products
from .builder import Builder
from .guard import Guard
from .values import Values

_FLOAT = onnx.TensorProto.FLOAT
_INT8 = onnx.TensorProto.INT8
_STEPS = 255  # From the least of the 8-bit integers to the largest.
_LARGEST_EXACT = 2**24


def replace(
    graph: onnx.GraphProto, known: Values, builder: Builder, guard: Guard
) -> list[onnx.NodeProto]:
    """Add the new nodes to the builder, and return those that they replace."""
    followers = graphs.sole_readers(graph)
    replaced = []
    for node in graph.node:
        product = None
        if graphs.is_standard(node, "DynamicQuantizeLinear"):
            _quantise(node, builder, guard)
            replaced.append(node)
        elif graphs.is_standard(node, "MatMulInteger"):
            product = _Product(node, known, builder).of_matrices()
        elif graphs.is_standard(node, "ConvInteger"):
            product = _Product(node, known, builder).of_convolution(guard)
        if product is None:
            continue

        nodes = [node]
        wanted = onnx.TensorProto.INT32
        if _casts_to_float(follower := followers.get(node.output[0])):
            nodes.append(follower)
            wanted = _FLOAT
        result, element_type = product
        if element_type != wanted:
            guard.watch_size(result)
        builder.give_name(builder.cast(result, element_type, wanted), nodes[-1].output[0])
        replaced += nodes
    return replaced


def _casts_to_float(node: onnx.NodeProto | None) -> TypeGuard[onnx.NodeProto]:
    if node is None or not graphs.is_standard(node, "Cast"):
        return False
    return bool(graphs.attributes(node)["to"] == _FLOAT)


def _quantise(node: onnx.NodeProto, builder: Builder, guard: Guard) -> None:
    """The steps of DynamicQuantizeLinear, each rounded as onnxruntime's kernel rounds it."""
    (data,) = node.input
    guard.watch_data(data, _FLOAT)
    highest = builder.node("ReduceMax", data, keepdims=0)
    lowest = builder.node("ReduceMin", data, keepdims=0)
    below_zero = builder.node("Neg", lowest)
    # The range is widened to include zero.
    width = builder.node("Max", builder.node("Sub", highest, lowest), highest, below_zero)

    has_width = builder.node("Greater", width, builder.floats(0))
    step = builder.node("Div", width, builder.floats(_STEPS))
    scale = builder.node("Where", has_width, step, builder.floats(1))
    zero = builder.node("QuantizeLinear", below_zero, scale, builder.constant(numpy.uint8(0)))
    integers = builder.node("QuantizeLinear", data, scale, zero)

    for value, name in zip((integers, scale, zero), node.output, strict=True):
        builder.give_name(value, name)


class _Product:
    """One MatMulInteger or ConvInteger. It gives a result and its type, or None if it must stay."""

    def __init__(self, node: onnx.NodeProto, known: Values, builder: Builder) -> None:
        self._node = node
        self._known = known
        self._builder = builder
        self._data, self._weight, self._data_zero, self._weight_zero = [*node.input, "", ""][:4]

    def of_matrices(self) -> tuple[str, int] | None:
        known = self._known
        if known[self._data].element_type == known[self._weight].element_type == _INT8:
            return None  # CUDA has a kernel for this one.
        if not self._is_one_number(self._data_zero):
            return None

        weight = self._centred_weight()
        shape = known[self._weight].shape or (None,)
        if weight is not None:
            axis = max(weight.ndim - 2, 0)
            element_type = _exact_type(_largest_sum(weight, axis))
        else:
            length = shape[max(len(shape) - 2, 0)]
            element_type = _exact_type(_STEPS * length if isinstance(length, int) else math.inf)

        left = self._centred(self._data, self._data_zero, element_type)
        right = self._centred(self._weight, self._weight_zero, element_type)
        return self._builder.node("MatMul", left, right), element_type

    def of_convolution(self, guard: Guard) -> tuple[str, int] | None:
        builder = self._builder
        shape = self._known[self._weight].fixed_shape
        geometry = products.geometry_of(self._node, shape) if shape else None
        if not shape or not geometry:
            return None
        if not self._is_one_number(self._data_zero) or not self._is_one_number(self._weight_zero):
            return None

        if (weight := self._centred_weight()) is not None:
            element_type = _exact_type(_largest_sum(weight.reshape(shape[0], -1), axis=1))
        else:
            element_type = _exact_type(_STEPS * math.prod(shape[1:]))

        data = self._centred(self._data, self._data_zero, element_type)
        weights = self._centred(self._weight, self._weight_zero, element_type)
        weights = builder.node("Transpose", weights, perm=[0, *range(2, len(shape)), 1])
        weights = products.matrix(builder, weights, geometry, shape[0])
        has_known_rank = self._known[self._data].shape is not None
        result = products.convolve(
            builder, guard, data, weights, geometry, shape[:1], has_known_rank=has_known_rank
        )
        guard.watch_size(result)
        return result, element_type

    def _is_one_number(self, zero: str) -> bool:
        return not zero or self._is_dynamic(zero) or self._known[zero].shape in ((), (1,))

    def _is_dynamic(self, name: str) -> bool:
        producer = self._known[name].producer
        return producer is not None and graphs.is_standard(producer, "DynamicQuantizeLinear")

    def _centred(self, integers: str, zero: str, element_type: int) -> str:
        """The integers less their zero point, as floats."""
        builder = self._builder
        if zero and self._is_dynamic(zero):  # One node at each run, in place of three.
            centred = builder.node("DequantizeLinear", integers, builder.floats(1), zero)
        else:  # onnxruntime computes these just once for a weight, unlike a DequantizeLinear.
            centred = builder.node("Cast", integers, to=_FLOAT)
            if zero:
                centred = builder.node("Sub", centred, builder.node("Cast", zero, to=_FLOAT))
        return builder.cast(centred, _FLOAT, element_type)

    def _centred_weight(self) -> Any:
        """The weight less its zero point, as an array; None unless the model itself holds both."""
        weight = self._known[self._weight].array()
        zero = self._known[self._weight_zero].array() if self._weight_zero else 0
        if weight is None or zero is None:
            return None
        return weight.astype("int16") - zero


def _largest_sum(weight: Any, axis: int) -> float:
    """The most that any of the weights along an axis add up to, of either sign."""
    positive = weight.clip(min=0).sum(axis, "int64")
    negative = positive - weight.sum(axis, "int64")
    return float(numpy.maximum(positive, negative).max(initial=0))


def _exact_type(largest_sum: float) -> int:
    """The type that holds each partial sum of a product, in whatever order it is added up.

    The data lie in a range of 255 around zero. So no such sum passes 255 times the weights' own.
    """
    if _STEPS * largest_sum <= _LARGEST_EXACT:
        return _FLOAT
    return onnx.TensorProto.DOUBLE
