"""Large products of matrices, on compact copies of a part of each operand at a time.

In place, the terms of a sum lie a whole row apart. They then crowd a few of the cache's sets and
span many pages, so each pass over them waits for main memory.
"""

from collections.abc import Callable

from typednn.engines.native.plan.kernel import (
    COUNTER,
    Access,
    Buffer,
    Kernel,
    Loop,
    Statement,
    Store,
    Variable,
    load,
    loads_in,
)
from typednn.engines.native.plan.tiles import choose_tiling
from typednn.engines.native.target import Target

_ROWS, _COLUMNS, _DEPTH = range(3)
_FEWEST_READS = 8  # of a copy, that repay making it
_TILES_A_BAND = 128
_GAP = 16  # elements between the rows of a band, to keep them off the same sets


def in_panels(statement: Statement, target: Target) -> Statement:
    if isinstance(statement, Loop):
        return statement.mapped(lambda inside: [in_panels(each, target) for each in inside])
    if (statement.rank, len(statement.shape)) != (2, 3) or statement.across:
        return statement
    left, right = _operand(statement, _ROWS), _operand(statement, _COLUMNS)
    if left is None or right is None:
        return statement
    rows, columns, depth = statement.shape
    height, width = choose_tiling(statement, target).tile

    def is_scattered(matrix: Access, axis: int) -> bool:
        span = depth * abs(matrix.strides[_DEPTH]) * matrix.buffer.dtype.itemsize
        return matrix.strides[axis] == 1 and span > target.cache_bytes

    def by_columns(kernel: Kernel) -> Statement:
        if rows >= _FEWEST_READS * height and columns > width and is_scattered(right, _COLUMNS):
            return _in_parts(kernel, _COLUMNS, width, (0, 1, width), lambda part: part)
        return kernel

    if columns >= _FEWEST_READS * width and is_scattered(left, _ROWS):
        usual = _TILES_A_BAND * height
        band = rows if rows < 2 * usual else usual  # a short last band is as much again to compile
        return _in_parts(statement, _ROWS, band, (depth + _GAP, 0, 1), by_columns)
    return by_columns(statement)


def _operand(kernel: Kernel, axis: int) -> Access | None:
    """The factor that varies along one axis of the result and not along the other."""
    factors = [a for a in loads_in(kernel.body) if not a.lookup and a.buffer is not COUNTER]
    return next((a for a in factors if a.strides[axis] and not a.strides[1 - axis]), None)


def _in_parts(
    kernel: Kernel,
    axis: int,
    size: int,
    strides: tuple[int, int, int],
    finish: Callable[[Kernel], Statement],
) -> Loop:
    """`size` positions along `axis` at a time, each from a copy of its operand with `strides`."""

    def through_copy(part: Kernel) -> list[Statement]:
        source = _operand(part, axis)
        assert source is not None
        length = max(stride * n for stride, n in zip(strides, part.shape))
        copy = Access(Buffer(length, source.buffer.dtype), 0, strides)
        order = (axis, _DEPTH) if axis == _ROWS else (_DEPTH, axis)
        old, new = (a.with_strides(a.strides[each] for each in order) for a in (source, copy))
        shape = tuple(part.shape[each] for each in order)
        copying = Kernel(shape, 2, (Store(new, load(old)),), transposes=axis == _ROWS)
        return [copying, finish(part.mapped(lambda a: copy if a == source else a))]

    variable, (count, rest) = Variable(1), divmod(kernel.shape[axis], size)
    tail = through_copy(kernel.part(axis, count * size, rest)) if rest else []
    return Loop(variable, count, through_copy(kernel.part(axis, 0, size, variable)), tail)
