"""Running a graph in NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from typednn.core.dispatch import is_tracing
from typednn.graph.node import Graph, Node
from typednn.graph.tape import emit


def evaluate(graph: Graph, inputs: Sequence[Any]) -> list[Any]:
    """Its outputs. Within a trace, inputs and outputs are nodes, and the graph joins that trace."""
    values: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
    last_user = {arg: node for node in graph.nodes for arg in node.args}
    kept, joins = set(graph.outputs), is_tracing()
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            args = tuple(values[arg] for arg in node.args)
            values[node] = (
                emit(node.op, args, node.shape, node.dtype) if joins else node.op.run(node, *args)
            )
            for arg in set(node.args) - kept:
                if last_user[arg] is node:
                    del values[arg]
    return [values[node] for node in graph.outputs]
