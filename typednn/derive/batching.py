"""A graph on many examples at once. A batched array has them along a new first axis."""

import dataclasses
import functools
import string
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple

import numpy as np

from typednn.derive.level import apply, rule_for
from typednn.derive.reverse import Next
from typednn.graph import primitives as p
from typednn.graph.node import Graph, Node, Op, Primitive, placeholder
from typednn.graph.simplify import ancestors, checks_in
from typednn.graph.tape import record_graph, refuse
from typednn.graph.tracer import Tracer, lift


class Batch(NamedTuple, Generic[Op]):
    """What a rule is given. At least one argument is batched, and so must its results be."""

    node: Node[Op]
    args: list[Any]
    flags: list[bool]  # which are batched
    size: int

    def whole(self) -> list[Any]:
        """Every argument as a batched one."""
        return [batched(x, flag, self.size) for x, flag in zip(self.args, self.flags)]

    def apply(self, op: Primitive, args: Sequence[Any]) -> Any:
        shape = () if isinstance(op, p.Require) or op.has_items else (self.size, *self.node.shape)
        return apply(op, args, shape, self.node.dtype)


def batched(x: Any, flag: bool, size: int) -> Any:
    return x if flag else np.broadcast_to(x, (size, *x.shape))


_batches = functools.partial(rule_for, "batched")


def batched_nodes(graph: Graph, flags: Sequence[bool]) -> set[Node]:
    found = {node for node, flag in zip(graph.inputs, flags) if flag}
    for node in graph.nodes:
        found.update(() if found.isdisjoint(node.args) else [node])
    return found


def map_graph(
    graph: Graph, inputs: Sequence[Any], flags: Sequence[bool], size: int, totals: Sequence[bool]
) -> list[Any]:
    """Its outputs, batched if they depend on an input that is; for `totals`, their sums instead."""
    values, mapped = dict(zip(graph.inputs, inputs)), batched_nodes(graph, flags)
    needed = [node for node in graph.nodes if checks_in(node) or node.op.has_state]

    def batch_of(node: Node[Any]) -> Batch[Any]:
        return Batch(node, [values[x] for x in node.args], [x in mapped for x in node.args], size)

    @functools.cache
    def total_of(node: Node) -> Callable[[], Any]:
        """A sum moves inside what is linear, so that no example's own product is written out."""
        if node in mapped and _is_linear(node):
            terms = list(map(total_of, node.args))
            return lambda: apply(node.op, [term() for term in terms], node.shape, node.dtype)
        if node in mapped and (rule := _summing_rule(node, mapped)):
            base = total_of(node.args[0]) if isinstance(node.op, p.Scatter) else None
            needed.extend(node.args[bool(base) :])
            values.setdefault(node.args[0], None)
            return lambda: rule(batch_of(node), *([base()] if base else []))
        needed.append(node)
        return lambda: values[node].sum(0) if node in mapped else values[node] * size

    sums = {x: total_of(x) for x, is_total in zip(graph.outputs, totals) if is_total}
    needed += [x for x, is_total in zip(graph.outputs, totals) if not is_total]
    live = ancestors(graph.nodes, needed)
    for node in filter(live.__contains__, graph.nodes):
        if isinstance(node.op, p.Item):
            values[node] = values[node.args[0]][node.op.index]
        elif node in mapped:
            values[node] = node.op.batched(batch_of(node))
        else:
            values[node] = apply(node.op, [values[x] for x in node.args], node.shape, node.dtype)
    return [sums[x]() if is_total else values[x] for x, is_total in zip(graph.outputs, totals)]


def _is_linear(node: Node) -> bool:
    op = node.op
    is_zero_padding = isinstance(op, p.Pad) and not op.value
    return (
        op.is_view or is_zero_padding or op.name in ("add", "subtract", "negative", "concatenate")
    )


def _summing_rule(node: Node, mapped: set[Node]) -> Callable[..., Any] | None:
    if isinstance(node.op, p.Einsum) and mapped.issuperset(node.args):
        return functools.partial(_einsum, keeps_batch=False)
    if isinstance(node.op, p.Scatter) and node.op.combine == "add":
        return _scattered_total
    if node.op.name == "sum":
        return _summed_total
    return _weight_total if node.op.name == "conv2d_weight_grad" else None


def _merged(x: Any) -> Any:
    return x.reshape(x.shape[0] * x.shape[1], *x.shape[2:])


def _scattered_total(batch: Batch[p.Scatter], base: Any) -> Any:
    rest = batch._replace(args=batch.args[1:], flags=batch.flags[1:]).whole()
    return apply(batch.node.op, [base, *map(_merged, rest)], base.shape, base.dtype)


def _summed_total(batch: Batch[p.Reduce]) -> Any:
    return batch.args[0].sum((0, *_shifted(batch.node.op.axes))).reshape(batch.node.shape)


def _weight_total(batch: Batch[p.Windowed]) -> Any:
    node = batch.node
    return apply(node.op, list(map(_merged, batch.whole())), node.shape, node.dtype)


def _shifted(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)


# How the attributes change when every argument is batched.
_ATTRIBUTES: dict[str, Callable[[Any], Any]] = {
    "axis": lambda axis: axis + 1,
    "axes": _shifted,
    "starts": lambda starts: (0, *starts),
    "steps": lambda steps: (1, *steps),
    "widths": lambda widths: ((0, 0), *widths),
}


@_batches(p.AlongAxis, p.Reduce, p.Reshape, p.Slice, p.Pad, p.Require, p.Matrix)
def _along_a_new_axis(batch: Batch[Any]) -> Any:
    op = batch.node.op
    changes = {name: _ATTRIBUTES[name](x) for name, x in vars(op).items() if name in _ATTRIBUTES}
    return batch.apply(dataclasses.replace(op, **changes), batch.whole())


@_batches(p.Transpose)
def _transpose(batch: Batch[p.Transpose]) -> Any:
    return batch.args[0].transpose(0, *_shifted(batch.node.op.axes))


@_batches(p.Elementwise, p.Broadcast)
def _elementwise(batch: Batch[Any]) -> Any:
    rank = len(batch.node.shape) + 1
    args = [
        x.reshape(batch.size, *[1] * (rank - x.ndim), *x.shape[1:]) if flag else x
        for x, flag in zip(batch.args, batch.flags)
    ]
    return batch.apply(batch.node.op, args)


@_batches(p.Einsum)
def _einsum(batch: Batch[p.Einsum], keeps_batch: bool = True) -> Any:
    node = batch.node
    new = next(c for c in string.ascii_letters if c not in "".join(node.op.letters))
    left, right, result = (
        new * flag + own for own, flag in zip(node.op.letters, [*batch.flags, keeps_batch])
    )
    op = p.Einsum((left, right, result), "einsum")
    return apply(op, batch.args, (batch.size,) * keeps_batch + node.shape, node.dtype)


def _offset(indices: Any, length: int) -> Any:
    """Into all the examples' rows, one example after another."""
    return indices + length * np.arange(len(indices)).reshape(-1, *[1] * (indices.ndim - 1))


@_batches(p.Take)
def _take(batch: Batch[p.Take]) -> Any:
    (table, indices), axis = batch.args, batch.node.op.axis
    if not batch.flags[1]:
        return batch.apply(p.Take(axis + 1), batch.args)
    if batch.flags[0]:
        indices = _offset(indices, table.shape[axis + 1])
        table = np.moveaxis(table, 0, axis)
        table = table.reshape(*table.shape[:axis], -1, *table.shape[axis + 2 :])
    shape = (*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])
    return np.moveaxis(apply(batch.node.op, [table, indices], shape, table.dtype), axis, 0)


@_batches(p.Scatter)
def _scatter(batch: Batch[p.Scatter]) -> Any:
    base, rows, values = batch.whole()
    args = list(map(_merged, (base, _offset(rows, base.shape[1]), values)))
    return apply(batch.node.op, args, args[0].shape, base.dtype).reshape(base.shape)


@_batches(p.Windowed)
def _windowed(batch: Batch[p.Windowed]) -> Any:
    """Examples that share a weight are more images. With their own, they are more groups."""
    node, size = batch.node, batch.size
    if not (node.op.groups and (batch.flags[1] or node.op.adds_up)):
        args = [_merged(batch.args[0]), batch.args[1]] if node.op.groups else []
        args = args or list(map(_merged, batch.whole()))
        shape = (size * node.shape[0], *node.shape[1:])
        return apply(node.op, args, shape, node.dtype).reshape(size, *node.shape)
    op = dataclasses.replace(node.op, groups=size * node.op.groups)
    args = [np.moveaxis(x, 0, 3).reshape(*x.shape[1:4], size * x.shape[4]) for x in batch.whole()]
    result = apply(op, args, (*node.shape[:3], size * node.shape[3]), node.dtype)
    return np.moveaxis(result.reshape(*node.shape[:3], size, node.shape[3]), 3, 0)


@_batches(p.Scan)
def _scan(batch: Batch[p.Scan]) -> Any:
    scan, size = batch.node.op, batch.size
    flags = [True] * scan.carries + batch.flags[scan.carries :]
    inputs = [placeholder((size,) * f + x.shape, x.dtype) for x, f in zip(scan.body.inputs, flags)]

    def run() -> list[Node]:
        outputs, mapped = scan.body.outputs, batched_nodes(scan.body, flags)
        found = map_graph(scan.body, list(map(Tracer, inputs)), flags, size, [False] * len(outputs))
        return [lift(batched(x, node in mapped, size)) for x, node in zip(found, outputs)]

    carries, by_time, fixed = scan.parts(list(zip(batch.args, batch.flags)))
    args = [batched(x, flag, size) for x, flag in carries]
    args += [x.swapaxes(0, 1) if flag else x for x, flag in by_time] + [x for x, _ in fixed]
    results = apply(dataclasses.replace(scan, body=record_graph(inputs, run)[0]), args)
    return results[: scan.carries] + [x.swapaxes(0, 1) for x in results[scan.carries :]]


@_batches(p.Custom)
def _custom(batch: Batch[p.Custom]) -> list[Any]:
    op = batch.node.op
    pull_back = _MappedPullBack(op.pull_back, tuple(batch.flags[op.outputs :]), batch.size)
    outputs = batch._replace(args=batch.args[: op.outputs]).whole()
    results: list[Any] = apply(
        dataclasses.replace(op, pull_back=pull_back), outputs + batch.args[op.outputs :]
    )
    return results


class _MappedPullBack(NamedTuple):
    of_one: p.PullBack
    flags: tuple[bool, ...]  # of the sources and the extras
    size: int

    def __call__(self, *groups: list[Any]) -> list[Any]:
        arrays = [x for group in groups for x in group]
        flags = [True] * (len(arrays) - len(self.flags)) + list(self.flags)
        inputs = [placeholder(x.shape[flag:], x.dtype) for x, flag in zip(arrays, flags)]
        found: list[Any] = []

        def run() -> list[Node]:
            tracers = map(Tracer, inputs)
            found.extend(self.of_one(*([next(tracers) for _ in group] for group in groups)))
            return [lift(x.value if isinstance(x, Next) else x) for x in found if x is not None]

        graph, _ = record_graph(inputs, run)
        places, mapped = (
            [i for i, x in enumerate(found) if x is not None],
            batched_nodes(graph, flags),
        )
        totals = [not (self.flags[i] or isinstance(found[i], Next)) for i in places]
        results = map_graph(graph, arrays, flags, self.size, totals)
        for index, node, result in zip(places, graph.outputs, results):
            is_next = isinstance(found[index], Next)
            if self.flags[index]:
                result = batched(result, node in mapped, self.size)
            elif is_next and node in mapped:
                refuse(
                    "a change of shared state under vmap",
                    "each example would give it another value; call the layer on the whole batch",
                )
            found[index] = Next(result) if is_next else result
        return found
