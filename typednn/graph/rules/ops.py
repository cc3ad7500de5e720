"""How each function of `typednn.ops` is recorded."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from typednn.core.annotations import Shape
from typednn.core.dispatch import recorder
from typednn.core.errors import ShapeError
from typednn.core.structure import Structure, structure_of
from typednn.core.tree import all_marked, in_order_of
from typednn.graph.node import Node, placeholder
from typednn.graph.primitives import (
    Custom,
    Elementwise,
    Item,
    Positions,
    Require,
    Scan,
    Windowed,
    names_of,
)
from typednn.graph.rules.indexing import scatter_rows
from typednn.graph.tape import Tape, emit, record_graph, run_traced
from typednn.graph.tracer import Memory, Tracer, as_tracer, broadcast, computed, lift, tracers_in
from typednn.ops.scan import require_same_carry, scan_length


def _require(ok: Any, message: str, value: Any = None) -> None:
    if type(ok) is not Tracer and np.all(ok):
        return
    nodes = [lift(ok, np.dtype(bool))] + ([] if value is None else [lift(value)])
    shape = np.broadcast_shapes(*(node.shape for node in nodes))
    arguments = tuple(broadcast(node, shape) for node in nodes)
    emit(Require(message, ValueError), arguments, (), bool)


def _loop(step: Callable[..., Any], carry: Any, inputs: Any, reverse: bool) -> Any:
    """Where arrays hold values, each step runs, so that it can print them or branch on them."""
    tape, layout = recorder.get(), structure_of(inputs)
    given = tracers_in((carry, inputs))
    if not (isinstance(tape, Tape) and tape.is_eager) or any(x.node.value is None for x in given):
        return traced_scan(step, carry, inputs, reverse)
    arrays, outputs = layout.flatten(inputs), []
    for t in range(scan_length(inputs))[:: -1 if reverse else 1]:
        new_carry, output = run_traced(step, carry, layout.build([x[t] for x in arrays]))
        require_same_carry(carry, new_carry)
        carry, parts = new_carry, structure_of(output)
        outputs.append([x.copy() for x in parts.flatten(output)])
    stacks = [np.stack(rows[:: -1 if reverse else 1]) for rows in zip(*outputs)]
    return carry, all_marked(parts.build(stacks), 0)


def traced_scan(step: Callable[..., Any], carry: Any, inputs: Any, reverse: bool = False) -> Any:
    length, carries, scanned = scan_length(inputs), Structure(carry), Structure(inputs)
    arguments = [lift(x) for x in carries.flatten(carry) + scanned.flatten(inputs)]
    count = len(carries.leaves)
    own = [placeholder(x.shape[i >= count :], x.dtype) for i, x in enumerate(arguments)]
    new_carry = output = None

    def run() -> list[Node]:
        nonlocal new_carry, output
        tracers: list[Any] = [Tracer(node, Memory(writable=False)) for node in own]
        now = carries.build(tracers[:count]), scanned.build(tracers[count:])
        new_carry, output = run_traced(step, *now)
        require_same_carry(carry, new_carry)
        return [lift(x) for x in carries.flatten(new_carry) + structure_of(output).flatten(output)]

    body, closure = record_graph(own, run)
    loop = emit(Scan(body, count, len(scanned.leaves), reverse), (*arguments, *closure), (), bool)
    items: list[Any] = [
        Tracer(emit(Item(i), (loop,), (length,) * (i >= count) + x.shape, x.dtype))
        for i, x in enumerate(body.outputs)
    ]
    # A sum that starts from zeros comes back as gradients, which `map_leaves` treats differently.
    last = Structure(in_order_of(carry, new_carry))
    return last.build(items[:count]), all_marked(structure_of(output).build(items[count:]), 0)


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
    return Tracer(
        emit(Windowed(op, **options), tuple(lift(x, dtype) for x in arrays), result, dtype)
    )


class _ByRule(NamedTuple):
    rule: Callable[..., Any] | None

    def __call__(self, grads: Any, results: Any, sources: list[Any], extras: Any, /) -> list[Any]:
        found = self.rule(*grads, *results, *sources) if self.rule else []
        return [summed_to(g, x) if x.dtype.kind == "f" else None for g, x in zip(found, sources)]


def summed_to(grad: Any, like: Any) -> Any:
    """The gradient of what was broadcast and promoted, from that of its copies."""
    extra = grad.ndim - len(like.shape)
    axes = tuple(a for a in range(grad.ndim) if a < extra or grad.shape[a] != like.shape[a - extra])
    grad = grad.sum(axes, keepdims=True) if axes else grad
    return grad.reshape(like.shape).astype(like.dtype, copy=False)


def _with_gradient(value: Any, rule: Callable[..., Any] | None, *inputs: Any) -> Any:
    tape = recorder.get()
    is_wanted = isinstance(tape, Tape) and tape.is_differentiated
    if not is_wanted or type(value) is not Tracer or value.dtype.kind != "f":
        return value
    sources = [lift(x, None if hasattr(x, "dtype") else value.dtype) for x in inputs]
    custom = emit(Custom(_ByRule(rule), 1, len(inputs)), (value.node, *sources), (), bool)
    return Tracer(emit(Item(0), (custom,), value.shape, value.dtype), is_scalar=value.is_scalar)


def _scatter_add(ids: Any, values: Any, rows: int) -> Any:
    values = as_tracer(values)
    return Tracer(scatter_rows(np.zeros_like(values, shape=(rows, *values.shape[1:])), ids, values))


Tape.primitives.update(
    {op: functools.partial(_windowed, op) for op in names_of(Windowed)},
    require=_require,
    _loop=_loop,
    _take=Tracer.rules[np.take],
    with_gradient=_with_gradient,
    scatter_add=_scatter_add,
    positions=lambda shape: Tracer(emit(Positions(), (), shape, np.uint32)),
    erf=lambda x: computed(emit(Elementwise("erf"), (lift(x),), x.shape, x.dtype)),
)
