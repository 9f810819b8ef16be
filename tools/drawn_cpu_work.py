"""Draws models of one operator that onnxruntime leaves on the CPU, for the tests of its rewrite.

A whole quantised model amplifies rounding, so each of these has a single product. Its outputs are
all the values on the way: the quantised input, its scale and zero point, and the integer result.
"""

import math
import random
from typing import NamedTuple

import numpy
import onnx
from onnx import TensorProto, helper, numpy_helper

OPERATORS = ("MatMulInteger", "ConvInteger", "STFT")
_NEWEST_OPSET = 21  # That onnxruntime 1.20 takes.


class Drawn(NamedTuple):
    model: onnx.ModelProto
    # The same, with unsigned weights. With signed ones, a CPU without VNNI saturates its sums.
    reference: onnx.ModelProto
    feeds: list  # Each of other sizes.
    features: set  # Words for what was drawn.


def draw(operator, seed):
    drawing = _Drawing(seed, may_be_signed=True)
    model = drawing.finish(operator)
    reference = _Drawing(seed, may_be_signed=False).finish(operator)
    return Drawn(model, reference, drawing.feeds, drawing.features)


def agree(actual, expected):
    """Integers, and the floats that come of them, are equal. A spectrum is within rounding."""
    for ours, theirs in zip(actual, expected, strict=True):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return False
    if len(expected) > 1:
        return all(map(numpy.array_equal, actual, expected))
    return bool(abs(actual[0] - expected[0]).max() <= 2e-6 * abs(expected[0]).max())


class _Drawing:
    def __init__(self, seed, may_be_signed):
        self.random = random.Random(seed)
        self.arrays = numpy.random.default_rng(seed)
        self.may_be_signed = may_be_signed
        self.nodes, self.initializers, self.inputs, self.outputs = [], [], [], []
        self.feeds = [{}, {}, {}]
        self.features = set()

    def pick(self, *features):
        feature = self.random.choice(features)
        self.features.add(feature)
        return feature

    def finish(self, operator):
        opset = self.random.randint(17 if operator == "STFT" else 11, _NEWEST_OPSET)
        {"MatMulInteger": self.matmul, "ConvInteger": self.conv, "STFT": self.stft}[operator]()
        outputs = map(helper.make_empty_tensor_value_info, self.outputs)
        graph = helper.make_graph(self.nodes, "drawn", self.inputs, outputs, self.initializers)
        opsets = [helper.make_opsetid("", opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)

    def node(self, operator, inputs, outputs, **attributes):
        self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))

    def input(self, name, shape, arrays):
        element_type = helper.np_dtype_to_tensor_dtype(arrays[0].dtype)
        self.inputs.append(helper.make_tensor_value_info(name, element_type, shape))
        for feed, array in zip(self.feeds, arrays, strict=True):
            feed[name] = array

    def constant(self, name, array):
        self.initializers.append(numpy_helper.from_array(numpy.asarray(array), name))
        return name

    def activations(self, shape):
        x = self.arrays.standard_normal(shape, "float32")
        kind = self.pick("normal", "positive", "negative", "zeros", "ties", "level", "tiny")
        if kind == "positive":
            return abs(x) + 1
        if kind == "negative":
            return -abs(x) - 1
        if kind == "zeros":
            return 0 * x
        if kind == "ties":  # The scale is 1, and half of the values lie between two integers.
            x = (self.arrays.integers(-255, 256, shape) / 2).astype("float32")
            x.flat[0], x.flat[-1] = -127.5, 127.5
        if kind == "level":  # Nearly all become 255, which makes the largest sums.
            return 1 + abs(x) / 200
        return x * numpy.float32(1e-30) if kind == "tiny" else x

    def quantised_input(self, name, declared, shapes):
        self.input(name, declared, [self.activations(shape) for shape in shapes])
        outputs = [f"{name} {part}" for part in ("integers", "scale", "zero")]
        self.node("DynamicQuantizeLinear", [name], outputs)
        self.outputs += outputs
        return outputs[0], outputs[2]

    def weight(self, shape, zero_shape, can_be_signed=True):
        """The names of the weight, and of its zero point."""
        is_signed = self.pick("signed", "unsigned") == "signed" and can_be_signed
        low = 250 if self.pick("any weights", "any weights", "large") == "large" else 0
        weight = self.arrays.integers(low, 256, shape)
        zero = self.arrays.integers(0, 256 - low, zero_shape)
        if is_signed and self.may_be_signed:
            weight, zero = ((array - 128).astype("int8") for array in (weight, zero))
        else:
            weight, zero = (array.astype("uint8") for array in (weight, zero))

        source = self.pick("initializer", "initializer", "Constant", "computed")
        if source == "Constant":
            self.node("Constant", [], ["w"], value=numpy_helper.from_array(weight))
        elif source == "computed":
            self.node("Transpose", [self.constant("transposed", weight.T)], ["w"])
        else:
            self.constant("w", weight)
        return "w", self.constant("w zero", zero)

    def product(self, operator, data, weight, **attributes):
        self.node(operator, [data[0], weight[0], data[1], weight[1]], ["y"], **attributes)
        if self.pick("int32", "Cast") == "Cast":
            self.node("Cast", ["y"], ["floats"], to=TensorProto.FLOAT)
        self.outputs.append(self.nodes[-1].output[0])

    def matmul(self):
        inner = self.random.choice([1, 7, 64, 258, 259, 384, 1536, 5000])
        columns = self.random.randint(1, 9)
        free = ["rows", "more"][: self.random.randint(0, 2)]
        shapes = [[*(self.random.randint(1, 5) for _ in free), inner] for _ in self.feeds]
        data = self.quantised_input("x", [*free, inner], shapes)

        other = self.pick("one zero point", "by column", "two activations")
        if other == "two activations":
            declared = [self.random.choice([inner, "inner"]), columns]
            weight = self.quantised_input("z", declared, [[inner, columns]] * len(self.feeds))
        else:
            weight = self.weight([inner, columns], [columns] if other == "by column" else [])
        self.product("MatMulInteger", data, weight)

    def conv(self):
        rank = self.random.choice([1, 1, 2, 2, 3])
        self.features.add(f"rank {rank}")

        def each_axis(low, high):
            return [self.random.randint(low, high) for _ in range(rank)]

        groups = self.random.choice([1, 1, 2, 3])
        inputs = self.random.choice([1, 2, 5, 300 if rank == 1 else 40])
        kernel = each_axis(1, 3)
        attributes = {"group": groups}
        padding = self.pick("pads", "pads", "no pads", "SAME_UPPER", "SAME_LOWER", "VALID")
        if padding == "pads":
            attributes["pads"] = each_axis(0, 2) + each_axis(0, 2)
        elif padding != "no pads":
            attributes["auto_pad"] = padding
        if not padding.startswith("SAME"):
            attributes |= {"strides": each_axis(1, 3), "dilations": each_axis(1, 2)}
        if groups > 1:
            self.features.add("groups")
        if math.prod(kernel) == 1:
            self.features.add("pointwise")

        declared = ["batch", groups * inputs, *(f"size{axis}" for axis in range(rank))]
        if self.pick("rank known", "rank known", "rank unknown") == "rank unknown":
            declared = None
        shapes = [[batch, groups * inputs, *each_axis(5, 8)] for batch in (1, 2, 3)]
        data = self.quantised_input("x", declared, shapes)
        # Not every release has a ConvInteger for signed weights.
        shape = [groups * self.random.randint(1, 3), inputs, *kernel]
        weight = self.weight(shape, [], can_be_signed=False)
        self.product("ConvInteger", data, weight, **attributes)

    def stft(self):
        dtype = self.pick("float32", "float32", "float64")
        length = self.random.choice([2, 7, 16, 20, 64, 400])
        step = numpy.array(self.random.randint(1, length + 3))
        last = [1] if self.pick("three axes", "two axes") == "three axes" else []
        sizes = [length, length + step * 3, length + self.random.randint(0, 300)]
        shapes = [[batch, size, *last] for batch, size in enumerate(sizes, 1)]
        signals = [self.arrays.standard_normal(shape).astype(dtype) for shape in shapes]
        self.input("x", ["batch", "samples", *last], signals)

        if self.pick("fixed step", "step as input") == "fixed step":
            self.constant("step", step)
        else:
            self.input("step", [], [step] * len(self.feeds))

        given = self.pick("window", "length", "window and length", "window as input")
        window = self.arrays.random(length).astype(dtype)
        if given == "window as input":
            self.input("window", [length], [window] * len(self.feeds))
        elif "window" in given:
            self.constant("window", window)
        if "length" in given:
            self.constant("length", length)

        optional = [name if name in given else "" for name in ("window", "length")]
        onesided = self.pick("one side", "both sides") == "one side"
        self.node("STFT", ["x", "step", *optional], ["y"], onesided=int(onesided))
        self.outputs.append("y")
