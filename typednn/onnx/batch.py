"""One graph for every batch size, from traces at a few.

A size that differs between the traces becomes a polynomial in the batch size. A constant that
differs becomes one of these nodes, each broadcast to its shape:

| op | attributes | value |
|---|---|---|
| repeated | value | that array |
| counting | start, step | start + step * (the position in C order) |
| formula | sign, offset, slope, power | sign * (offset + slope * batch) ** power |
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.polynomial import Polynomial, polynomial

from typednn.core.annotations import Array
from typednn.core.errors import TraceError
from typednn.graph.node import Graph, Node

Size: TypeAlias = int | Polynomial

_SIZES = ("starts", "widths")  # the attributes that may follow the batch size


def refuse(node: Node, what: str) -> NoReturn:
    raise TraceError(f"cannot export {what} to ONNX{node.note or ''}")


def generalize(graphs: Mapping[int, Graph]) -> Graph:
    """`graphs` holds four traces, by batch size: three fix a polynomial and one tests it."""
    sizes, traces = list(graphs), list(graphs.values())
    numbers = [{node: i for i, node in enumerate(g.inputs + g.nodes)} for g in traces]
    merged: list[Node] = []
    for nodes in itertools.zip_longest(*numbers):
        outlines = {
            node and (node.op, node.dtype, len(node.shape), *map(number.get, node.args))
            for node, number in zip(nodes, numbers)
        }
        if len(outlines) > 1:
            node = next(filter(None, nodes))
            refuse(node, f"a model whose operations change with the batch size, from {node.op} on,")
        args = tuple(merged[numbers[0][arg]] for arg in nodes[0].args)
        merged.append(_merge(nodes, args, sizes))
    outputs = {tuple(number[x] for x in g.outputs) for g, number in zip(traces, numbers)}
    if len(outputs) > 1:
        refuse(merged[-1], "a model whose choice of outputs changes with the batch size")
    count = len(traces[0].inputs)
    return Graph(merged[:count], merged[count:], [merged[i] for i in outputs.pop()])


def _merge(nodes: Sequence[Node], args: tuple[Node, ...], sizes: list[int]) -> Node:
    first = nodes[0]
    op, attrs = first.op, dict(first.attrs)
    shape = _fit(first, [node.shape for node in nodes], sizes)
    for name, value in first.attrs.items():
        values = [node.attrs[name] for node in nodes]
        if isinstance(value, Graph):
            attrs[name] = generalize(dict(zip(sizes, values)))
        elif name in _SIZES:
            attrs[name] = _fit(first, values, sizes)
        elif op == "require" or all(_is_same(value, other) for other in values):
            pass  # a check's message may well quote a size
        elif op == "constant":
            op, attrs = _constant(first, values, sizes)
        else:
            refuse(first, f"{op} whose {name} changes with the batch size")
    return Node(op, args, shape, first.dtype, attrs, first.note)


def _is_same(a: Any, b: Any) -> bool:
    return bool(np.array_equal(a, b, equal_nan=True) if isinstance(a, np.ndarray) else a == b)


def _fit(node: Node, values: Sequence[Any], sizes: list[int]) -> Any:
    """The `Size`, or nested tuple of them, that takes these values."""
    if isinstance(values[0], tuple):
        return tuple(_fit(node, items, sizes) for items in zip(*values))
    if len(set(values)) == 1:
        return values[0]
    size = Polynomial(polynomial.polyfit(sizes, values, 2).round()).trim()
    if not np.array_equal(size(np.array(sizes)), values):
        refuse(node, f"{node.op} with a size that is {list(values)} for batches of {sizes}")
    return size


def _constant(node: Node, values: list[Array], sizes: list[int]) -> tuple[str, dict[str, Any]]:
    fixed = [len(set(lengths)) == 1 for lengths in zip(*(value.shape for value in values))]
    row = values[0][(*(slice(None if same else 1) for same in fixed), ...)]
    if row.size and all(_is_same(x, np.broadcast_to(row, x.shape)) for x in values):
        return "repeated", {"value": row}
    numbers = [value.astype(np.float64).ravel() for value in values]
    if all(x.size == 1 for x in numbers):
        if formula := _formula(np.concatenate(numbers), np.array(sizes), node):
            return "formula", formula
    elif all(x.size for x in numbers):
        steps = np.unique(np.concatenate([np.diff(x) for x in numbers]))
        if len(steps) == 1:
            return "counting", {"start": _fit(node, [x[0] for x in numbers], sizes), "step": steps}
    refuse(node, f"a constant of shape {node.shape} whose values change with the batch size")


def _formula(values: Array, sizes: Array, node: Node) -> dict[str, float] | None:
    """Covers the counts that means and variances divide by, their inverses and their roots."""
    sign, is_float = np.sign(values[-1]), node.dtype.kind == "f"
    tolerance = 8 * np.finfo(node.dtype).eps if is_float else 0
    for power in (1, -1, 0.5, -0.5, 2, -2) if is_float else (1,):
        with np.errstate(all="ignore"):
            line = (sign * values) ** (1 / power)
            slope = (line[-1] - line[0]) / (sizes[-1] - sizes[0])
            offset = line[0] - slope * sizes[0]
            if np.allclose(sign * (offset + slope * sizes) ** power, values, tolerance, 0):
                return {"sign": sign, "offset": offset, "slope": slope, "power": power}
    return None
