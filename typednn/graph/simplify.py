"""Passes from a graph to a smaller one with the same results, and a graph's fingerprint."""

import dataclasses
import hashlib
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from typednn.graph.node import Graph, Node


def simplify(graph: Graph) -> Graph:
    return drop_dead(merge_repeats(drop_dead(graph)))


def merge_repeats(graph: Graph) -> Graph:
    """Compute each distinct operation once."""
    kept: dict[Hashable, Node] = {}
    renamed: dict[Node, Node] = {node: node for node in graph.inputs}
    for node in graph.nodes:
        args = tuple(renamed[arg] for arg in node.args)
        attrs = node.attrs
        if node.op == "scan":
            attrs = {**attrs, "body": simplify(attrs["body"])}
        key = node.op, args, node.shape, node.dtype, comparable(attrs)
        if key not in kept:
            kept[key] = dataclasses.replace(node, args=args, attrs=attrs)
        renamed[node] = kept[key]
    return Graph(graph.inputs, list(kept.values()), [renamed[node] for node in graph.outputs])


def drop_dead(graph: Graph) -> Graph:
    """Keep what the outputs and the checks on values need."""
    live = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node in live or can_fail(node):
            live.update(node.args, [node])
    return Graph(graph.inputs, [node for node in graph.nodes if node in live], graph.outputs)


def can_fail(node: Node) -> bool:
    return node.op == "require" or (
        node.op == "scan" and any(map(can_fail, node.attrs["body"].nodes))
    )


def fingerprint(graph: Graph) -> Hashable:
    """Equal for two graphs only if they compute the same, constants included."""
    number = {node: index for index, node in enumerate(graph.inputs + graph.nodes)}
    described = tuple(
        (
            node.op,
            tuple(number[arg] for arg in node.args),
            node.shape,
            node.dtype,
            comparable(node.attrs),
        )
        for node in number
    )
    return described, tuple(number[node] for node in graph.outputs)


def comparable(attrs: Mapping[str, Any]) -> Hashable:
    def digest(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return hashlib.blake2b(value.tobytes()).digest() if value.size > 8 else value.tobytes()
        return fingerprint(value) if isinstance(value, Graph) else value

    return tuple((name, digest(value)) for name, value in attrs.items())
