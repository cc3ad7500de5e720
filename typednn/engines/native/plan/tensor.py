"""An array that is not computed yet: an expression over strided loads. Views cost nothing."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from typednn.core.annotations import DType, Shape
from typednn.engines.native.plan.kernel import (
    COUNTER,
    Access,
    Buffer,
    Change,
    Expr,
    Variable,
    dense,
    load,
    loads_in,
    move,
    terms,
)


class Tensor(NamedTuple):
    shape: Shape
    expr: Expr

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def access(self) -> Access:
        access: Access = self.expr.value
        return access

    @property
    def is_stored(self) -> bool:
        return (
            self.expr.op == "load" and self.access.buffer is not COUNTER and not self.access.lookup
        )

    @property
    def is_free(self) -> bool:
        """Whether reading it twice costs no more than storing it would."""
        expr = self.expr.args[0] if self.expr.op == "cast" else self.expr
        return expr.op == "literal" or (expr.op == "load" and not expr.value.lookup)

    def _viewed(self, shape: Sequence[int], change: Change) -> "Tensor":
        return Tensor(tuple(shape), move([self.expr], change)[0])

    def placed(self, axes: Sequence[int | None], shape: Shape) -> "Tensor":
        """With its axis `axes[i]` as axis `i`; None repeats it. Axes left out stay at 0."""
        return self._viewed(
            shape, lambda a: a.with_strides(0 if axis is None else a.strides[axis] for axis in axes)
        )

    def transposed(self, axes: Sequence[int]) -> "Tensor":
        return self.placed(axes, tuple(self.shape[axis] for axis in axes))

    def broadcast(self, shape: Shape) -> "Tensor":
        if shape == self.shape:
            return self
        own = [None if n == 1 else axis for axis, n in enumerate(self.shape)]
        return self.placed([None] * (len(shape) - len(own)) + own, shape)

    def strided(self, starts: Sequence[int], axes: Sequence[tuple[int, int, int]]) -> "Tensor":
        """From `starts`, a new axis for each (old axis, step, count). They may overlap."""

        def change(access: Access) -> Access:
            offset = access.offset + access.distance(starts)
            strides = tuple(access.strides[axis] * step for axis, step, _ in axes)
            return access._replace(offset=offset, strides=strides)

        return self._viewed([count for _, _, count in axes], change)

    def sliced(self, starts: Sequence[int], shape: Shape, steps: Sequence[int] = ()) -> "Tensor":
        return self.strided(starts, list(zip(range(len(shape)), steps or [1] * len(shape), shape)))

    def span(
        self, axis: int, start: int, count: int, by: Variable | None = None, step: int = 0
    ) -> "Tensor":
        """`count` positions along one axis, from `start + by * step`."""
        shape = (*self.shape[:axis], count, *self.shape[axis + 1 :])
        return self._viewed(shape, lambda access: access.shifted(axis, start, by, step))

    def row(self, start: int, by: Variable, step: int = 1) -> "Tensor":
        return self.span(0, start, 1, by, step).placed(range(1, len(self.shape)), self.shape[1:])

    def reshaped(self, shape: Shape) -> "Tensor | None":
        """None if some load cannot take that shape without a copy."""
        accesses = [part for a in loads_in(terms([self.expr])) for part in a.parts()]
        strides = {a.strides: _restride(self.shape, a.strides, shape) for a in accesses}
        if None in strides.values():
            return None
        return self._viewed(
            shape, lambda access: access.with_strides(strides[access.strides] or ())
        )


def _restride(shape: Shape, strides: Shape, new_shape: Shape) -> Shape | None:
    if 0 in shape:
        return (0,) * len(new_shape)
    runs: list[list[int]] = []  # the extent and stride of each evenly spaced run, innermost first
    for extent, stride in zip(shape[::-1], strides[::-1]):
        if runs and stride == runs[-1][0] * runs[-1][1]:
            runs[-1][0] *= extent
        elif extent > 1:
            runs.append([extent, stride])
    new = []
    for extent in new_shape[::-1]:
        if extent == 1:
            new.append(0)
            continue
        left, stride = runs[0]
        if left % extent:
            return None
        new.append(stride)
        runs[:1] = [[left // extent, stride * extent]] if left > extent else []
    return tuple(new[::-1])


def stored(buffer: Buffer, shape: Shape, strides: Shape | None = None) -> Tensor:
    return Tensor(shape, load(Access(buffer, 0, dense(shape) if strides is None else strides)))


def counter(shape: Shape, dtype: Any, strides: Shape | None = None) -> Tensor:
    """Each position's index in C order, or by `strides`."""
    return Tensor(shape, load(stored(COUNTER, shape, strides).access, np.dtype(dtype)))


def literal(value: Any, dtype: Any, shape: Shape = ()) -> Tensor:
    return Tensor(shape, Expr("literal", (), np.dtype(dtype), np.dtype(dtype).type(value)))


def apply(op: str, *args: Tensor, dtype: Any = None) -> Tensor:
    """An element-wise operation; the result has the last argument's dtype unless one is given."""
    if op == "cast" and args[0].dtype == dtype:
        return args[0]
    shape = np.broadcast_shapes(*(arg.shape for arg in args))
    exprs = tuple(arg.broadcast(shape).expr for arg in args)
    return Tensor(shape, Expr(op, exprs, np.dtype(dtype or args[-1].dtype)))
