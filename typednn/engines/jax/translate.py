"""A graph as a function that JAX can trace."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
from jax import lax

from typednn.engines.jax.checks import Checks
from typednn.engines.jax.elementwise import rounded
from typednn.engines.jax.operations import RULES
from typednn.graph.node import Graph, Node

Outcome: TypeAlias = tuple[list[jax.Array], jax.Array]  # results, and the checks' status


def evaluate(
    graph: Graph, inputs: Sequence[jax.Array], checks: Checks, status: jax.Array
) -> Outcome:
    values: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))
    # In x - x.max(), as in a softmax, both must see the same x, or the largest is not zero.
    searched = {node.args[0] for node in graph.nodes if node.op in ("max", "min")}
    for node in graph.nodes:
        args = [values[arg] for arg in node.args]
        if node.op == "require":
            status = checks.make(node, status, *args)
        elif node.op == "scan":
            values[node], status = _scan(args, checks, status, **node.attrs)
        elif node.op == "multiply" and node.dtype.kind == "f" and node in searched:
            values[node] = rounded(args[0] * args[1])
        else:
            values[node] = RULES[node.op](node, *args)
    return [values[node] for node in graph.outputs], status


def _scan(
    args: list[jax.Array],
    checks: Checks,
    status: jax.Array,
    *,
    body: Graph,
    carries: int,
    scanned: int,
    reverse: bool,
) -> Outcome:
    """`args` are the carries, the inputs by time, and what stays the same throughout."""
    fixed = args[carries + scanned :]

    def step(carry: Outcome, now: list[jax.Array]) -> tuple[Outcome, list[jax.Array]]:
        outputs, status = evaluate(body, [*carry[0], *now, *fixed], checks, carry[1])
        return (outputs[:carries], status), outputs[carries:]

    (last, status), stacked = lax.scan(
        step, (args[:carries], status), args[carries : carries + scanned], reverse=reverse
    )
    return last + stacked, status
