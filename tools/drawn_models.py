"""Draws small convolutional models from a seed, for the tests of the rewrite for varying shapes.

Each knows how many of its convolutions the rewrite should replace, and by how many FusedConvs.
"""

import math
import random
from typing import NamedTuple

import numpy
import onnx
from onnx import TensorProto, helper, numpy_helper

_SMALLEST_SIZE = 24  # Leaves room for three layers of the largest kernel and stride.
_NEWEST_OPSET = 21  # That onnxruntime 1.20 takes.


class Drawn(NamedTuple):
    model: onnx.ModelProto
    feeds: list  # Each of other sizes.
    replaced: int
    kept: int  # Convolutions that the rewrite does not cover.
    fused: int
    doubled: int  # The FusedConvs that have no Relu to absorb.
    features: set  # Words for what was drawn.


def draw(seed):
    return _Drawing(seed).finish()


def draw_spoilt(seed):
    """A model whose runs meet NaN or infinities. Its counts of convolutions do not hold."""
    return _SpoiltDrawing(seed).finish()


class _Drawing:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.arrays = numpy.random.default_rng(seed)
        self.opset = self.random.randint(7, _NEWEST_OPSET)
        self.rank = self.random.choice([1, 2, 2, 3])
        self.dtype = self.random.choice(["float32"] * 4 + ["float16"])
        self.element_type = helper.np_dtype_to_tensor_dtype(numpy.dtype(self.dtype))
        self.ir_version = 3 if self.opset < 9 and self.chance(0.5) else 8
        self.features = {f"opset {self.opset}", f"rank {self.rank}", self.dtype}
        self.features.add(f"IR {self.ir_version}")

        self.nodes, self.initializers, self.functions = [], [], []
        self.inputs, self.outputs, self.overrides = [], [], {}
        self.weights = {}  # By shape, for sharing.
        self.names = self.replaced = self.kept = self.fused = self.doubled = 0

    def chance(self, probability, feature=None):
        happens = self.random.random() < probability
        if happens and feature:
            self.features.add(feature)
        return happens

    def pick(self, *features):
        feature = self.random.choice(features)
        self.features.add(feature)
        return feature

    def each_axis(self, low, high):
        return [self.random.randint(low, high) for _ in range(self.rank)]

    def name(self):
        self.names += 1
        return f"ortboot_{self.names}"  # As the rewrite would name its own.

    def node(self, operator, *inputs, **attributes):
        output = self.name()
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def info(self, name, shape=None):
        return helper.make_tensor_value_info(name, self.element_type, shape)

    def values(self, shape, scale=1.0):
        return numpy.array(self.arrays.standard_normal(shape) * scale, self.dtype)

    def initializer(self, array):
        tensor = numpy_helper.from_array(array, self.name())
        self.initializers.append(tensor)
        if self.ir_version == 3:
            self.inputs.append(
                helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            )
        return tensor.name

    def constant(self, array):
        sources = ["initializer", "Constant", "computed", "input"]
        if self.dtype == "float32":  # onnxruntime 1.26 crashes on the CPU with one in float16.
            sources.append("overridable")
        source = self.pick(*sources)
        if source == "Constant":
            return self.node("Constant", value=numpy_helper.from_array(array))
        if source == "computed":
            return self.node("Neg", self.initializer(numpy.array(-array)))
        name = self.initializer(array)
        if self.ir_version > 3 and source in ("overridable", "input"):
            self.inputs.append(self.info(name, array.shape))
            self.overrides[name] = numpy.array(array / 2, self.dtype)
            if source == "input":
                self.initializers.pop()
        return name

    def weight(self, shape):
        if shape in self.weights:
            self.features.add("shared weight")
        else:
            self.weights[shape] = self.constant(self.values(shape, math.prod(shape[1:]) ** -0.5))
        return self.weights[shape]

    def finish(self):
        first_channels = channels = self.random.choice([1, 2, 4])
        sizes = [f"size{axis}" for axis in range(self.rank)]
        self.inputs.append(self.info("x", ["batch", channels, *sizes]))
        x = "x"
        for _ in range(self.random.randint(1, 3)):
            x, channels = self.layer(x, channels)
        self.outputs.append(self.last_output(x))

        if self.chance(0.15, "unsorted"):
            self.random.shuffle(self.nodes)
        graph = helper.make_graph(self.nodes, "drawn", self.inputs, self.outputs, self.initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        if self.functions:
            opsets.append(helper.make_opsetid("local", 1))
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=self.ir_version, functions=self.functions
        )
        helper.set_model_props(model, {"characters": "a\nb"})

        feeds = []
        for batch in (1, 3):
            shape = [batch, first_channels, *self.each_axis(_SMALLEST_SIZE, _SMALLEST_SIZE + 5)]
            feeds.append({"x": self.input(shape), **self.overrides})
        counts = self.replaced, self.kept, self.fused, self.doubled
        return Drawn(model, feeds, *counts, self.features)

    def input(self, shape):
        return self.values(shape)

    def last_output(self, x):
        return self.info(x, [None] * (2 + self.rank))

    def layer(self, x, before):
        after = self.random.choice([before, before, 2, 4])
        transposed = ("tiling", "transposed", "transposed", "padded_by_itself")
        kind = self.pick(*["general"] * 4, "pointwise", *transposed)
        if kind in transposed and self.replaced + self.kept:
            kind = "general"  # To keep the tensors small.
        operator, shape, attributes = getattr(self, kind)(before, after)
        if self.chance(0.5):
            attributes["kernel_shape"] = shape[2:]

        inputs = [x, self.weight(tuple(shape))]
        if self.chance(0.5, "bias"):
            inputs.append(self.constant(self.values([after])))

        place = self.pick("graph", "graph", "graph", "If", "Loop", "function")
        if place == "function" and self.ir_version < 8:
            place = "graph"
        y = getattr(self, f"in_{place.lower()}")(operator, inputs, attributes)
        y, has_relu = self.followers(y, after)

        copies = 2 if place == "If" else 1
        if kind == "padded_by_itself":
            self.kept += copies
            return y, after
        self.replaced += copies
        if kind == "general" and self.is_short(attributes):
            self.features.add("short")
        elif kind == "general":
            self.fused += copies
            if not has_relu or place not in ("graph", "function"):
                self.doubled += copies
        return y, after

    def is_short(self, attributes):
        """Whether this Conv becomes a MatMul."""
        is_padded_by_itself = attributes.get("auto_pad", "").startswith("SAME")
        return attributes["strides"] == [1] and attributes["group"] == 1 and not is_padded_by_itself

    def pointwise(self, before, after):
        attributes = {}
        if self.chance(0.3):
            attributes["auto_pad"] = self.random.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
        return "Conv", [after, before, *[1] * self.rank], attributes

    def general(self, before, after):
        group = self.random.choice([1, math.gcd(before, after)])
        kernel, strides = self.each_axis(1, 3), self.each_axis(1, 2)
        attributes = {"group": group, "strides": strides}
        padding = self.pick("pads", "no pads", "SAME_UPPER", "SAME_LOWER", "VALID")
        if padding == "pads":
            attributes["pads"] = self.each_axis(0, 2) + self.each_axis(0, 2)
        elif padding != "no pads":
            attributes["auto_pad"] = padding
        if not padding.startswith("SAME") and self.chance(0.3, "dilations"):
            attributes["dilations"] = [3 - stride for stride in strides]
        if group > 1:
            self.features.add("groups")

        if group == 1 and max(kernel + strides) == 1 and not any(attributes.get("pads", [])):
            kernel[0] = 2
        return "Conv", [after, before // group, *kernel], attributes

    def tiling(self, before, after):
        kernel = self.each_axis(1, 3)
        return "ConvTranspose", [before, after, *kernel], {"strides": kernel}

    def transposed(self, before, after):
        group = self.random.choice([1, math.gcd(before, after)])
        if group > 1:
            self.features.add("transposed groups")
        strides = self.each_axis(1, 3 if self.rank < 3 else 2)
        attributes = {"group": group, "strides": strides}
        if self.chance(0.5):
            attributes["pads"] = self.each_axis(0, 2) + self.each_axis(0, 2)
        if self.chance(0.4, "output_padding"):
            attributes["output_padding"] = [self.random.randrange(stride) for stride in strides]
        if self.chance(0.3, "transposed dilations"):
            attributes["dilations"] = self.each_axis(1, 2)
        return "ConvTranspose", [before, after // group, *self.each_axis(1, 4)], attributes

    def padded_by_itself(self, before, after):
        attributes = {"strides": [1] * self.rank, "auto_pad": "SAME_UPPER"}
        return "ConvTranspose", [before, after, *[3] * self.rank], attributes

    def in_graph(self, operator, inputs, attributes):
        return self.node(operator, *inputs, **attributes)

    def in_function(self, operator, inputs, attributes):
        """The attributes come from the call, or else from the function's defaults."""
        formals = [f"formal{index}" for index in range(len(inputs))]
        conv = helper.make_node(operator, formals, ["result"])
        given, defaults = {}, []
        for key, value in attributes.items():
            attribute = helper.make_attribute(key, value)
            conv.attribute.add(name=key, type=attribute.type, ref_attr_name=key)
            if self.chance(0.3, "default attribute"):
                defaults.append(attribute)
            else:
                given[key] = value

        name = self.name()
        opsets = [helper.make_opsetid("", self.opset)]
        self.functions.append(
            helper.make_function(
                "local", name, formals, ["result"], [conv], opsets, list(given), defaults
            )
        )
        return self.node(name, *inputs, domain="local", **given)

    def in_if(self, operator, inputs, attributes):
        branches = {}
        for key in ("then_branch", "else_branch"):  # The two use the same names.
            names = [f"{name}{self.names}" for name in ("conv", "result")]
            nodes = [
                helper.make_node(operator, inputs, names[:1], **attributes),
                helper.make_node("Neg" if branches else "Identity", names[:1], names[1:]),
            ]
            branches[key] = helper.make_graph(nodes, key, [], [self.info(names[1])])
        condition = self.name()
        self.inputs.append(helper.make_tensor_value_info(condition, TensorProto.BOOL, []))
        self.overrides[condition] = numpy.array(self.chance(0.5))
        return self.node("If", condition, **branches)

    def in_loop(self, operator, inputs, attributes):
        turn, goes_on, still, carried, result = (self.name() for _ in range(5))
        flags = [helper.make_tensor_value_info(n, TensorProto.BOOL, []) for n in (goes_on, still)]
        body = helper.make_graph(
            [
                helper.make_node("Identity", [goes_on], [still]),
                helper.make_node(operator, [carried, *inputs[1:]], [result], **attributes),
            ],
            "body",
            [
                helper.make_tensor_value_info(turn, TensorProto.INT64, []),
                flags[0],
                self.info(carried, [None] * (2 + self.rank)),
            ],
            [flags[1], self.info(result, [None] * (2 + self.rank))],
        )
        once, true = self.initializer(numpy.array(1)), self.initializer(numpy.array(True))
        return self.node("Loop", once, true, inputs[0], body=body)

    def followers(self, y, channels):
        """Returns the result, and whether only scalings by constants lie before a Relu."""
        can_absorb = True
        for _ in range(self.random.choice([0, 0, 1, 2])):
            y, is_constant = self.scaling(y, channels)
            can_absorb &= is_constant and self.dtype == "float32"

        if self.chance(0.15, "read twice"):
            self.outputs.append(self.info(self.node("Neg", y), [None] * (2 + self.rank)))
            can_absorb = False
        if not self.chance(0.5, "Relu"):
            return self.node("Tanh", y), False
        if self.chance(0.15, "inner output"):
            self.outputs.append(self.info(y, [None] * (2 + self.rank)))
            can_absorb = False
        return self.node("Relu", y), can_absorb

    def scaling(self, y, channels):
        operator = self.pick("BatchNormalization", "Mul", "Add")
        if operator == "BatchNormalization":
            arrays = [self.values([channels]) for _ in range(3)]
            arrays.append(abs(self.values([channels])) + 1)
            operands = [self.constant(array) for array in arrays]
            y = self.node(operator, y, *operands, epsilon=self.random.choice([1e-5, 0.5]))
        else:
            shapes = [[], [1], [channels, *[1] * self.rank], [1, channels, *[1] * self.rank]]
            operands = [self.constant(self.values(self.random.choice(shapes)))]
            y = self.node(operator, *self.random.sample([y, *operands], 2))

        return y, all(name not in self.overrides for name in operands)


class _SpoiltDrawing(_Drawing):
    def __init__(self, seed):
        super().__init__(seed)
        self.fault = self.pick("bad input", "huge input", "bad weight", "bad operator")
        self.value = float(self.pick("nan", "inf", "-inf"))

    def spoilt(self, array):
        array.flat[self.random.randrange(array.size)] = self.value
        return array

    def input(self, shape):
        """Only the first image of a batch is spoilt."""
        x = self.values(shape)
        if self.fault == "bad input":
            self.spoilt(x[0])
        if self.fault == "huge input":
            x[0] = numpy.sign(x[0]) * numpy.finfo(self.dtype).max
        return x

    def constant(self, array):
        if self.fault == "bad weight" and self.chance(0.5):
            self.spoilt(array)
        return super().constant(array)

    def layer(self, x, before):
        if self.fault == "bad operator" and self.chance(0.7):
            # Of the values, one in a thousand or so is below the limit.
            x = self.node("Add", x, self.initializer(numpy.array(3, self.dtype)))
            if self.chance(0.5, "Relu before"):
                x = self.node("Relu", x)
            x = self.node(self.pick("Sqrt", "Log", "Reciprocal"), x)
        return super().layer(x, before)

    def last_output(self, x):
        kind = self.pick("floats", "floats", "ArgMax", "booleans", "sequence")
        if kind == "ArgMax":
            largest = self.node("ArgMax", x, axis=2)
            return helper.make_tensor_value_info(largest, TensorProto.INT64, None)
        if kind == "booleans":
            is_small = self.node("Less", x, self.initializer(numpy.array(0.1, self.dtype)))
            return helper.make_tensor_value_info(is_small, TensorProto.BOOL, None)
        if kind == "sequence" and self.opset >= 11:
            sequence = self.node("SequenceConstruct", x)
            return helper.make_tensor_sequence_value_info(sequence, self.element_type, None)
        return super().last_output(x)
