"""Reads a model's structure without the onnx package, and without reading its weights."""

from __future__ import annotations

import contextlib
import mmap
from collections.abc import Iterator

# The numbers of the fields, in onnx.proto.
MODEL_GRAPH = 7
MODEL_FUNCTION = 25
FUNCTION_NODE = 7
GRAPH_NODE = 1
GRAPH_INITIALIZER = 5
GRAPH_INPUT = 11
NODE_OPERATOR = 4
NODE_ATTRIBUTE = 5
ATTRIBUTE_NAME = 1
ATTRIBUTE_INTEGER = 3
ATTRIBUTE_TENSOR = 5
ATTRIBUTE_GRAPH = 6
_ATTRIBUTE_LISTS = (7, 8, 9)  # Of floats, integers and strings.
TENSOR_TYPE = 2
VALUE_TYPE = 2
TYPE_TENSOR = 1
TENSOR_TYPE_SHAPE = 2
SHAPE_DIMENSION = 1
DIMENSION_SIZE = 1

FLOAT16 = 10  # As an element type.

# What reading a model raises if that is absent, cut off, or no protobuf.
ERRORS = (OSError, ValueError, IndexError)

# Protobuf's wire types.
_VARINT = 0
_BYTES = 2
_FIXED_SIZES = {1: 8, 5: 4}

Data = bytes | mmap.mmap


@contextlib.contextmanager
def contents(model: str | bytes) -> Iterator[Data]:
    """A model's bytes. A file is mapped, so that only what is looked at is read."""
    if isinstance(model, bytes):
        yield model
        return
    with open(model, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        yield data


def check_outline(data: Data) -> None:
    """Raise one of ERRORS for a model that is cut short, or ends in zeros. This is quick."""
    for _ in Message(data, 0, len(data)).fields():
        pass


def graphs_and_nodes(data: Data) -> tuple[list[Message], list[Message]]:
    """All of a model's graphs, and all of its nodes: in subgraphs and functions too."""
    model = Message(data, 0, len(data))
    graphs = list(model.messages(MODEL_GRAPH))
    nodes = [node for graph in graphs for node in graph.messages(GRAPH_NODE)]
    for function in model.messages(MODEL_FUNCTION):
        nodes += function.messages(FUNCTION_NODE)

    for node in nodes:  # It grows as subgraphs turn up.
        for attribute in node.messages(NODE_ATTRIBUTE):
            if subgraph := _subgraph(attribute):
                graphs.append(subgraph)
                nodes += subgraph.messages(GRAPH_NODE)
    return graphs, nodes


def _subgraph(attribute: Message) -> Message | None:
    for number, value in attribute.fields():
        if number == ATTRIBUTE_GRAPH and isinstance(value, Message):
            return value
        if number in _ATTRIBUTE_LISTS:  # An attribute has one value, and a list can hold millions.
            return None
    return None


def operators(data: Data) -> set[str]:
    _, nodes = graphs_and_nodes(data)
    return {bytes(name).decode() for node in nodes for name in node.messages(NODE_OPERATOR)}


def operators_of_main_graph(data: Data) -> list[str]:
    """One for each node."""
    names = Message(data, 0, len(data)).messages(MODEL_GRAPH, GRAPH_NODE, NODE_OPERATOR)
    return [bytes(name).decode() for name in names]


def has_weight_in_float16(data: Data) -> bool:
    weights = Message(data, 0, len(data)).messages(MODEL_GRAPH, GRAPH_INITIALIZER)
    return any(FLOAT16 in weight.integers(TENSOR_TYPE) for weight in weights)


def has_free_input(data: Data) -> bool:
    """Whether any input of the model can take more than one shape. A broken model has none."""
    model = Message(data, 0, len(data))
    try:
        return any(map(_is_free, model.messages(MODEL_GRAPH, GRAPH_INPUT)))
    except ERRORS:
        return False


def _is_free(value: Message) -> bool:
    shapes = list(value.messages(VALUE_TYPE, TYPE_TENSOR, TENSOR_TYPE_SHAPE))
    return not shapes or not all(map(_is_fixed, shapes[0].messages(SHAPE_DIMENSION)))


def _is_fixed(dimension: Message) -> bool:
    """Some exporters write -1 for a free one, which reads as a number with the top bit set."""
    return any(size < 2**63 for size in dimension.integers(DIMENSION_SIZE))


class Message:
    """A protobuf message, or a string, as a part of the model's bytes."""

    def __init__(self, data: Data, start: int, end: int) -> None:
        self._data = data
        self._start = start
        self._end = end

    def __bytes__(self) -> bytes:
        return self._data[self._start : self._end]

    def messages(self, field: int, *inner_fields: int) -> Iterator[Message]:
        """Those in a field; or, given more fields, those in a field of theirs, and so on."""
        for number, value in self.fields():
            if number != field or not isinstance(value, Message):
                continue
            if inner_fields:
                yield from value.messages(*inner_fields)
            else:
                yield value

    def integers(self, field: int) -> Iterator[int]:
        for number, value in self.fields():
            if number == field and isinstance(value, int):
                yield value

    def fields(self) -> Iterator[tuple[int, int | Message]]:
        """The number and the value of each field, but for those of a fixed size.

        Raises one of ERRORS at the first sign of damage.
        """
        position = self._start
        while position < self._end:
            key, position = self._varint(position)
            number, wire_type = divmod(key, 8)
            if number == 0:  # No field has this number, but a run of zeros reads as many such.
                raise ValueError("this is no protobuf")
            if wire_type == _VARINT:
                value, position = self._varint(position)
                yield number, value
            elif wire_type == _BYTES:
                size, position = self._varint(position)
                if position + size > self._end:
                    raise ValueError("this protobuf is cut short")
                yield number, Message(self._data, position, position + size)
                position += size
            elif wire_type in _FIXED_SIZES:
                position += _FIXED_SIZES[wire_type]
            else:
                raise ValueError("this is no protobuf")

    def _varint(self, position: int) -> tuple[int, int]:
        """The number at this position, and the position after it."""
        value = 0
        for shift in range(0, 70, 7):
            byte = self._data[position]
            position += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value, position
        raise ValueError("this is no protobuf")
