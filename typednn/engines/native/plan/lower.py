"""From the graph's operations to kernels.

An element-wise result that is used once stays an expression inside its user. One that is used more
often is stored, so that every user sees the same rounding; fusion later removes needless stores.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from typednn.engines.native.plan import windows
from typednn.engines.native.plan.block import Block, padded
from typednn.engines.native.plan.chunks import Chunks, Cut
from typednn.engines.native.plan.kernel import (
    COUNTER,
    STATUS,
    TASK,
    TURN,
    Access,
    Buffer,
    Expr,
    Kernel,
    Lookup,
    Loop,
    Store,
    Variable,
    load,
    terms,
)
from typednn.engines.native.plan.tensor import Tensor, apply, counter, literal, stored
from typednn.graph import primitives
from typednn.graph.node import Graph, Node
from typednn.graph.primitives import Elementwise, Reduce, Require, Scan, Windowed, names_of

_LARGEST_EXPRESSION = 64
_LONGEST_SCATTER = 1024
_MOST_FLOAT32_CHUNKS = 64
_COMBINERS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}

# Puts a result where it belongs, and returns where to read it from.
Sink = Callable[[Tensor], Tensor]


@dataclass(eq=False)
class Check(Require):
    """Of a condition, a value and each element's position."""

    number: int  # in the order that checks run


def lower(block: Block, graph: Graph, inputs: Sequence[Tensor], sinks: Sequence[Sink]) -> None:
    """Add `graph` to `block`, handing each output to its sink as soon as it is known."""
    uses = Counter(arg for node in graph.nodes for arg in node.args)
    waiting: dict[Node, list[Sink]] = {}
    for node, sink in zip(graph.outputs, sinks):
        waiting.setdefault(node, []).append(sink)
    values: dict[Node, Any] = dict(zip(graph.inputs, inputs))
    for node in graph.inputs + graph.nodes:
        rule = _RULES.get(node.op.name, _in_numpy)
        value = values[node] if node in values else rule(block, node, *map(values.get, node.args))
        if isinstance(value, Tensor):
            if (
                uses[node] + len(waiting.get(node, ())) > 1
                or len(terms([value.expr])) > _LARGEST_EXPRESSION
            ):
                value = block.cheap(value)
            for sink in waiting.get(node, ()):
                value = sink(value)
        values[node] = value


def _in_numpy(block: Block, node: Node, *args: Tensor) -> Tensor:
    """For a primitive that has no kernel: the machine code calls back for its NumPy meaning."""
    result = block.allocate(node.shape, node.dtype)
    copies = [block.allocate(arg.shape, arg.dtype) for arg in args]
    for arg, copy in zip(args, copies):
        block.write(arg, copy)
    *sources, target = (stored(x.access.buffer, (1,)) for x in (*copies, result))
    call = Expr("numpy", tuple(x.expr for x in sources), node.dtype)
    stores = (Store(target.access, call),)
    block.statements.append(Kernel((node.size,), 1, stores, in_order=True, in_numpy=node))
    return result


def _windowed(block: Block, node: Node[Windowed], *args: Tensor) -> Tensor:
    if not node.size or not args[0].size:
        return literal(0, node.dtype, node.shape)
    return windows.RULES[node.op.name](block, node.shape, *args, **node.op.options)


def _elementwise(block: Block, node: Node, *args: Tensor) -> Tensor:
    args = tuple(arg if arg.size == node.size else block.cheap(arg) for arg in args)
    result = apply(node.op.name, *args, dtype=node.dtype)
    if node.op.name in ("add", "subtract") and node.dtype.kind == "f":
        # Only a product that nothing else uses is still an expression here, so its rounding can go.
        a, b = result.expr.args

        def negated(x: Expr) -> Expr:
            return Expr("negative", (x,), x.dtype) if node.op.name == "subtract" else x

        if b.op == "multiply":
            return Tensor(node.shape, Expr("fma", (negated(b.args[0]), b.args[1], a), node.dtype))
        if a.op == "multiply":
            return Tensor(node.shape, Expr("fma", (*a.args, negated(b)), node.dtype))
    return result


def _reduction(block: Block, node: Node[Reduce], x: Tensor) -> Tensor:
    name, axes = node.op.name, node.op.axes
    if name in _COMBINERS:
        return block.reshape(block.reduce(_COMBINERS[name], x, axes), node.shape)
    x = block.cheap(x)
    extreme = block.reduce(_COMBINERS[name.removeprefix("arg")], x, axes)
    is_nan = apply("not_equal", x, x, dtype=bool)
    found = apply("bitwise_or", apply("equal", x, extreme, dtype=bool), is_nan)
    narrow = np.int32 if x.shape[axes[0]] < 2**31 else np.int64
    index = counter(x.shape, narrow, tuple(int(axis in axes) for axis in range(len(x.shape))))
    first = block.reduce(
        "minimum", apply("where", found, index, literal(x.shape[axes[0]], narrow)), axes
    )
    return block.reshape(apply("cast", first, dtype=node.dtype), node.shape)


def _constant(block: Block, node: Node[primitives.Constant]) -> Tensor:
    value = node.op.value
    if node.size == 1:
        return literal(value.flat[0], node.dtype, node.shape)
    return stored(Buffer(node.size, node.dtype, data=value), node.shape)


def _concatenate(block: Block, node: Node[primitives.Concatenate], *parts: Tensor) -> Tensor:
    result, start, axis = block.allocate(node.shape, node.dtype), 0, node.op.axis
    for part in parts:
        block.write(part, result.span(axis, start, part.shape[axis]))
        start += part.shape[axis]
    return result


def _looked_up(table: Tensor, axis: int, places: Sequence[int | None], index: Tensor) -> Tensor:
    """`table` with its axes at `places`, and with `index` choosing along `axis`."""
    lookup = Lookup(index.access, table.access.strides[axis], table.shape[axis])
    return Tensor(
        index.shape, load(table.placed(places, index.shape).access._replace(lookup=lookup))
    )


def _take(block: Block, node: Node[primitives.Take], table: Tensor, indices: Tensor) -> Tensor:
    axis, count = node.op.axis, len(indices.shape)
    after = range(axis + 1, len(table.shape))
    index = block.compute(indices).placed(
        [None] * axis + [*range(count)] + [None] * len(after), node.shape
    )
    return _looked_up(block.compute(table), axis, [*range(axis), *[None] * count, *after], index)


def _take_along_axis(
    block: Block, node: Node[primitives.TakeAlongAxis], table: Tensor, indices: Tensor
) -> Tensor:
    axis = node.op.axis
    places = [None if a == axis else a for a in range(len(node.shape))]
    return _looked_up(block.compute(table), axis, places, block.compute(indices))


def _scatter(
    block: Block, node: Node[primitives.Scatter], base: Tensor, indices: Tensor, values: Tensor
) -> Tensor:
    result = block.allocate(node.shape, node.dtype)
    block.write(base, result)
    if not values.size:
        return result
    leading = values.shape[: len(values.shape) - len(node.shape) + 1]
    axes, width = range(len(leading)), math.prod(node.shape[1:])
    shape = *leading, width
    index = block.compute(block.reshape(indices, leading)).placed([*axes, None], shape)
    new = block.reshape(values, shape)

    def rows_of(table: Tensor) -> Tensor:
        rows = stored(table.access.buffer, (node.shape[0], width))
        return _looked_up(rows, 0, [*[None] * len(axes), 1], index)

    def put(rows: Tensor, value: Tensor) -> None:
        store = Store(rows.access, apply("cast", value, dtype=rows.dtype).expr)
        block.statements.append(Kernel(shape, len(shape), (store,), in_order=True))

    target = rows_of(result)
    if not (combine := node.op.combine):
        put(target, new)
    elif combine != "add" or node.dtype != np.float32 or indices.size <= _LONGEST_SCATTER:
        put(target, apply(combine, target, new))
    else:  # all might fall on one row, so the rows in use are added up in float64
        wide = rows_of(block.allocate(node.shape, np.dtype(np.float64)))
        put(wide, target)
        put(wide, apply("add", apply("cast", new, dtype=np.float64), wide))
        put(target, wide)
    return result


def _require(block: Block, node: Node[Check], ok: Tensor, value: Tensor, position: Tensor) -> None:
    for variable in block.variables:  # an earlier step of a scan fails first
        moves = (*position.access.moves, (variable, 1 << 32))
        position = Tensor(
            position.shape, load(position.access._replace(moves=moves), position.dtype)
        )
    check = Expr("require", (ok.expr, value.expr, position.expr), ok.dtype, node.op.number)
    status = Tensor(ok.shape, load(Access(STATUS, 0, (0,) * len(ok.shape))))
    block.write(Tensor(ok.shape, check), status)


def _scan(block: Block, node: Node[Scan], *args: Tensor) -> list[Tensor]:
    body, steps = node.op.body, node.op.steps(node)
    firsts, by_time, fixed = node.op.parts(args)
    inner, time = block.inner(steps), Variable(block.depth + 1)
    inner.variables = [*block.variables, time]
    start, step = (steps - 1, -1) if node.op.reverse else (0, 1)

    carries = [inner.allocate(x.shape, x.dtype) for x in firsts]
    for first, carry in zip(firsts, carries):
        block.write(first, carry)
    rows = [block.cheap(x).row(start, time, step) for x in by_time]
    captured = [block.cheap(x) for x in fixed]
    # New carries wait in memory of their own, as the rest of the step still reads the old ones.
    following = [inner.allocate(x.shape, x.dtype) for x in carries]
    stacks = [inner.allocate((steps, *x.shape), x.dtype) for x in body.outputs[len(firsts) :]]
    targets = following + [stack.row(start, time, step) for stack in stacks]
    lower(inner, body, [*carries, *rows, *captured], [keeper(inner, target) for target in targets])
    for new, carry in zip(following, carries):
        inner.write(new, carry)

    block.statements.append(Loop(time, steps, inner.statements))
    for result in carries + stacks:
        result.access.buffer.depth = block.depth
    return carries + stacks


def keeper(block: Block, target: Tensor) -> Sink:
    return lambda tensor: block.keep(tensor, target)


def _chunks(block: Block, node: Node[Chunks], *args: Tensor) -> list[Tensor]:
    chunks = node.op
    full, rest = divmod(chunks.batch, chunks.rows)
    trips = math.ceil((full + bool(rest)) / chunks.tasks)
    loop = Loop(Variable(1), full, [], shared=True)
    # An expression that no other chunk needs is left for each chunk to evaluate.
    inputs = [
        block.cheap(x) if cut is None else block.reshape(x, cut.expanded(x.shape, chunks.batch))
        for x, cut in zip(args, chunks.input_cuts)
    ]
    results: list[Tensor] = []

    def part(whole: Tensor, cut: Cut, rows: int) -> Tensor:
        return whole.span(cut.axis + 1, 0, rows, loop.variable, chunks.rows)

    def sink(inner: Block, index: int, rows: int) -> Sink:
        output, cut = chunks.graph.outputs[index], chunks.output_cuts[index]

        def export(tensor: Tensor) -> Tensor:
            assert cut is not None
            whole = stored(results[index].access.buffer, cut.expanded(output.shape, chunks.batch))
            target = part(whole, cut, rows)
            if (view := target.reshaped(tensor.shape)) is not None:
                return inner.keep(tensor, view)
            inner.write(inner.reshape(tensor, target.shape), target)
            return tensor

        def add_up(tensor: Tensor) -> Tensor:
            tensor = inner.compute(tensor)
            if results[index].access.buffer not in laid_out:
                # Sums are kept the way that they are computed, and turned round once at the end.
                order = sorted(range(len(tensor.shape)), key=lambda a: -tensor.access.strides[a])
                shape = results[index].shape
                results[index] = inner.allocate(
                    shape, results[index].dtype, [0, *(a + 1 for a in order)]
                )
                laid_out.add(results[index].access.buffer)
            total = results[index].row(0, TASK)
            term = apply("cast", tensor, dtype=total.dtype)
            if trips > 1:
                term = apply("add", apply("where", is_later, total, literal(0, total.dtype)), term)
            inner.write(term, total)
            return tensor

        return add_up if cut is None else export

    turn = Tensor((), load(Access(COUNTER, 0, (), ((TURN, 1),)), np.dtype(np.int32)))
    is_later, laid_out = apply("cast", turn, dtype=bool), set[Buffer]()
    for output, cut in zip(chunks.graph.outputs, chunks.output_cuts):
        is_long_sum = cut is None and trips > _MOST_FLOAT32_CHUNKS and output.dtype == np.float32
        dtype = np.dtype(np.float64) if is_long_sum else output.dtype
        results.append(
            block.inner(1).allocate((chunks.tasks,) * (cut is None) + output.shape, dtype)
        )
    for rows, statements in ((chunks.rows, loop.body), (rest, loop.tail)):
        if rows:
            inner, graph = block.inner(trips), chunks.graph_for(rows)
            parts = [
                x if cut is None else inner.reshape(part(x, cut, rows), placeholder.shape)
                for x, cut, placeholder in zip(inputs, chunks.input_cuts, graph.inputs)
            ]
            lower(inner, graph, parts, [sink(inner, i, rows) for i in range(len(results))])
            statements += inner.statements
    block.statements.append(loop)
    for result in results:
        result.access.buffer.depth = 0
    outputs = zip(results, chunks.graph.outputs, chunks.output_cuts)
    return [x if cut else apply("cast", _total(block, x), dtype=o.dtype) for x, o, cut in outputs]


def _total(block: Block, partial_sums: Tensor) -> Tensor:
    tasks, *shape = partial_sums.shape
    if tasks > 4:
        partial_sums, tasks = block.reduce("add", partial_sums, [0]), 1
    total, *others = (
        partial_sums.span(0, t, 1).placed(range(1, len(shape) + 1), tuple(shape))
        for t in range(tasks)
    )
    for other in others:
        total = apply("add", total, other)
    return total


_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(names_of(Elementwise), _elementwise),
    **dict.fromkeys(names_of(Reduce), _reduction),
    **dict.fromkeys(names_of(Windowed), _windowed),
    "constant": _constant,
    "positions": lambda block, node: counter(node.shape, node.dtype),
    "reshape": lambda block, node, x: block.reshape(x, node.shape),
    "transpose": lambda block, node, x: x.transposed(node.op.axes),
    "broadcast": lambda block, node, x: block.cheap(x).broadcast(node.shape),
    "slice": lambda block, node, x: x.sliced(node.op.starts, node.shape, node.op.steps),
    "pad": lambda block, node, x: padded(block, x, node.op.widths, node.op.value),
    "einsum": lambda block, node, a, b: block.contract(a, b, node.op.letters),
    "item": lambda block, node, results: results[node.op.index],
    "concatenate": _concatenate,
    "take": _take,
    "take_along_axis": _take_along_axis,
    "scatter": _scatter,
    "require": _require,
    "scan": _scan,
    "chunks": _chunks,
}
