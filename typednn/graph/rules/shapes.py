"""Functions that rearrange, join or fill arrays. NumPy checks each call on stand-ins."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from typednn.core.errors import ShapeError
from typednn.graph.primitives import Concatenate, Pad, Transpose
from typednn.graph.tape import emit, refuse
from typednn.graph.tracer import (
    Tracer,
    as_tracer,
    broadcast,
    lift,
    reshape,
    stand_in,
    traces,
)


def _reshaper(function: Callable[..., Any]) -> Callable[..., Any]:
    def rule(a: Any, *args: Any, **options: Any) -> Any:
        orders = {options.get("order", "C"), *(x for x in args if isinstance(x, str))}
        if orders != {"C"} or options.get("copy") is not None:
            refuse(f"np.{function.__name__} with order= or copy=")
        if args and function in (np.atleast_1d, np.atleast_2d):
            refuse(f"np.{function.__name__} of several arrays")
        return a.rearranged(reshape(a.node, function(stand_in(a), *args, **options).shape))

    return rule


for _function in (np.reshape, np.squeeze, np.expand_dims, np.atleast_1d, np.atleast_2d):
    traces(_function)(_reshaper(_function))
for _query in (np.shape, np.ndim, np.size):
    traces(_query)(functools.partial(lambda query, a, *axis: query(stand_in(a), *axis), _query))


@traces(np.ravel)
def _ravel(a: Any) -> Any:
    return a.reshape(a.size)


@traces(np.transpose)
def _transpose(a: Any, axes: Any = None) -> Any:
    shape = stand_in(a).transpose(axes).shape
    order = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    if order == tuple(range(a.ndim)):
        return a.rearranged(a.node)
    return a.view(emit(Transpose(order), (a.node,), shape, a.dtype))


@traces(np.matrix_transpose)
def _matrix_transpose(x: Any) -> Any:
    return x.mT


@traces(np.swapaxes)
def _swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    order = list(range(a.ndim))
    i, j = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    order[i], order[j] = j, i
    return a.transpose(order)


@traces(np.moveaxis)
def _moveaxis(a: Any, source: Any, destination: Any) -> Any:
    # On an array whose strides number its axes, NumPy shows where each one goes.
    numbered = np.ndarray((1,) * a.ndim, np.uint8, bytes(1), strides=tuple(range(a.ndim)))
    return a.transpose(np.moveaxis(numbered, source, destination).strides)


@traces(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if a in axes else 1) for a in range(m.ndim))]


@traces(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any) -> Any:
    node = broadcast(array.node, np.broadcast_to(stand_in(array), shape).shape)
    view = array.view(node)
    view.is_broadcast = True
    return view


@traces(np.broadcast_arrays)
def _broadcast_arrays(*arrays: Any) -> Any:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple(np.broadcast_to(x, shape) for x in arrays)


@traces(np.copy)
def _copy(a: Any) -> Any:
    return Tracer(a.node)


@traces(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    fill = as_tracer(fill_value).astype(dtype or a.dtype)
    return _copy(np.broadcast_to(fill, a.shape if shape is None else shape))


@traces(np.zeros_like, np.empty_like)
def _zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return _full_like(a, np.zeros((), dtype or a.dtype), dtype, shape=shape)


@traces(np.ones_like)
def _ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return _full_like(a, np.ones((), dtype or a.dtype), dtype, shape=shape)


@traces(np.concatenate)
def _concatenate(arrays: Sequence[Any], axis: int | None = 0, *, dtype: Any = None) -> Any:
    parts = list(map(as_tracer, arrays))
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    axis = normalize_axis_index(axis, parts[0].ndim)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in parts}) > 1:
        shapes = ", ".join(str(part.shape) for part in parts)
        raise ShapeError(f"concatenate: shapes {shapes} must match on all axes but {axis}")
    dtype = np.dtype(dtype or np.result_type(*(part.dtype for part in parts)))
    np.concatenate([np.empty(0, part.dtype) for part in parts], dtype=dtype)  # checks the casts
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    nodes = tuple(lift(part, dtype) for part in parts)
    return Tracer(emit(Concatenate(axis), nodes, tuple(shape), dtype))


@traces(np.append)
def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return _concatenate([arr, values], axis)


@traces(np.stack)
def _stack(arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> Any:
    return _concatenate([np.expand_dims(as_tracer(x), axis) for x in arrays], axis, dtype=dtype)


@traces(np.hstack)
def _hstack(tup: Sequence[Any]) -> Any:
    parts = [np.atleast_1d(x) for x in tup]
    return _concatenate(parts, 0 if parts[0].ndim == 1 else 1)


@traces(np.vstack)
def _vstack(tup: Sequence[Any]) -> Any:
    return _concatenate([np.atleast_2d(x) for x in tup])


@traces(np.column_stack)
def _column_stack(tup: Sequence[Any]) -> Any:
    return _concatenate([x if np.ndim(x) > 1 else np.reshape(x, (-1, 1)) for x in tup], 1)


def _splitter(function: Callable[..., Any]) -> Callable[..., Any]:
    def rule(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
        axis = normalize_axis_index(axis, ary.ndim)
        runs = function(np.arange(ary.shape[axis]), indices_or_sections)
        spans = [slice(run[0], run[-1] + 1) if len(run) else slice(0) for run in runs]
        return [ary[(slice(None),) * axis + (span,)] for span in spans]

    return rule


traces(np.split)(_splitter(np.split))
traces(np.array_split)(_splitter(np.array_split))


@traces(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    if isinstance(pad_width, dict):
        refuse("np.pad with a dictionary of widths", "give a pair for each axis")
    widths = tuple(map(tuple, np.broadcast_to(pad_width, (array.ndim, 2)).tolist()))
    np.pad(np.zeros(1), min(map(min, widths), default=0))  # refuses a negative width
    is_filled = type(constant_values) is Tracer or np.any(constant_values)
    if not is_filled and mode in ("edge", "reflect", "symmetric", "wrap"):
        for axis, width in enumerate(widths):
            if any(width):
                array = array.take(np.pad(np.arange(array.shape[axis]), width, mode), axis)
        return _copy(array)
    if mode != "constant" or type(constant_values) is Tracer or np.ndim(constant_values):
        refuse(f"np.pad with mode={mode!r} and these values")
    shape = tuple(n + sum(width) for n, width in zip(array.shape, widths))
    value = np.asarray(constant_values).astype(array.dtype)
    return Tracer(emit(Pad(widths, value), (array.node,), shape, array.dtype))


@traces(np.repeat)
def _repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    a, axis = (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    if np.ndim(repeats):
        return a.take(np.repeat(np.arange(a.shape[axis]), np.asarray(repeats)), axis)
    before, after = a.shape[: axis + 1], a.shape[axis + 1 :]
    copies = np.broadcast_to(a.reshape(*before, 1, *after), (*before, int(repeats), *after))
    return _copy(copies.reshape(*before[:-1], before[-1] * int(repeats), *after))


@traces(np.tile)
def _tile(a: Any, reps: Any) -> Any:
    counts = np.atleast_1d(np.asarray(reps)).tolist()
    rank = max(a.ndim, len(counts))
    pairs = list(zip([1] * (rank - len(counts)) + counts, (1,) * (rank - a.ndim) + a.shape))
    spaced = a.reshape([n for _, size in pairs for n in (1, size)])
    copies = np.broadcast_to(spaced, [n for pair in pairs for n in pair])
    return _copy(copies.reshape([count * size for count, size in pairs]))


@traces(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return _roll(a.ravel(), shift, 0).reshape(a.shape)
    for steps, along in np.broadcast(np.asarray(shift), axis):
        head, tail = np.split(a, [-int(steps) % max(a.shape[along], 1)], int(along))
        a = _concatenate([tail, head], int(along))
    return a.copy()


@traces(np.unstack)
def _unstack(x: Any, *, axis: int = 0) -> Any:
    return tuple(np.moveaxis(x, axis, 0))


@traces(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    np.diff(np.zeros(1), n)  # refuses a negative order
    skip = (slice(None),) * normalize_axis_index(axis, a.ndim)
    for _ in range(n):
        later, earlier = a[(*skip, slice(1, None))], a[(*skip, slice(-1))]
        a = later != earlier if a.dtype.kind == "b" else later - earlier
    return a


@traces(np.tril)
def _tril(m: Any, k: int = 0) -> Any:
    return np.where(np.tri(m.shape[-2:][0], m.shape[-1], k=k, dtype=bool), m, m.dtype.type(0))


@traces(np.triu)
def _triu(m: Any, k: int = 0) -> Any:
    return np.where(np.tri(m.shape[-2:][0], m.shape[-1], k=k - 1, dtype=bool), m.dtype.type(0), m)


@traces(sliding_window_view)
def _sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    sliding_window_view(stand_in(x), window_shape, axis)
    axes = (
        range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    )
    windows = x
    for along, size in zip(axes, np.atleast_1d(window_shape)):
        indices = sliding_window_view(np.arange(windows.shape[along]), size)
        windows = np.moveaxis(windows.take(indices, along), along + 1, -1)
    return _broadcast_to(x.view(windows.node), windows.shape)
