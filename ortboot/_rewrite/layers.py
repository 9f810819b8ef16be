"""Finds the convolutions that can be replaced, each with the nodes after it that it can absorb."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

import onnx

from . import graphs
from .values import Value, Values

_ELEMENT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
_SPATIAL_RANKS = (1, 2, 3)  # Those that cuDNN has.
_LONGEST_SHORT = 5  # A MatMul needs the input once for each element of the kernel.


class Kind(enum.Enum):
    POINTWISE = enum.auto()  # A Conv in which each output position reads one input position.
    SHORT = enum.auto()  # A Conv along one axis, with a short kernel and no stride or groups.
    TRANSPOSED = enum.auto()  # A ConvTranspose.
    GENERAL = enum.auto()  # Any other Conv.


class Layer(NamedTuple):
    """A convolution, and what is replaced along with it.

    Attributes:
        kind: Which replacement it gets.
        conv: The Conv or ConvTranspose.
        scalings: The nodes that follow it in a row, and scale or shift each channel by a constant.
        relu: The Relu that follows those, where the replacement has one built in.
        known: The values of its graph.
        has_scaling_left: It is in half precision, and a scaling follows that is left in place.
    """

    kind: Kind
    conv: onnx.NodeProto
    scalings: list[onnx.NodeProto]
    relu: onnx.NodeProto | None
    known: Values
    has_scaling_left: bool = False

    @property
    def nodes(self) -> list[onnx.NodeProto]:
        if self.relu:
            return [self.conv, *self.scalings, self.relu]
        return [self.conv, *self.scalings]

    @property
    def element_type(self) -> int:
        return self.known[self.conv.input[1]].element_type

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return self.known[self.conv.input[1]].fixed_shape or ()

    @property
    def kernel(self) -> tuple[int, ...]:
        return self.weight_shape[2:]

    @property
    def groups(self) -> int:
        return int(graphs.attributes(self.conv).get("group", 1))

    @property
    def channel_axis(self) -> int:
        """The weight's axis for the output's channels."""
        if self.kind is Kind.TRANSPOSED:
            return 1
        return 0

    @property
    def channels(self) -> int:
        if self.kind is Kind.TRANSPOSED:
            return self.weight_shape[1] * self.groups
        return self.weight_shape[0]

    @property
    def output(self) -> str:
        return str(self.nodes[-1].output[0])

    @property
    def output_shape(self) -> tuple[int | str | None, ...]:
        inferred = self.known[self.conv.output[0]].shape
        return inferred or (None, self.channels, *(None for _ in self.kernel))


def find(graph: onnx.GraphProto, known: Values) -> list[Layer]:
    """The layers of one graph, without those of its subgraphs."""
    followers = graphs.sole_readers(graph)
    dequantised = {n.output[0] for n in graph.node if n.op_type == "DequantizeLinear"}
    found = []
    for node in graph.node:
        kind = _kind_of(node, known)
        if kind and node.input[0] in dequantised and node.input[1] not in dequantised:
            continue  # onnxruntime quantises such a weight itself, but only for a convolution.
        if kind:
            found.append(_with_followers(Layer(kind, node, [], None, known), followers))
    return found


def _kind_of(node: onnx.NodeProto, known: Values) -> Kind | None:
    """None for a node that stays as it is."""
    if not graphs.is_standard(node, "Conv", "ConvTranspose"):
        return None
    weight = known[node.input[1]]
    if weight.element_type not in _ELEMENT_TYPES or weight.fixed_shape is None:
        return None
    is_half = weight.element_type == onnx.TensorProto.FLOAT16
    if is_half and any(known[name].is_overridable for name in node.input if name):
        return None  # onnxruntime 1.26 crashes on a Cast of such a value to float32.
    kernel = list(weight.fixed_shape[2:])
    if len(kernel) not in _SPATIAL_RANKS:
        return None

    attributes = graphs.attributes(node)
    ones = [1] * len(kernel)
    strides = attributes.get("strides") or ones
    if node.op_type == "Conv":
        is_plain = attributes.get("group", 1) == 1 and not any(attributes.get("pads", []))
        if is_plain and kernel == ones and strides == ones:
            return Kind.POINTWISE
        return Kind.SHORT if _is_short(kernel, attributes) else Kind.GENERAL

    # Releases of onnxruntime differ in how they work the padding out from these.
    if "output_shape" in attributes:
        return None
    if attributes.get("auto_pad", b"").startswith(b"SAME"):
        is_dilated = (attributes.get("dilations") or ones) != ones
        if kernel != strides or is_dilated or any(attributes.get("output_padding", [])):
            return None
    return Kind.TRANSPOSED


def _is_short(kernel: list[int], attributes: dict[str, Any]) -> bool:
    if len(kernel) > 1 or kernel[0] > _LONGEST_SHORT or attributes.get("group", 1) > 1:
        return False
    if attributes.get("auto_pad", b"").startswith(b"SAME"):
        return False
    return bool((attributes.get("strides") or [1]) == [1])


def _with_followers(layer: Layer, followers: dict[str, onnx.NodeProto]) -> Layer:
    """onnxruntime folds scalings into a Conv by itself, but not into what replaces one."""
    while node := followers.get(layer.output):
        if layer.kind is Kind.GENERAL and graphs.is_standard(node, "Relu"):
            return layer._replace(relu=node)
        if not _is_scaling(node, layer):
            break
        if layer.element_type == onnx.TensorProto.FLOAT16:
            return layer._replace(has_scaling_left=True)
        if layer.kind is Kind.TRANSPOSED and layer.groups > 1:
            break  # No one axis of its weight has the output's channels.
        layer = layer._replace(scalings=[*layer.scalings, node])
    return layer


def _is_scaling(node: onnx.NodeProto, layer: Layer) -> bool:
    operands = [layer.known[name] for name in node.input if name and name != layer.output]
    if not all(operand.is_constant and operand.element_type for operand in operands):
        return False
    if any(operand.is_overridable for operand in operands):
        return False  # It would have to be folded in again at each run.

    if graphs.is_standard(node, "Add", "Mul"):
        return _is_per_channel(operands[0], layer)
    if graphs.is_standard(node, "BatchNormalization"):
        is_training = any(node.output[1:]) or graphs.attributes(node).get("training_mode")
        return not is_training and all(one.shape == (layer.channels,) for one in operands)
    return False


def _is_per_channel(operand: Value, layer: Layer) -> bool:
    """Whether it broadcasts over the layer's output as one number, or as one for each channel."""
    shape = operand.fixed_shape
    rank = len(layer.weight_shape)
    if shape is None or len(shape) > rank:
        return False
    batch, channels, *spatial = (1,) * (rank - len(shape)) + shape
    return batch == 1 and channels in (1, layer.channels) and all(size == 1 for size in spatial)
