"""Running a function so that its gradient can be had afterwards."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from typednn.core.dispatch import is_tracing
from typednn.core.errors import TraceError
from typednn.core.freeze import freeze
from typednn.core.gradients import PURE
from typednn.core.record import record
from typednn.core.structure import Leaf, Structure, structure_of
from typednn.core.tree import all_marked
from typednn.derive import arrays as arrays, elementwise as elementwise, scans as scans
from typednn.derive.level import filled
from typednn.derive.reverse import Next, active_nodes, pull_back
from typednn.graph.capture import FOREIGN
from typednn.graph.node import Graph, Node, placeholder
from typednn.graph.replay import replay_graph
from typednn.graph.simplify import copied, fingerprint
from typednn.graph.tape import Mode, record_graph, run_traced, supported
from typednn.graph.tracer import Memory, Tracer, lift, require_plain


class Steps:
    """The part of a graph that a reverse walk reads. It holds no array, and compares by value."""

    def __init__(self, graph: Graph, inputs: Structure, results: Structure) -> None:
        self.graph, self.inputs, self.results = graph, inputs, results

    @functools.cached_property
    def _key(self) -> tuple[int, Hashable]:
        key = fingerprint(self.graph), self.inputs, self.results
        return hash(key), key

    def __hash__(self) -> int:
        return self._key[0]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Steps) and self._key == other._key


class Trail(NamedTuple):
    steps: Steps
    values: tuple[Any, ...]  # of the graph's inputs, and of those nodes that are arrays


@record
class DerivedCache:
    """A `Trail` that cannot change."""

    steps: object
    values: object


def is_trained(leaf: Leaf) -> bool:
    return leaf.dtype.kind == "f" and leaf.role != "state"


def _is_followed(leaf: Leaf) -> bool:
    return leaf.dtype.kind == "f" or leaf.role == "state"


def rebuilt(layout: Structure, arrays: Sequence[Any]) -> Any:
    """The tree. Arrays outside its records are the caller's own."""

    def own(x: Any) -> Any:
        return x.copy() if type(x) is Tracer or isinstance(x, np.generic) else np.array(x)

    return layout.build(
        [freeze(x) if y.in_record else own(x) for x, y in zip(arrays, layout.leaves)]
    )


def recorded(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Trail]:
    """Outside any trace, the arrays that `function` sees hold their values."""
    layout = structure_of(arguments)
    given = list(map(require_plain, layout.flatten(arguments)))
    followed = {i: given[i] for i, leaf in enumerate(layout.leaves) if _is_followed(leaf)}
    outer = [lift(x) if is_tracing() else x for x in followed.values()]
    inputs = [placeholder(x.shape, supported(x.dtype)) for x in outer]
    for node, x, index in zip(inputs, outer, followed):
        node.value = x.value if isinstance(x, Node) else np.asarray(x, node.dtype)
        node.is_active = is_trained(layout.leaves[index]) or (isinstance(x, Node) and x.is_active)
        is_scalar = isinstance(given[index], np.generic)
        given[index] = Tracer(node, Memory(writable=False), is_scalar=is_scalar)
    result: Any = None

    def run() -> list[Node]:
        nonlocal result
        result = run_traced(function, *layout.build(given))
        return list(map(lift, structure_of(result).flatten(result)))

    graph, closure = record_graph(inputs, run, mode=Mode.DERIVE)
    if is_tracing():
        nodes = replay_graph(graph, outer + closure)
        values = {x: Tracer(y) for x, y in nodes.items() if not x.op.has_items}
    elif closure:
        raise TraceError(FOREIGN)
    else:
        values = {node: node.value for node in graph.inputs + graph.nodes}
    results = structure_of(result)
    outputs = [
        values[node][()] if isinstance(x, np.generic) else values[node]
        for node, x in zip(graph.outputs, results.flatten(result))
    ]
    wanted = [is_trained(layout.leaves[index]) for index in followed]
    part, sources = _read_by_the_walk(graph, wanted)
    kept = tuple(values[node] for node in sources if not node.op.has_items)
    return rebuilt(results, outputs), Trail(Steps(part, layout, results), kept)


def _read_by_the_walk(graph: Graph, wanted: list[bool]) -> tuple[Graph, list[Node]]:
    """A new graph, in which all else is a further input; and the old node for each of its own."""
    active = active_nodes(graph, wanted)
    nodes = [node for node in graph.nodes if node in active or node.op.has_state]
    inner = set(nodes)
    read = [*graph.inputs[: len(wanted)], *(x for node in nodes for x in node.args), *graph.outputs]
    inputs = [x for x in dict.fromkeys(read) if x not in inner]
    return copied(Graph(inputs, nodes, graph.outputs)), inputs + nodes


def gradients(steps: Steps, values: Sequence[Any], seeds: Sequence[Any]) -> Any:
    """A tree like the function's arguments, from a gradient or None for each array of its result.

    State holds its next value, and other arrays that are not floats hold zeros.
    """
    graph, leaves = steps.graph, steps.inputs.leaves
    nodes = [node for node in graph.inputs + graph.nodes if not node.op.has_items]
    wanted = [is_trained(leaf) for leaf in leaves if _is_followed(leaf)]
    found = pull_back(
        graph, dict(zip(nodes, values)), seeds, wanted, wants_state=steps.inputs.has_state
    )
    followed = zip(found, values)

    def result(leaf: Leaf) -> Any:
        grad, old = next(followed) if _is_followed(leaf) else (None, None)
        if leaf.role == "state":
            return grad.value if isinstance(grad, Next) else old
        return filled(0, leaf.shape, leaf.dtype) if grad is None else grad

    return all_marked(rebuilt(steps.inputs, list(map(result, leaves))), PURE)
