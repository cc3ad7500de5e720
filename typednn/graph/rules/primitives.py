"""How each function of `typednn.ops` is recorded."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from typednn.core.annotations import Shape
from typednn.core.dispatch import recorder
from typednn.core.errors import ShapeError
from typednn.core.structure import Structure
from typednn.core.tree import all_marked, in_order_of
from typednn.graph.node import WINDOWED, Graph, Node
from typednn.graph.rules.indexing import scatter_rows
from typednn.graph.tape import Tape, current_tape, emit
from typednn.graph.tracer import Memory, Tracer, as_tracer, broadcast, computed, lift
from typednn.ops.scan import require_same_carry, scan_length


def _require(ok: Any, message: str, value: Any = None) -> None:
    if type(ok) is not Tracer and np.all(ok):
        return
    nodes = [lift(ok, np.dtype(bool))] + ([] if value is None else [lift(value)])
    shape = np.broadcast_shapes(*(node.shape for node in nodes))
    arguments = tuple(broadcast(node, shape) for node in nodes)
    emit("require", arguments, (), bool, message=message, error=ValueError)


def _scan(step: Callable[..., Any], carry: Any, inputs: Any, *, reverse: bool = False) -> Any:
    outer, length = current_tape(), scan_length(inputs)
    carries, scanned = Structure(carry), Structure(inputs)
    arguments = [lift(x) for x in carries.flatten(carry) + scanned.flatten(inputs)]
    count = len(carries.leaves)
    placeholders = [
        Node("input", (), x.shape[i >= count :], x.dtype) for i, x in enumerate(arguments)
    ]
    tracers: list[Any] = [Tracer(node, Memory(writable=False)) for node in placeholders]

    tape = Tape(outer.note, outer)
    token = recorder.set(tape)
    try:
        new_carry, output = step(carries.build(tracers[:count]), scanned.build(tracers[count:]))
        require_same_carry(carry, new_carry)
        stacked = Structure(output)
        results = [lift(x) for x in carries.flatten(new_carry) + stacked.flatten(output)]
    finally:
        recorder.reset(token)

    # What the step read from outside becomes a further input.
    own = {*placeholders, *tape.nodes}
    used = [arg for node in tape.nodes for arg in node.args] + results
    captured = {x: Node("input", (), x.shape, x.dtype) for x in used if x not in own}
    for node in tape.nodes:
        node.args = tuple(captured.get(arg, arg) for arg in node.args)
    body = Graph(
        [*placeholders, *captured.values()], tape.nodes, [captured.get(x, x) for x in results]
    )
    attrs = {"body": body, "carries": count, "scanned": len(scanned.leaves), "reverse": reverse}
    loop = emit("scan", (*arguments, *captured), (), bool, **attrs)
    items: list[Any] = [
        Tracer(emit("item", (loop,), (length,) * (i >= count) + x.shape, x.dtype, index=i))
        for i, x in enumerate(results)
    ]
    # A sum that starts from zeros comes back as gradients, which `map_leaves` treats differently.
    last = Structure(in_order_of(carry, new_carry))
    return last.build(items[:count]), all_marked(stacked.build(items[count:]), 0)


def _windowed(op: str, *arrays: Any, **options: Any) -> Any:
    dtype = np.result_type(*(x.dtype for x in arrays))
    shapes: list[Shape] = [x.shape for x in arrays]
    window, groups = options["window"], options.get("groups", 1)
    first, last = shapes[0], shapes[-1]
    if any(len(shape) != 4 for shape in shapes):
        raise ShapeError(f"{op} takes arrays of four axes, not {shapes}")
    # Whichever way the operation runs: its images, its weight and the result of its windows.
    if "input_size" in options:
        channels = last[2] * groups if op == "conv2d_input_grad" else first[3]
        images = (first[0], *options["input_size"], channels)
    else:
        images = first
    weight = (*window.size, images[3] // groups, last[3])
    pooled = (
        first[0],
        *window.output_size(images[1:3]),
        last[3] if "groups" in options else images[3],
    )
    *expected, result = {
        "conv2d": (images, weight, pooled),
        "conv2d_weight_grad": (images, pooled, weight),
        "conv2d_input_grad": (pooled, weight, images),
        "max_pool2d_grad": (images, pooled, pooled, images),
        "sum_pool2d_grad": (pooled, images),
    }.get(op, (images, pooled))
    if shapes != expected or min(pooled[1:3]) < 1 or images[3] % groups or pooled[3] % groups:
        raise ShapeError(f"{op}: shapes {shapes} do not fit {window} with {groups} groups")
    return Tracer(emit(op, tuple(lift(x, dtype) for x in arrays), result, dtype, **options))


def _scatter_add(ids: Any, values: Any, rows: int) -> Any:
    values = as_tracer(values)
    return Tracer(scatter_rows(np.zeros_like(values, shape=(rows, *values.shape[1:])), ids, values))


Tape.primitives.update(
    {op: functools.partial(_windowed, op) for op in WINDOWED},
    require=_require,
    scan=_scan,
    scatter_add=_scatter_add,
    positions=lambda shape: Tracer(emit("positions", (), shape, np.uint32)),
    erf=lambda x: computed(emit("erf", (lift(x),), x.shape, x.dtype)),
)
