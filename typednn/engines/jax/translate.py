"""A graph as a function that JAX can trace."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
from jax import lax

from typednn.engines.jax.checks import Checks
from typednn.engines.jax.elementwise import rounded
from typednn.engines.jax.operations import RULES
from typednn.graph.node import Graph, Node
from typednn.graph.primitives import Require, Scan

Outcome: TypeAlias = tuple[list[jax.Array], jax.Array]  # results, and the checks' status


def evaluate(
    graph: Graph, inputs: Sequence[jax.Array], checks: Checks, status: jax.Array
) -> Outcome:
    values: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
    # In x - x.max(), as in a softmax, both must see the same x, or the largest is not zero.
    searched = {node.args[0] for node in graph.nodes if node.op.name in ("max", "min")}
    for node in graph.nodes:
        args = [values[arg] for arg in node.args]
        if isinstance(node.op, Require):
            status = checks.make(node, status, *args)
        elif isinstance(node.op, Scan):
            values[node], status = _scan(node.op, args, checks, status)
        elif node.op.name == "multiply" and node.dtype.kind == "f" and node in searched:
            values[node] = rounded(args[0] * args[1])
        else:
            values[node] = RULES[node.op.name](node, *args)
    return [values[node] for node in graph.outputs], status


def _scan(scan: Scan, args: list[jax.Array], checks: Checks, status: jax.Array) -> Outcome:
    carries, by_time, fixed = scan.parts(args)

    def step(carry: Outcome, now: list[jax.Array]) -> tuple[Outcome, list[jax.Array]]:
        outputs, status = evaluate(scan.body, [*carry[0], *now, *fixed], checks, carry[1])
        return (outputs[: scan.carries], status), outputs[scan.carries :]

    (last, status), stacked = lax.scan(step, (carries, status), by_time, reverse=scan.reverse)
    return last + stacked, status
