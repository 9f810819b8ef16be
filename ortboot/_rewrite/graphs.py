"""Walks and orders ONNX graphs, with the graphs that If, Loop and Scan hold."""

from __future__ import annotations

import collections
import graphlib
from collections.abc import Iterable, Iterator, MutableMapping
from typing import Any

import onnx

STANDARD = ("", "ai.onnx")  # The two names of ONNX's own domain.


def is_standard(node: onnx.NodeProto, *operators: str) -> bool:
    return node.domain in STANDARD and node.op_type in operators


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {one.name: onnx.helper.get_attribute_value(one) for one in node.attribute}


def subgraphs(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.GraphProto]:
    """The graphs that these nodes hold themselves."""
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield attribute.g


def walk(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """A graph, and then all that are inside it."""
    yield graph
    for subgraph in subgraphs(graph.node):
        yield from walk(subgraph)


def at_any_depth(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These nodes, and those of the graphs that they hold."""
    for node in nodes:
        yield node
        for subgraph in subgraphs([node]):
            yield from at_any_depth(subgraph.node)


def names(graph: onnx.GraphProto) -> set[str]:
    """Every name of a node or a value, at any depth."""
    found = set()
    for one in walk(graph):
        found |= defined_in(one)
        found |= {node.name for node in one.node}
        found |= {value.name for value in one.value_info}
    return found


def has_seeded_node(graph: onnx.GraphProto) -> bool:
    """Whether it draws random numbers that are meant to be the same in every session."""
    nodes = (node for node in at_any_depth(graph.node) if node.op_type != "Dropout")
    return any(attribute.name == "seed" for node in nodes for attribute in node.attribute)


def defined_in(graph: onnx.GraphProto) -> set[str]:
    """The names of a graph's own values."""
    found = initializers(graph) | {value.name for value in graph.input}
    for node in graph.node:
        found.update(node.output)
    return found


def initializers(graph: onnx.GraphProto) -> set[str]:
    dense = {tensor.name for tensor in graph.initializer}
    sparse = {tensor.values.name for tensor in graph.sparse_initializer}
    return dense | sparse


def read_by(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and the values that its subgraphs take from outside."""
    found = list(node.input)
    for graph in subgraphs([node]):
        used = [value.name for value in graph.output]
        for inner in graph.node:
            used += read_by(inner)
        own = defined_in(graph)
        found += [name for name in used if name not in own]
    return [name for name in found if name]  # An input that is left out has an empty name.


def sole_readers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    """For each value that is read just once, and is no output, the node that reads it."""
    readers = collections.defaultdict(list)
    for node in graph.node:
        for name in read_by(node):
            readers[name].append(node)
    for value in graph.output:
        readers.pop(value.name, None)
    return {name: nodes[0] for name, nodes in readers.items() if len(nodes) == 1}


def in_order(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes, each after those that it reads from. onnxruntime takes them in any order."""
    nodes = list(graph.node)
    producers = {name: index for index, node in enumerate(nodes) for name in node.output}
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    for index, node in enumerate(nodes):
        sorter.add(index, *(producers[name] for name in read_by(node) if name in producers))
    return [nodes[index] for index in sorter.static_order()]


def sort(graph: onnx.GraphProto) -> None:
    """Put the nodes in order, at any depth."""
    places = {tuple(node.output): place for place, node in enumerate(in_order(graph))}
    graph.node.sort(key=lambda node: places[tuple(node.output)])
    for subgraph in subgraphs(graph.node):
        sort(subgraph)


def rename(graph: onnx.GraphProto, new_names: MutableMapping[str, str]) -> None:
    """Give values other names, in the nodes that compute them and read them."""
    for node in graph.node:
        for names in (node.input, node.output):
            for index, name in enumerate(names):
                if name in new_names:
                    names[index] = new_names[name]
    for subgraph in subgraphs(graph.node):
        hidden = {name: name for name in defined_in(subgraph) if name in new_names}
        rename(subgraph, collections.ChainMap(hidden, new_names))


def remove(graph: onnx.GraphProto, nodes: Iterable[onnx.NodeProto]) -> None:
    outputs = {tuple(node.output) for node in nodes}
    for index in reversed(range(len(graph.node))):
        if tuple(graph.node[index].output) in outputs:
            del graph.node[index]
