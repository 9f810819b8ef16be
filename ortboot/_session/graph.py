"""What can be told of a model's nodes: from its session where that records them, else its bytes."""

from __future__ import annotations

import contextlib
import re
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _process
from .._models import flatbuffer, protobuf
from .._system.files import read_bytes
from .providers import CPU

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

    from .._models.reader import Model

_RECORD_PLACEMENT = "session.record_ep_graph_assignment_info"
_FIRST_BYTES = 2**20

# In an .onnx file, a node has its operator in field 4, after a length of one byte. In an .ort
# file, a string has a length of four bytes before it.
_NAME = rb"([A-Z][A-Za-z0-9]{2,30})"
_OPERATOR_IN_ONNX = rb"\x22([\x03-\x1f])" + _NAME
_OPERATOR_IN_ORT = rb"([\x03-\x1f])\0\0\0" + _NAME


class Node(NamedTuple):
    provider: str
    operator: str
    name: str


def with_placement_recorded(options: SessionOptions | None) -> SessionOptions:
    """These options, or new ones, set to record where the nodes go, on the builds that can."""
    onnxruntime = sys.modules["onnxruntime"]
    can_record = hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info")
    if options is None:
        options = onnxruntime.SessionOptions()

    with _process.lock:  # Threads may share the options.
        if can_record and not entry(options, _RECORD_PLACEMENT):
            options.add_session_config_entry(_RECORD_PLACEMENT, "1")
    return options


def entry(options: SessionOptions, key: str) -> str | None:
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:
        return None


def placement(sess: InferenceSession) -> list[Node] | None:
    """Each node, with the provider that it is on; None if the session has not recorded that."""
    try:
        parts = sess.get_provider_graph_assignment_info()
    except Exception:  # An older build, or not recorded. onnxruntime's errors have no common base.
        return None

    nodes = []
    for part in parts:
        for node in part.get_nodes():
            nodes.append(Node(part.ep_name, node.op_type, _name_of(node)))
    return nodes or None  # A session of an .ort file records none.


def _name_of(node: Any) -> str:
    """onnxruntime loads a model whose names are not UTF-8, but cannot hand such a name over."""
    try:
        return str(node.name)
    except UnicodeDecodeError as error:
        return error.object.decode(errors="replace")


def has_free_input(sess: InferenceSession) -> bool:
    """Whether an input can take more than one shape, now that the options may have fixed some."""
    for argument in sess._inputs_meta:
        if not argument.shape or not all(isinstance(size, int) for size in argument.shape):
            return True  # An empty shape may be one of unknown rank.
    return False


def cpu_nodes(sess: InferenceSession) -> tuple[str, ...] | None:
    nodes = placement(sess)
    if nodes is None:
        return None
    return tuple(f"{node.operator} {node.name}".strip() for node in nodes if node.provider == CPU)


def operators_in(model: str | bytes) -> set[str]:
    """The operators of a model, for where its session does not tell. A broken one has none."""
    try:
        with protobuf.contents(model) as data:
            if is_ort_file(data):
                return flatbuffer.operators(data)
            return protobuf.operators(data)
    except protobuf.ERRORS:
        return set()


def read(model: str | bytes) -> Model | None:
    """With each node's inputs and attributes, which takes longer than to list the operators."""
    with _process.lock:
        from .._models import reader  # Not at the top: few sessions need it.

    with contextlib.suppress(*protobuf.ERRORS), protobuf.contents(model) as data:
        if not is_ort_file(data):
            return reader.read(data)
    return None


def first_operators(model: str | bytes) -> set[str]:
    """A quick guess at them, from the start of the file. Nodes mostly come before weights."""
    if isinstance(model, bytes):
        return _operator_names(model[:_FIRST_BYTES])
    return _operator_names(read_bytes(model, _FIRST_BYTES))


def is_whole(model: str | bytes) -> bool:
    """False for what a failed download leaves: a model that is cut short, or ends in zeros."""
    try:
        with protobuf.contents(model) as data:
            if is_ort_file(data):
                flatbuffer.check_outline(data)
            else:
                protobuf.check_outline(data)
    except protobuf.ERRORS:
        return False
    return True


def is_ort_file(data: protobuf.Data) -> bool:
    return data[4:8] == b"ORTM"


def _operator_names(data: bytes) -> set[str]:
    """The words in a model's bytes that may be operators."""
    pattern = _OPERATOR_IN_ORT if is_ort_file(data) else _OPERATOR_IN_ONNX
    names = set()
    for length, text in re.findall(pattern, data):
        if len(text) >= ord(length):
            names.add(text[: ord(length)].decode())
    return names
