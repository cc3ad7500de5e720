"""Passes from a graph to a smaller one with the same results, and a graph's fingerprint."""

import dataclasses
import hashlib
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from typednn.graph.node import Graph, Node, Primitive, placeholder
from typednn.graph.primitives import Item, Require, Scan


def simplify(graph: Graph) -> Graph:
    return drop_dead(_merge_scans(merge_repeats(drop_dead(graph))))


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


def _merge_scans(graph: Graph) -> Graph:
    """A gradient repeats a scan to stack more of its values, which the first can stack as well."""
    firsts: dict[Hashable, Node[Any]] = {}
    moved: dict[Node, tuple[Node, list[int]]] = {}
    for node in graph.nodes:  # which are new, and so may change
        if isinstance(op := node.op, Item) and node.args[0] in moved:
            first, places = moved[node.args[0]]
            node.op, node.args = Item(places[op.index]), (first,)
        elif isinstance(op, Scan):
            carried = drop_dead(Graph(op.body.inputs, op.body.nodes, op.body.outputs[: op.carries]))
            key = node.args, op.carries, op.scanned, op.reverse, fingerprint(carried)
            if (kept := firsts.setdefault(key, node)) is not node:
                kept.op, places = _with_stacks_of(kept.op, op)
                moved[node] = kept, places
    if not moved:
        return graph
    return merge_repeats(
        Graph(graph.inputs, [x for x in graph.nodes if x not in moved], graph.outputs)
    )


def _with_stacks_of(scan: Scan, other: Scan) -> tuple[Scan, list[int]]:
    """Also the place of each of the other's results."""
    own, second = scan.body, copied(other.body, scan.body.inputs)
    both = merge_repeats(Graph(own.inputs, own.nodes + second.nodes, own.outputs + second.outputs))
    outputs, stacks = (
        both.outputs[: len(own.outputs)],
        both.outputs[len(own.outputs) + scan.carries :],
    )
    outputs += [x for x in dict.fromkeys(stacks) if x not in outputs[scan.carries :]]
    places = [*range(scan.carries), *(outputs.index(x, scan.carries) for x in stacks)]
    return dataclasses.replace(scan, body=Graph(own.inputs, both.nodes, outputs)), places


def copied(graph: Graph, inputs: list[Node] | None = None) -> Graph:
    """With new nodes that hold no values, on these inputs or on new ones."""
    inputs = inputs or [placeholder(x.shape, x.dtype) for x in graph.inputs]
    new = dict(zip(graph.inputs, inputs))
    for node in graph.nodes:
        new[node] = Node(
            node.op, tuple(new[x] for x in node.args), node.shape, node.dtype, node.note
        )
    return Graph(inputs, [new[x] for x in graph.nodes], [new[x] for x in graph.outputs])


def ancestors(nodes: list[Node], ends: Iterable[Node]) -> set[Node]:
    """The ends, and whatever they read by way of these nodes."""
    found = set(ends)
    for node in reversed(nodes):
        if node in found:
            found.update(node.args)
    return found


def drop_dead(graph: Graph) -> Graph:
    """Keep what the outputs and the checks on values need."""
    live = ancestors(graph.nodes, [*graph.outputs, *filter(checks_in, graph.nodes)])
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
