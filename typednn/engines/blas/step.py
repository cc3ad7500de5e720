"""A graph as straight-line Python, with each array overwritten or let go after its last use."""

import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from typednn.core.annotations import Array
from typednn.core.collector import without_collecting
from typednn.core.freeze import freeze_array
from typednn.core.pool import Pool
from typednn.engines.blas.chains import in_groups
from typednn.engines.blas.operations import operation, without_outer_products
from typednn.engines.blas.passes import Pass, compile_passes, pass_for
from typednn.graph.capture import Captured
from typednn.graph.node import VIEWS, Graph, Node
from typednn.graph.simplify import simplify

Step: TypeAlias = Callable[..., list[Any]]  # of a pool, and then the graph's inputs

_steps: weakref.WeakKeyDictionary[Captured, Step] = weakref.WeakKeyDictionary()


def step_for(captured: Captured, state: int) -> Step:
    """The first `state` inputs are overwritten if they are writable. As many outputs are either
    frozen or share no memory.

    An input that is only a product's first factor, transposed or not, may be a SciPy matrix.
    """
    if captured not in _steps:
        with without_collecting():
            _steps[captured] = _step(without_outer_products(simplify(captured.graph)), state)
    return _steps[captured]


def compile_function(captured: Captured) -> Callable[[list[Array]], list[Array]]:
    step = step_for(captured, 0)
    return lambda arrays: [freeze_array(np.asarray(x)) for x in step(Pool(), *arrays)]


def _step(graph: Graph, state: int) -> Step:
    names = {node: f"v{index}" for index, node in enumerate(graph.inputs + graph.nodes)}
    constants = {node: node.attrs["value"] for node in graph.nodes if node.op == "constant"}
    scope: dict[str, Any] = {names[node]: value for node, value in constants.items()}
    batch = set(graph.inputs[state:])

    def listed(nodes: Iterable[Node]) -> str:
        return "".join(f"{names[node]}, " for node in nodes)

    # From the last call to the first, so that what is read later is known.
    needed, in_use = {*graph.outputs, *constants}, {*map(_owner, graph.outputs), *batch}
    lines: list[str] = []
    passes = []
    for group, is_chain in reversed(
        list(in_groups([x for x in graph.nodes if x not in constants]))
    ):
        last, function = group[-1], f"f{len(lines)}"
        if is_chain:
            results = [node for node in group if node in needed]
            chain, read = pass_for(group, results)
            kept = in_use | {_owner(node) for node in read if node.op in VIEWS}
            spent = [x for x in read if x.op not in VIEWS and x not in kept]
            scope[function] = functools.partial(_run, chain, _homes(results, read, spent))
            passes.append(chain)
            call = f"{listed(results)} = {function}(pool, {listed(read)})"
        else:
            scope[function], read = operation(last), list(last.args)
            call = f"{names[last]} = {function}({'pool, ' * (last.op == 'einsum')}{listed(read)})"
        lines.append(f"{call}; del ({listed(x for x in dict.fromkeys(read) if x not in needed)})")
        needed.update(read)
        in_use.update(map(_owner, read))
    compile_passes(passes)

    outputs = [names[node] for node in graph.outputs]
    for index, node in enumerate(graph.outputs[:state]):
        if node.op in VIEWS or node in batch or node in graph.outputs[:index]:
            outputs[index] = f"freeze(array({outputs[index]}))"
    scope |= {"freeze": freeze_array, "array": np.asarray}
    head, tail = f"def step(pool, {listed(graph.inputs)}):", f"return [{', '.join(outputs)}]"
    exec("\n ".join([head, *reversed(lines), tail]), scope)
    step: Step = np.errstate(all="ignore")(scope["step"])
    return step


def _owner(node: Node) -> Node:
    """The node whose memory it may lie in."""
    return _owner(node.args[0]) if node.op in VIEWS else node


def _homes(
    results: list[Node], read: list[Node], spent: list[Node]
) -> list[tuple[Node, int | None]]:
    """Each result, with the place in `read` of an input that it can replace."""
    places: dict[object, list[int | None]] = {}
    for node in spent:
        places.setdefault((node.shape, node.dtype), []).append(read.index(node))
    return [(node, (places.get((node.shape, node.dtype)) or [None]).pop()) for node in results]


def _run(
    chain: Pass, homes: list[tuple[Node, int | None]], pool: Pool, *values: Array
) -> list[Array]:
    inputs = list(map(np.ascontiguousarray, values, chain.dtypes))
    results = [
        inputs[home]
        if home is not None and inputs[home].flags.writeable
        else pool.empty(node.shape, node.dtype)
        for node, home in homes
    ]
    chain.function(*chain.shape, *inputs, *results)
    return results
