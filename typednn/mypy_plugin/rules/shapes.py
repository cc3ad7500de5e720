"""Moving, adding, merging and joining axes."""

import functools
from collections.abc import Callable

from typednn.core.dims import PartialShape, Size, is_run, show
from typednn.core.partial_shapes import (
    Mistake,
    Unsure,
    broadcast,
    count_axes,
    fixed_rank,
    locate,
    product,
    same_shape,
    total,
    with_size,
)
from typednn.mypy_plugin.values import Array, Run, Value, as_shape, is_closed, is_integer, shape_of


def transpose(a: Value, axes: Value = None) -> Array:
    shape = shape_of(a)
    if axes is None:
        return Array(tuple(... if is_run(size) else size for size in reversed(shape)))
    if not is_closed(axes):
        raise Unsure
    if len(axes) != fixed_rank(shape):
        raise Mistake(f"the order names {count_axes(len(axes))}, not {len(shape)}")
    return Array(tuple(shape[locate(shape, axis)] for axis in axes))


def _transpose_method(a: Value, *axes: Value) -> Array:
    return transpose(a, _one_or_many(axes) if axes else None)


def _one_or_many(args: tuple[Value, ...]) -> Value:
    """`x.reshape(2, 3)` or `x.reshape((2, 3))`."""
    is_many = len(args) != 1 or is_integer(args[0]) or isinstance(args[0], Run)
    return args if is_many else args[0]


def swapaxes(a: Value, axis1: Value, axis2: Value) -> Array:
    shape = list(shape_of(a))
    i, j = locate(tuple(shape), axis1), locate(tuple(shape), axis2)
    shape[i], shape[j] = shape[j], shape[i]
    return Array(tuple(shape))


def matrix_transpose(x: Value) -> Array:
    return swapaxes(x, -1, -2)


def _moveaxis(a: Value, source: Value, destination: Value) -> Array:
    shape = shape_of(a)
    index = locate(shape, source)
    return Array(_inserted(with_size(shape, index), destination, shape[index]))


def _inserted(shape: PartialShape, axis: Value, size: Size) -> PartialShape:
    if type(axis) is not int:
        raise Unsure
    index = locate((*shape, size) if axis < 0 else (size, *shape), axis)
    return (*shape[:index], size, *shape[index:])


def _expand_dims(a: Value, axis: Value) -> Array:
    return Array(_inserted(shape_of(a), axis, 1))


def _squeeze(a: Value, axis: Value = None) -> Array:
    shape = shape_of(a)
    if axis is None:
        if not all(isinstance(size, int) for size in shape):
            raise Unsure
        return Array(tuple(size for size in shape if size != 1))
    index = locate(shape, axis)
    if isinstance(shape[index], int) and shape[index] != 1:
        raise Mistake(f"{shape[index]} is not 1")
    return Array(with_size(shape, index))


def _reshape(a: Value, shape: Value, order: Value = None, *, copy: Value = None) -> Array:
    wanted = as_shape(shape)
    free = [index for index, size in enumerate(wanted) if isinstance(size, int) and size < 0]
    if len(free) > 1:
        raise Unsure
    old, new = list(shape_of(a)), list(with_size(wanted, free[0]) if free else wanted)
    for size in tuple(new):
        if size is not None and size is not ... and size != 0 and size in old:
            old.remove(size)
            new.remove(size)
    have, need = product(tuple(old)), product(tuple(new))
    inferred = have if need == 1 else None
    if isinstance(have, int) and isinstance(need, int) and need and 0 not in shape_of(a):
        if have % need if free else have != need:
            asked = show(wanted)
            raise Mistake(f"{asked} holds another number of elements: {have} against {need}")
        inferred = have // need
    return Array(with_size(wanted, free[0], inferred) if free else wanted)


def _reshape_method(a: Value, *shape: Value, order: Value = None, copy: Value = None) -> Array:
    return _reshape(a, _one_or_many(shape))


def _ravel(a: Value, order: Value = None) -> Array:
    return Array((product(shape_of(a)),))


def _broadcast_to(array: Value, shape: Value) -> Array:
    broadcast(shape_of(array), as_shape(shape))
    return Array(as_shape(shape))


def _shapes_of(arrays: Value) -> list[PartialShape]:
    if not (is_closed(arrays) and arrays):
        raise Unsure
    return [shape_of(array) for array in arrays]


def _concatenate(arrays: Value, axis: Value = 0, *, dtype: Value = None) -> Array:
    shapes = _shapes_of(arrays)
    known = [shape for shape in shapes if shape != (...,)]
    places = [locate(shape, axis) for shape in known]
    if not known:
        raise Unsure
    common = functools.reduce(same_shape, (with_size(s, i, None) for s, i in zip(known, places)))
    length = total(tuple(s[i] for s, i in zip(known, places))) if known == shapes else None
    return Array(with_size(common, locate(common, axis), length))


def _stack(arrays: Value, axis: Value = 0, *, dtype: Value = None) -> Array:
    return Array(_inserted(functools.reduce(same_shape, _shapes_of(arrays)), axis, len(arrays)))


def _hstack(tup: Value, *, dtype: Value = None) -> Array:
    ranks = {fixed_rank(shape) for shape in _shapes_of(tup)}
    return _concatenate(tup, 0 if min(ranks) < 2 else 1)


def _vstack(tup: Value, *, dtype: Value = None) -> Array:
    rows = [Array((1,) * (2 - fixed_rank(shape)) + shape) for shape in _shapes_of(tup)]
    return _concatenate(rows)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "transpose": transpose,
    "permute_dims": transpose,
    "swapaxes": swapaxes,
    "matrix_transpose": matrix_transpose,
    "moveaxis": _moveaxis,
    "expand_dims": _expand_dims,
    "squeeze": _squeeze,
    "reshape": _reshape,
    "ravel": _ravel,
    "broadcast_to": _broadcast_to,
    "concatenate": _concatenate,
    "concat": _concatenate,
    "stack": _stack,
    "hstack": _hstack,
    "vstack": _vstack,
}
METHODS: dict[str, Callable[..., Value]] = {
    "transpose": _transpose_method,
    "reshape": _reshape_method,
    "flatten": _ravel,
}
