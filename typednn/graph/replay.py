"""Writing an inner trace's graph on the trace that is under way."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from typednn.core.dispatch import recorder
from typednn.graph.node import Graph, Node, placeholder
from typednn.graph.primitives import Custom, Item, Scan
from typednn.graph.tape import Tape, emit, record_graph


def replay_graph(graph: Graph, inputs: Sequence[Node]) -> dict[Node, Any]:
    """What stands for each of its nodes."""
    nodes: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        nodes[node] = replay(node, tuple(nodes[arg] for arg in node.args))
    return nodes


def replay(node: Node, args: tuple[Any, ...]) -> Any:
    """Where no gradient is being taken, a `Custom` is just its outputs, so no engine sees one."""
    op, tape = node.op, recorder.get()
    if isinstance(op, Item) and isinstance(args[0], tuple):
        return args[0][op.index]
    if isinstance(tape, Tape) and not tape.is_differentiated:
        if isinstance(op, Custom):
            return args[: op.outputs]
        if isinstance(op, Scan):
            op = dataclasses.replace(op, body=_replayed(op.body))
    return emit(op, args, node.shape, node.dtype, node)


def _replayed(body: Graph) -> Graph:
    inputs = [placeholder(x.shape, x.dtype) for x in body.inputs]

    def run() -> list[Node]:
        nodes = replay_graph(body, inputs)
        return [nodes[x] for x in body.outputs]

    return record_graph(inputs, run)[0]
