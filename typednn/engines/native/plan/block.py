"""Turning tensors into kernels: which axis the vectors run along, and how results are laid out."""

import contextlib
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from typednn.core.annotations import DType, Shape
from typednn.engines.native.plan.kernel import (
    COUNTER,
    Access,
    Buffer,
    Expr,
    Kernel,
    Loop,
    Statement,
    Store,
    Variable,
    cycles,
    dense,
    lanes_for,
    load,
    loads_in,
    rewrite,
    terms,
)
from typednn.engines.native.plan.tensor import Tensor, apply, literal, stored
from typednn.engines.native.target import Target

# Cycles for each element.
_TRANSPOSE, _GATHER, _FOLD = 0.4, 1.2, 3.0


class Block:
    """The statements at one depth of loops, which each task runs `trips` times."""

    def __init__(self, target: Target, outer: "Block | None" = None, trips: int = 1) -> None:
        self.target = target
        self.statements: list[Statement] = []
        self.enclosing: list[Block] = [*outer.enclosing, self] if outer else [self]
        self.depth = len(self.enclosing) - 1
        self.trips: int = trips * (outer.trips if outer else 1)
        self.variables: list[Variable] = []  # the counters of the scans that it is in
        self.memo: dict[Hashable, Any] = {}

    def inner(self, trips: int) -> "Block":
        return Block(self.target, self, trips)

    @contextlib.contextmanager
    def rarely(self, condition: Tensor) -> Iterator["Block"]:
        """A block that runs only if a single boolean is true. Nothing is moved out of it."""
        flag, inner = self.allocate(condition.shape, condition.dtype), self.inner(1)
        self.write(condition, flag)
        inner.enclosing = [inner] * len(inner.enclosing)
        yield inner
        once = Loop(Variable(inner.depth), 1, inner.statements, only_if=flag.access.buffer)
        self.statements.append(once)

    def allocate(self, shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> Tensor:
        """New memory; `order` lists the axes from outermost to innermost."""
        order = range(len(shape)) if order is None else order
        strides = dict(zip(order, dense(tuple(shape[axis] for axis in order))))
        buffer = Buffer(math.prod(shape), dtype, self.depth)
        return stored(buffer, shape, tuple(strides.get(axis, 0) for axis in range(len(shape))))

    def compute(self, tensor: Tensor) -> Tensor:
        """`tensor` in memory, in whatever layout is cheapest."""
        return tensor if tensor.is_stored else self.reduce("", tensor, ())

    def cheap(self, tensor: Tensor) -> Tensor:
        return tensor if tensor.is_free else self.compute(tensor)

    def reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        if (view := tensor.reshaped(shape)) is not None:
            return view
        return stored(self._copy(tensor).access.buffer, shape)

    def contiguous(self, tensor: Tensor) -> Tensor:
        """`tensor` in memory, with its last axis innermost."""
        return tensor if tensor.is_stored and tensor.access.strides[-1] == 1 else self._copy(tensor)

    def _copy(self, tensor: Tensor) -> Tensor:
        home = self.home(loads_in(terms([tensor.expr])))
        copy = home.allocate(tensor.shape, tensor.dtype)
        home.write(tensor, copy)
        return copy

    def fill(self, target: Tensor, value: Any) -> None:
        self.write(literal(value, target.dtype, target.shape), target)

    def reduce(self, op: str, tensor: Tensor, axes: Sequence[int]) -> Tensor:
        """Combine along `axes` with an element-wise `op`. They stay, with size 1."""
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(tensor.shape))
        if not tensor.size:
            return (
                self.allocate(shape, tensor.dtype)
                if 0 in shape
                else literal(0, tensor.dtype, shape)
            )
        home = self.home(loads_in(terms([tensor.expr])))
        kept = [axis for axis, n in enumerate(shape) if n > 1]
        reduced = [axis for axis in axes if tensor.shape[axis] > 1]
        vector = home._vector_axis(tensor, kept, reduced)
        across = vector in reduced
        if vector is not None:
            (reduced if across else kept).sort(key=lambda axis: axis == vector)
        if across and kept and shape[kept[-1]] < self.lanes(tensor) / 2:
            kept.sort(key=shape.__getitem__)
        expr = tensor.expr if vector is None else home._packed(tensor, kept + reduced, vector)
        if reduced:
            expr = Expr("reduce", (expr,), expr.dtype, op)
        result = home.allocate(shape, tensor.dtype, kept)
        home._add(tensor.shape, [Store(result.access, expr)], kept, reduced, across=across)
        return result

    def contract(self, a: Tensor, b: Tensor, labels: tuple[str, str, str]) -> Tensor:
        """`einsum` of two operands."""
        left, right, output = labels
        operands = [(self.compute(a), left), (self.compute(b), right)]
        sizes = {c: n for x, letters in operands for c, n in zip(letters, x.shape)}
        domain = output + "".join(c for c in sizes if c not in output)
        shape = tuple(sizes[c] for c in domain)
        factors = [
            x.placed([letters.index(c) if c in letters else None for c in domain], shape)
            for x, letters in operands
        ]
        total = self.reduce("add", apply("multiply", *factors), range(len(output), len(domain)))
        return total.transposed(range(len(output)))

    def write(self, tensor: Tensor, target: Tensor) -> None:
        if not tensor.size:
            return
        order = [axis for axis, n in enumerate(tensor.shape) if n > 1]
        order.sort(key=lambda axis: -abs(target.access.strides[axis]))
        if tensor.is_stored and order and _is_strided(tensor.access, order[-1]):
            along = [axis for axis in order if tensor.access.strides[axis] == 1]
            if along and target.access.strides[order[-1]] == 1:
                order.insert(-1, order.pop(order.index(along[0])))
                self._add(tensor.shape, [Store(target.access, tensor.expr)], order, transposes=True)
                return
        expr = (
            self._packed(tensor, order, order[-1])
            if order and not tensor.is_stored
            else tensor.expr
        )
        self._add(tensor.shape, [Store(target.access, expr)], order)

    def write_all(self, pairs: list[tuple[Tensor, Tensor]]) -> None:
        """Several (tensor, target) of one shape in one kernel, with vectors along the last axis."""
        shape = pairs[0][0].shape
        self._add(shape, [Store(to.access, x.expr) for x, to in pairs], list(range(len(shape))))

    def keep(self, tensor: Tensor, target: Tensor) -> Tensor:
        """Write `tensor` to `target`, and return the best place to read it from."""
        tensor = self.cheap(tensor)
        self.write(tensor, target)
        if not tensor.is_stored or tensor.size <= self.lanes(tensor):
            return tensor
        pairs = zip(tensor.shape, tensor.access.strides, target.access.strides)
        return target if all(n == 1 or (a == 1) == (b == 1) for n, a, b in pairs) else tensor

    def _add(
        self,
        shape: Shape,
        stores: list[Store],
        kept: list[int],
        reduced: Sequence[int] = (),
        **kind: Any,
    ) -> None:
        order = [*kept, *reduced]
        kernel = Kernel(tuple(shape[axis] for axis in order), len(kept), tuple(stores), **kind)
        kernel = kernel.mapped(lambda a: a.with_strides(a.strides[axis] for axis in order))
        self.statements.append(kernel.merged())

    def home(self, accesses: list[Access]) -> "Block":
        """The outermost block that can read these: what no loop changes is worked out once."""
        parts = [part for access in accesses for part in access.parts()]
        depths = [a.buffer.depth for a in parts] + [v.depth for a in parts for v, _ in a.moves]
        return self.enclosing[max(depths, default=0)]

    def lanes(self, tensor: Tensor) -> int:
        return lanes_for(terms([tensor.expr]), self.target.vector_bytes)

    def _vector_axis(self, tensor: Tensor, kept: list[int], reduced: list[int]) -> int | None:
        if len(kept + reduced) < 2:
            return next(iter(kept + reduced), None)
        shape, lanes = tensor.shape, self.lanes(tensor)
        exprs = terms([tensor.expr])
        loads, results = loads_in(exprs), math.prod(shape[axis] for axis in kept)
        is_product = bool(reduced) and tensor.expr.op == "multiply"
        per_vector = 1 if is_product else cycles(exprs) + 1

        def cost(vector: int) -> float:
            strided = [access for access in loads if _is_strided(access, vector)]
            run = shape[vector]
            for axis in reversed([a for a in (kept if vector in kept else reduced) if a != vector]):
                if not all(
                    a.strides[axis] if a in strided else a.strides[axis] == a.strides[vector] * run
                    for a in loads
                ):
                    break
                run *= shape[axis]
            total: float = tensor.size / run * math.ceil(run / lanes) * per_vector
            if vector in reduced:
                total = total * (1.3 if is_product else 1) + results * _FOLD
            elif vector != kept[-1] and shape[kept[-1]] > lanes / 2:
                total += 2 * results * _TRANSPOSE  # its users will want it the usual way round
            for access in strided:
                if self._can_pack(access, shape):
                    each = _TRANSPOSE if 1 in access.strides else _GATHER
                    total += access.footprint(shape) * each * self.home([access]).trips / self.trips
                else:
                    total += tensor.size * _GATHER
            return total

        return min(reversed(reduced + kept), key=cost)

    def _can_pack(self, access: Access, shape: Shape) -> bool:
        """Whether a copy beats reading lane by lane: it is quick, or it is read several times."""
        if access.lookup:
            return False
        is_quick = any(stride == 1 and n > 1 for stride, n in zip(access.strides, shape))
        return is_quick or access.footprint(shape) < math.prod(shape)

    def _packed(self, tensor: Tensor, order: list[int], vector: int) -> Expr:
        """`tensor` reading copies of whatever is not contiguous along `vector`."""

        def pack(expr: Expr) -> Expr:
            access, shape = expr.value, tensor.shape
            if not (_is_strided(access, vector) and self._can_pack(access, shape)):
                return expr
            axes = sorted((a for a in order if access.strides[a]), key=lambda axis: axis == vector)
            source = Tensor(shape, expr).transposed(axes)
            home = self.home([access])
            key = source.access, source.shape
            if key not in home.memo:
                home.memo[key] = home.allocate(source.shape, source.dtype)
                home.write(source, home.memo[key])
            places = [axes.index(axis) if axis in axes else None for axis in range(len(shape))]
            return load(home.memo[key].placed(places, shape).access)

        return rewrite([tensor.expr], pack)[0]


def _is_strided(access: Access, axis: int) -> bool:
    if access.lookup and access.lookup.source.strides[axis]:
        return True
    return access.buffer is not COUNTER and access.strides[axis] not in (0, 1)


def padded(block: Block, tensor: Tensor, widths: Sequence[tuple[int, int]], value: Any) -> Tensor:
    """`tensor` with `value` round it. A negative width cuts it instead."""
    starts = [max(-before, 0) for before, _ in widths]
    kept = tuple(max(n + min(a, 0) + min(b, 0), 0) for n, (a, b) in zip(tensor.shape, widths))
    shape = tuple(n + before + after for n, (before, after) in zip(tensor.shape, widths))
    inside = tensor.sliced(starts, kept)
    if shape == kept:
        return inside
    key = (
        (inside.access if inside.is_stored else inside.expr),
        kept,
        tuple(widths),
        np.array(value).tobytes(),
    )
    if key not in block.memo:
        rest = block.memo[key] = block.allocate(shape, tensor.dtype)
        for axis, ((before, _), count) in enumerate(zip(widths, kept)):
            before = min(max(before, 0), shape[axis])
            block.fill(rest.span(axis, 0, before), value)
            block.fill(rest.span(axis, before + count, shape[axis] - before - count), value)
            rest = rest.span(axis, before, count)
        block.write(inside, rest)
    result: Tensor = block.memo[key]
    return result
