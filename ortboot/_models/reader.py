"""Reads a model's graphs into plain data, without the onnx package. Weights are not read."""

from __future__ import annotations

import collections
import math
import struct
from typing import Any, NamedTuple

from . import protobuf
from .protobuf import Message

# Element types, in onnx.proto.
FLOAT = 1
UINT8 = 2
INT8 = 3
UINT16 = 4
INT16 = 5
INT32 = 6
INT64 = 7
BOOL = 9
FLOAT16 = protobuf.FLOAT16
DOUBLE = 11
UINT32 = 12
UINT64 = 13

# The numbers of the fields that `protobuf` does not name.
_MODEL_IR_VERSION = 1
_FUNCTION_NAME = 1
_FUNCTION_INPUT = 4
_FUNCTION_OUTPUT = 5
_FUNCTION_DOMAIN = 10
_FUNCTION_DEFAULT = 11
_FUNCTION_OVERLOAD = 13
_GRAPH_OUTPUT = 12
_NODE_INPUT = 1
_NODE_OUTPUT = 2
_NODE_NAME = 3
_NODE_DOMAIN = 7
_NODE_OVERLOAD = 8
_ATTRIBUTE_STRING = 4
_ATTRIBUTE_INTEGERS = 8
_ATTRIBUTE_REFERENCE = 21
_TENSOR_DIMENSIONS = 1
_TENSOR_FLOATS = 4
_TENSOR_INT32S = 5
_TENSOR_INT64S = 7
_TENSOR_NAME = 8
_TENSOR_RAW = 9
_VALUE_NAME = 1
_TYPE_SEQUENCE = 4
_TYPE_OPTIONAL = 9
_ELEMENT_TYPE = 1

_RAW_FORMATS = {FLOAT: "f", FLOAT16: "e", INT32: "i", INT64: "q"}
_MOST_NUMBERS = 4096  # A larger constant is a weight.
_MOST_FLOATS = 16
_FIRST_WITH_DEFAULT_INPUTS = 4  # From this IR version on, a run may replace such an initializer.

_Fields = dict[int, list[Any]]


class Tensor(NamedTuple):
    """A constant. Its `numbers` are None if they were not read."""

    type: int
    shape: list[int]
    numbers: list[float] | None


class Reference(NamedTuple):
    """An attribute in a function, which stands for an attribute of the function's caller."""

    name: str


class Node(NamedTuple):
    """One operator, with the names of its values. An input or output that is left out is "".

    Attributes:
        attributes: Each is an int, a list of ints, a str, a `Tensor`, a `Graph` or a `Reference`.
            Any other is None.
        reads: Its inputs, and all that its subgraphs read.
        name: As a session's record of its nodes has it.
    """

    operator: str
    domain: str
    overload: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    reads: set[str]
    name: str = ""

    @property
    def subgraphs(self) -> list[Graph]:
        return _subgraphs(self.attributes)


class Graph(NamedTuple):
    """A graph, a subgraph or a function's body. `inputs` has element types, 0 where unknown."""

    nodes: list[Node]
    inputs: dict[str, int]
    outputs: list[str]
    constants: dict[str, Tensor]


class Function(NamedTuple):
    body: Graph
    defaults: dict[str, Any]


class Model(NamedTuple):
    """A whole model.

    Attributes:
        functions: By domain, name and overload.
        nodes: Those of every graph and function.
        has_empty_tensor: An input or an output is declared with a size of 0.
    """

    graph: Graph
    functions: dict[tuple[str, str, str], Function]
    nodes: list[Node]
    has_empty_tensor: bool


def read(data: protobuf.Data) -> Model:
    """Raises one of `protobuf.ERRORS` for what is no ONNX model."""
    fields = _fields(Message(data, 0, len(data)))
    (message,) = fields[protobuf.MODEL_GRAPH]
    graph = _graph(message)
    has_default_inputs = _integer(fields, _MODEL_IR_VERSION) >= _FIRST_WITH_DEFAULT_INPUTS
    for name in graph.inputs.keys() & graph.constants.keys():
        if has_default_inputs:
            del graph.constants[name]
        else:
            del graph.inputs[name]

    functions = dict(map(_function, fields[protobuf.MODEL_FUNCTION]))
    nodes = list(graph.nodes)
    for function in functions.values():
        nodes += function.body.nodes
    for node in nodes:  # It grows as subgraphs turn up.
        for subgraph in node.subgraphs:
            nodes += subgraph.nodes
    return Model(graph, functions, nodes, _has_empty_tensor(message))


def _has_empty_tensor(graph: Message) -> bool:
    for value in [*graph.messages(protobuf.GRAPH_INPUT), *graph.messages(_GRAPH_OUTPUT)]:
        shape = (protobuf.VALUE_TYPE, protobuf.TYPE_TENSOR, protobuf.TENSOR_TYPE_SHAPE)
        for dimension in value.messages(*shape, protobuf.SHAPE_DIMENSION):
            if 0 in dimension.integers(protobuf.DIMENSION_SIZE):
                return True
    return False


def _graph(message: Message) -> Graph:
    fields = _fields(message)
    nodes = [_node(node) for node in fields[protobuf.GRAPH_NODE]]
    inputs = {}
    for value in map(_fields, fields[protobuf.GRAPH_INPUT]):
        inputs[_text(value, _VALUE_NAME)] = _element_type(value[protobuf.VALUE_TYPE])
    outputs = [_text(_fields(value), _VALUE_NAME) for value in fields[_GRAPH_OUTPUT]]
    constants = {}
    for tensor in map(_fields, fields[protobuf.GRAPH_INITIALIZER]):
        constants[_text(tensor, _TENSOR_NAME)] = _tensor(tensor)
    return Graph(nodes, inputs, outputs, constants)


def _element_type(types: list[Message]) -> int:
    """That of a tensor, or of the tensors in a sequence or an optional."""
    for fields in map(_fields, types):
        for tensor in fields[protobuf.TYPE_TENSOR]:
            return _integer(_fields(tensor), _ELEMENT_TYPE)
        for container in fields[_TYPE_SEQUENCE] + fields[_TYPE_OPTIONAL]:
            return _element_type(_fields(container)[_ELEMENT_TYPE])
    return 0


def _function(message: Message) -> tuple[tuple[str, str, str], Function]:
    fields = _fields(message)
    nodes = [_node(node) for node in fields[protobuf.FUNCTION_NODE]]
    inputs = dict.fromkeys(_texts(fields, _FUNCTION_INPUT), 0)
    body = Graph(nodes, inputs, _texts(fields, _FUNCTION_OUTPUT), {})
    defaults = dict(map(_attribute, fields[_FUNCTION_DEFAULT]))

    domain = _text(fields, _FUNCTION_DOMAIN)
    key = (domain, _text(fields, _FUNCTION_NAME), _text(fields, _FUNCTION_OVERLOAD))
    return key, Function(body, defaults)


def _node(message: Message) -> Node:
    fields = _fields(message)
    inputs = _texts(fields, _NODE_INPUT)
    attributes = dict(map(_attribute, fields[protobuf.NODE_ATTRIBUTE]))
    reads = set(inputs)
    for subgraph in _subgraphs(attributes):
        used = set(subgraph.outputs).union(*(node.reads for node in subgraph.nodes))
        made = {name for node in subgraph.nodes for name in node.outputs}
        reads |= used.difference(made, subgraph.inputs, subgraph.constants)

    return Node(
        operator=_text(fields, protobuf.NODE_OPERATOR),
        domain=_text(fields, _NODE_DOMAIN),
        overload=_text(fields, _NODE_OVERLOAD),
        inputs=inputs,
        outputs=_texts(fields, _NODE_OUTPUT),
        attributes=attributes,
        reads=reads - {""},
        name=_text(fields, _NODE_NAME).encode("latin-1").decode(errors="replace"),
    )


def _subgraphs(attributes: dict[str, Any]) -> list[Graph]:
    return [value for value in attributes.values() if isinstance(value, Graph)]


def _attribute(message: Message) -> tuple[str, Any]:
    fields = _fields(message)
    name = _text(fields, protobuf.ATTRIBUTE_NAME)
    if reference := _text(fields, _ATTRIBUTE_REFERENCE):
        return name, Reference(reference)
    if graphs := fields[protobuf.ATTRIBUTE_GRAPH]:
        return name, _graph(graphs[-1])
    if tensors := fields[protobuf.ATTRIBUTE_TENSOR]:
        return name, _tensor(_fields(tensors[-1]))
    if fields[_ATTRIBUTE_INTEGERS]:
        return name, _integers(fields, _ATTRIBUTE_INTEGERS)
    if fields[protobuf.ATTRIBUTE_INTEGER]:
        return name, _integer(fields, protobuf.ATTRIBUTE_INTEGER)
    if name == "value_float":
        # `Message` leaves out fields of a fixed size. This one follows the name, with the key 0x15.
        number = bytes(message).partition(b"value_float\x15")[2][:4]
        return name, Tensor(FLOAT, [], _unpacked(number, "f") or None)
    return name, _text(fields, _ATTRIBUTE_STRING) or None


def _tensor(fields: _Fields) -> Tensor:
    kind = _integer(fields, protobuf.TENSOR_TYPE)
    shape = _integers(fields, _TENSOR_DIMENSIONS)
    count = math.prod(shape)
    most = _MOST_NUMBERS if kind in (INT32, INT64) else _MOST_FLOATS
    if kind not in _RAW_FORMATS or count > most:
        return Tensor(kind, shape, None)

    numbers: list[float]
    if raw := fields[_TENSOR_RAW]:
        numbers = _unpacked(bytes(raw[-1]), _RAW_FORMATS[kind])
    elif kind == FLOAT:
        numbers = _unpacked(b"".join(map(bytes, fields[_TENSOR_FLOATS])), "f")
    elif kind == FLOAT16:  # Each is kept as the integer that has its bits.
        bits = [(one & 0xFFFF).to_bytes(2, "little") for one in _integers(fields, _TENSOR_INT32S)]
        numbers = _unpacked(b"".join(bits), "e")
    else:
        numbers = [*_integers(fields, _TENSOR_INT32S), *_integers(fields, _TENSOR_INT64S)]

    if len(numbers) != count:  # They lie in another file.
        return Tensor(kind, shape, None)
    return Tensor(kind, shape, numbers)


def _unpacked(data: bytes, code: str) -> list[float]:
    if len(data) % struct.calcsize(code):
        raise ValueError("a tensor is cut off")
    return [number for (number,) in struct.iter_unpack(f"<{code}", data)]


def _fields(message: Message) -> _Fields:
    fields: _Fields = collections.defaultdict(list)
    if not isinstance(message, Message):
        raise ValueError("this is no ONNX model")
    for number, value in message.fields():
        fields[number].append(value)
    return fields


def _texts(fields: _Fields, number: int) -> list[str]:
    """onnxruntime takes names that are not UTF-8. Latin-1 keeps any two of them apart."""
    return [bytes(text).decode("latin-1") for text in fields[number] if isinstance(text, Message)]


def _text(fields: _Fields, number: int) -> str:
    texts = _texts(fields, number)
    return texts[-1] if texts else ""


def _integers(fields: _Fields, number: int) -> list[int]:
    """Signed, whether they come one by one or packed."""
    values = []
    for value in fields[number]:
        if isinstance(value, int):
            values.append(value)
        else:
            values += _varints(bytes(value))
    return [value - 2**64 if value >= 2**63 else value for value in values]


def _integer(fields: _Fields, number: int) -> int:
    integers = _integers(fields, number)
    return integers[-1] if integers else 0


def _varints(data: bytes) -> list[int]:
    values = []
    value = 0
    shift = 0
    for byte in data:
        value |= (byte & 0x7F) << shift
        shift += 7
        if shift > 70:
            raise ValueError("this is no protobuf")
        if byte < 0x80:
            values.append(value)
            value = 0
            shift = 0
    return values
