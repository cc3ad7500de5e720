"""One graph for every length of an axis, from traces at a few.

Users' code needs real integers, so a trace always has them. Afterwards a size that differs between
the traces becomes an `OpenSize`, and a constant that differs is worked out from it. Each call of
`leave_open` opens one axis.
"""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from typednn.core.annotations import Array, Shape
from typednn.core.errors import TraceError
from typednn.graph.node import Graph, Node, Primitive
from typednn.graph.primitives import Broadcast, Constant, Elementwise, Positions, Require, SizeOf
from typednn.graph.sizes import OpenSize, fitted, named

_SIZES = ("starts", "widths", "size")  # the attributes that may be open
_FLOAT = np.dtype(np.float64)


def leave_open(graphs: Mapping[int, Graph], name: str) -> Graph:
    """`graphs` holds four traces or more, by length: three fix a polynomial, and others test it."""
    return _Merger(name, list(graphs)).merged(list(graphs.values()))


class _Merger:
    def __init__(self, name: str, lengths: list[int]) -> None:
        self._name, self._lengths = name, lengths
        self._nodes: list[Node] = []

    def merged(self, traces: Sequence[Graph]) -> Graph:
        numbers = [{node: i for i, node in enumerate(g.inputs + g.nodes)} for g in traces]
        merged: list[Node] = []
        for nodes in itertools.zip_longest(*numbers):
            outlines = {
                node and (node.op.name, node.dtype, len(node.shape), *map(number.get, node.args))
                for node, number in zip(nodes, numbers)
            }
            if len(outlines) > 1:
                node = next(filter(None, nodes))
                self._refuse(node, f"operations that change with it, from {node.op.name} on")
            args = tuple(merged[numbers[0][arg]] for arg in nodes[0].args)
            merged.append(self._merge(nodes, args))
        outputs = {tuple(number[x] for x in g.outputs) for g, number in zip(traces, numbers)}
        if len(outputs) > 1:
            self._refuse(merged[-1], "a choice of outputs that changes with it")
        count = len(traces[0].inputs)
        return Graph(merged[:count], self._nodes[count:], [merged[i] for i in outputs.pop()])

    def _refuse(self, node: Node, what: str) -> NoReturn:
        raise TraceError(f"cannot leave the {self._name} size open, for {what}{node.note or ''}")

    def _merge(self, nodes: Sequence[Node], args: tuple[Node, ...]) -> Node:
        first, attributes = nodes[0], dict(vars(nodes[0].op))
        shape = self._fit(first, [node.shape for node in nodes])
        for name, value in attributes.items():
            values = [getattr(node.op, name) for node in nodes]
            if isinstance(value, Graph):
                attributes[name] = _Merger(self._name, self._lengths).merged(values)
            elif name in _SIZES:
                attributes[name] = self._fit(first, values)
            elif isinstance(first.op, Require) or all(_is_same(value, x) for x in values):
                pass  # a check's message may well quote a size
            elif isinstance(first.op, Constant):
                part = self._constant(first, values, shape)
                part = self._add(Elementwise("cast"), part, dtype=first.dtype)
                return self._add(Broadcast(), part, shape=shape, dtype=first.dtype)
            else:
                self._refuse(first, f"{first.op.name} whose {name} changes with it")
        op = type(first.op)(**attributes)
        self._nodes.append(dataclasses.replace(first, op=op, args=args, shape=shape))
        return self._nodes[-1]

    def _add(self, op: Primitive, *args: Node, shape: Shape = (), dtype: Any = _FLOAT) -> Node:
        self._nodes.append(Node(op, args, shape or (args[0].shape if args else ()), dtype))
        return self._nodes[-1]

    def _fit(self, node: Node, values: Sequence[Any]) -> Any:
        """The size, or nested tuple of them, that takes these values."""
        if isinstance(values[0], tuple):
            return tuple(self._fit(node, items) for items in zip(*values))
        size = values[0] if len(set(values)) == 1 else fitted(self._name, self._lengths, values)
        if size is None:
            what = f"{node.op.name} with a size that is {list(values)} at {self._lengths}"
            self._refuse(node, what)
        return size

    def _constant(self, node: Node, values: list[Array], shape: Shape) -> Node:
        """What broadcasts to it: a repeated row, a function of the length, or a count."""
        fixed = [len(set(lengths)) == 1 for lengths in zip(*(value.shape for value in values))]
        row = values[0][(*(slice(None if same else 1) for same in fixed), ...)]
        if row.size and all(_is_same(x, np.broadcast_to(row, x.shape)) for x in values):
            return self._add(Constant(row), shape=row.shape, dtype=row.dtype)
        numbers = [value.astype(np.float64).ravel() for value in values]
        if all(x.size == 1 for x in numbers):
            if formula := _formula(np.concatenate(numbers), np.array(self._lengths), node):
                return self._applied(self._add(SizeOf(named(self._name))), formula)
        elif all(x.size for x in numbers):
            steps = np.unique(np.concatenate([np.diff(x) for x in numbers]))
            if len(steps) == 1:
                start = self._fit(node, [x[0] for x in numbers])
                count = self._applied(self._add(Positions(), shape=shape), [("multiply", steps[0])])
                if isinstance(start, OpenSize):
                    return self._add(Elementwise("add"), count, self._add(SizeOf(start)))
                return self._applied(count, [("add", start)])
        self._refuse(node, f"a constant of shape {node.shape} whose values change with it")

    def _applied(self, x: Node, steps: list[tuple[str, float]]) -> Node:
        for name, number in steps:
            x = self._add(Elementwise(name), x, self._add(Constant(np.array(number, _FLOAT))))
        return x


def _is_same(a: Any, b: Any) -> bool:
    return bool(np.array_equal(a, b, equal_nan=True) if isinstance(a, np.ndarray) else a == b)


def _formula(values: Array, lengths: Array, node: Node) -> list[tuple[str, float]] | None:
    """Covers the counts that means and variances divide by, their inverses and their roots."""
    sign, is_float = np.sign(values[-1]), node.dtype.kind == "f"
    tolerance = 8 * np.finfo(node.dtype).eps if is_float else 0
    for power in (1, -1, 0.5, -0.5, 2, -2) if is_float else (1,):
        with np.errstate(all="ignore"):
            line = (sign * values) ** (1 / power)
            slope = (line[-1] - line[0]) / (lengths[-1] - lengths[0])
            offset = line[0] - slope * lengths[0]
            if np.allclose(sign * (offset + slope * lengths) ** power, values, tolerance, 0):
                return [("multiply", slope), ("add", offset), ("power", power), ("multiply", sign)]
    return None
