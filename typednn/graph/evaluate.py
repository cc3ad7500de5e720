"""Running a graph in NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from typednn.graph.node import Graph, Node


def evaluate(graph: Graph, inputs: Sequence[Any]) -> list[Any]:
    values: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
    last_user = {arg: node for node in graph.nodes for arg in node.args}
    kept = set(graph.outputs)
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            values[node] = node.op.run(node, *[values[arg] for arg in node.args])
            for arg in set(node.args) - kept:
                if last_user[arg] is node:
                    del values[arg]
    return [values[node] for node in graph.outputs]
