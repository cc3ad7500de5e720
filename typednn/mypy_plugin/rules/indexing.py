"""`x[...]`, for arrays and for the tuples that hold their sizes."""

import functools

from typednn.core.dims import PartialShape, Size, find_run
from typednn.core.partial_shapes import Mistake, Unsure, broadcast, count_axes
from typednn.mypy_plugin.values import ANYTHING, Array, Run, Value, is_integer


def index_array(array: Array, index: Value) -> Array:
    items = list(index) if isinstance(index, tuple) else [index]
    if any(isinstance(item, Array) for item in items):
        return _gather(array, items)
    if not all(
        item in (None, ...) or isinstance(item, slice) or is_integer(item) for item in items
    ):
        raise Unsure
    if items.count(...) > 1:
        raise Unsure
    split = items.index(...) if ... in items else len(items)
    before, after = items[:split], items[split + 1 :]
    taken = [sum(item is not None for item in side) for side in (before, after)]
    shape = _opened(array.shape, *taken)
    end = len(shape) - taken[1]
    sizes = _select(shape, before) + shape[taken[0] : end] + _select(shape[end:], after)
    return Array(sizes, array.is_integer)


def _opened(shape: PartialShape, first: int, last: int) -> PartialShape:
    """`shape`, with its first and last few axes clear of any run."""
    run = find_run(shape)
    if run is None:
        if first + last > len(shape):
            raise Mistake(f"{first + last} indices are too many for {count_axes(len(shape))}")
        return shape
    head, tail = shape[:run], shape[run + 1 :]
    if len(head) >= first and len(tail) >= last:
        return shape
    # Had the run been short, the indices would have reached the axes beyond it.
    return (*(head + (None,) * first)[:first], ..., *((None,) * last + tail)[len(tail) :])


def _select(shape: PartialShape, items: list[Value]) -> PartialShape:
    sizes = iter(shape)
    result: list[Size] = []
    for item in items:
        size = 1 if item is None else next(sizes)
        if not is_integer(item):
            result.append(size if item is None else _sliced(size, item))
    return tuple(result)


def _sliced(size: Size, part: slice) -> Size:
    if part in (slice(None), slice(None, None, -1)):
        return size
    return len(range(size)[part]) if isinstance(size, int) and _is_known(part) else None


def _is_known(part: slice) -> bool:
    bounds = (part.start, part.stop, part.step)
    return part.step != 0 and all(bound is None or type(bound) is int for bound in bounds)


def _gather(array: Array, items: list[Value]) -> Array:
    """`table[ids]` and `x[rows, columns]`. A mask, or arrays further in, give an unknown shape."""
    if not all(isinstance(item, Array) and item.is_integer for item in items):
        raise Unsure
    rest = _opened(array.shape, len(items), 0)[len(items) :]
    picked = functools.reduce(broadcast, (item.shape for item in items))
    if find_run(picked) is not None and find_run(rest) is not None:
        raise Unsure
    return Array(picked + rest, array.is_integer)


def index_tuple(items: tuple[Value, ...], index: Value) -> Value:
    runs = [place for place, item in enumerate(items) if isinstance(item, Run)]
    # How many items are sure of their place, counting from the front and from the back.
    front, back = (runs[0], len(items) - 1 - runs[-1]) if runs else (len(items), len(items))
    if type(index) is int:
        return items[index] if -back <= index < front else ANYTHING
    if not (isinstance(index, slice) and _is_known(index)):
        return ANYTHING
    start, stop = index.start or 0, index.stop
    if not runs:
        return items[index]
    is_clear = -back <= start <= front and (stop is None or -back <= stop <= front)
    is_crossed = start < 0 and stop is not None and stop >= 0
    return items[index] if is_clear and not is_crossed and index.step is None else (Run(),)
