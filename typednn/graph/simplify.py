"""Passes from a graph to a smaller one with the same results, and a graph's fingerprint."""

import dataclasses
import hashlib
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from typednn.graph.node import Graph, Node, Primitive
from typednn.graph.primitives import Require, Scan


def simplify(graph: Graph) -> Graph:
    return drop_dead(merge_repeats(drop_dead(graph)))


def with_body(op: Primitive, change: Callable[[Graph], Graph]) -> Primitive:
    """`op`, with `change` made to any graph inside it."""
    return dataclasses.replace(op, body=change(op.body)) if isinstance(op, Scan) else op


def merge_repeats(graph: Graph) -> Graph:
    """Compute each distinct operation once."""
    kept: dict[Hashable, Node] = {}
    renamed: dict[Node, Node] = {node: node for node in graph.inputs}
    for node in graph.nodes:
        op, args = with_body(node.op, simplify), tuple(renamed[arg] for arg in node.args)
        key = comparable(op), args, node.shape, node.dtype
        if key not in kept:
            kept[key] = Node(op, args, node.shape, node.dtype, node.note)
        renamed[node] = kept[key]
    return Graph(graph.inputs, list(kept.values()), [renamed[node] for node in graph.outputs])


def drop_dead(graph: Graph) -> Graph:
    """Keep what the outputs and the checks on values need."""
    live = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node in live or checks_in(node):
            live.update(node.args, [node])
    return Graph(graph.inputs, [node for node in graph.nodes if node in live], graph.outputs)


def checks_in(node: Node[Any]) -> list[Node[Require]]:
    if isinstance(node.op, Scan):
        return [check for inner in node.op.body.nodes for check in checks_in(inner)]
    return [node] if isinstance(node.op, Require) else []


def fingerprint(graph: Graph) -> Hashable:
    """Equal for two graphs only if they compute the same, constants included."""
    number = {node: index for index, node in enumerate(graph.inputs + graph.nodes)}
    described = tuple(
        (comparable(node.op), tuple(number[arg] for arg in node.args), node.shape, node.dtype)
        for node in number
    )
    return described, tuple(number[node] for node in graph.outputs)


def comparable(op: Primitive) -> Hashable:
    def digest(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return hashlib.blake2b(value.tobytes()).digest() if value.size > 8 else value.tobytes()
        return fingerprint(value) if isinstance(value, Graph) else value

    return op.name, *map(digest, vars(op).values())
