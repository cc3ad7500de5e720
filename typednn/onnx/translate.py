"""Walks a graph and writes the ONNX nodes for each of its own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from typednn.graph.capture import capture
from typednn.graph.node import Graph, Node, placeholder
from typednn.graph.primitives import Item, Scan
from typednn.graph.simplify import drop_dead
from typednn.onnx import arrays, elementwise, windows
from typednn.onnx.builder import Builder, described, refuse

_RULES = elementwise.RULES | arrays.RULES | windows.RULES
_CHECK = placeholder((), np.dtype(np.int64))


def translate(builder: Builder, graph: Graph, inputs: Sequence[str]) -> list[str]:
    """The names of the graph's outputs, given those of its inputs."""
    names: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        args = [names[arg] for arg in node.args]
        if isinstance(node.op, Scan):
            used = {x.op.index for x in graph.nodes if isinstance(x.op, Item) and node in x.args}
            names[node] = _scan(builder, node.op, args, used)
        elif isinstance(node.op, Item):
            names[node] = args[0][node.op.index]
        elif 0 in node.shape:  # runtimes stumble over arrays with nothing in them
            empty = np.zeros([int(n != 0) for n in node.shape], node.dtype)
            names[node] = builder.expand(builder.constant(empty), node.shape)
        elif function := elementwise.composition(node):
            # Traced on scalars, it broadcasts to any shapes.
            inner = capture(function, *(np.zeros((), arg.dtype) for arg in node.args)).graph
            (names[node],) = translate(builder, inner, args)
        elif node.op.name in _RULES:
            names[node] = _RULES[node.op.name](builder, node, *args)
        else:
            refuse(node, node.op.name)
    return [names[node] for node in graph.outputs]


def _scan(builder: Builder, scan: Scan, args: list[str], used: set[int]) -> dict[int, str]:
    """The loop's results by index. What it would stack only for the backward pass is left out."""
    body, carries, scanned = scan.body, scan.carries, scan.scanned
    wanted = sorted(used.union(range(carries)))
    body = drop_dead(Graph(body.inputs, body.nodes, [body.outputs[i] for i in wanted]))
    inputs = [builder.fresh("step") for _ in range(carries + scanned)]
    with builder.subgraph() as nodes:
        results = translate(builder, body, inputs + scan.parts(args).fixed)
        checks = [builder.all_checks()] if builder.checks else []
        outputs = [builder.op("Identity", result) for result in results + checks]
    if not outputs:
        return {}
    step = helper.make_graph(
        nodes,
        builder.fresh("body"),
        list(map(described, inputs, body.inputs)),
        list(map(described, outputs, [*body.outputs, _CHECK])),
    )
    names, direction = [builder.fresh("scan") for _ in outputs], int(scan.reverse)
    directions = {"input": scanned, "output": len(outputs) - carries}
    attrs: dict[str, Any] = {
        f"scan_{side}_directions": [direction] * n for side, n in directions.items() if n
    }
    builder.nodes.append(
        helper.make_node(
            "Scan", args[: len(inputs)], names, body=step, num_scan_inputs=scanned, **attrs
        )
    )
    if checks:
        builder.checks.append(builder.op("ReduceSum", names[-1], keepdims=0))
    return dict(zip(wanted, names))
