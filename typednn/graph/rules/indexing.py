"""Reading and writing parts of an array."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from typednn.graph.node import Node
from typednn.graph.primitives import Positions, Require, Scatter, Slice, Take, TakeAlongAxis
from typednn.graph.tape import emit, refuse
from typednn.graph.tracer import (
    Tracer,
    as_tracer,
    broadcast,
    computed,
    lift,
    reshape,
    stand_in,
    traces,
)

_INDEX = np.dtype(np.int64)


def checked_indices(indices: Any, size: int, axis: int) -> Any:
    """Indices counted from the start, with the error that NumPy gives for one out of range."""
    if not hasattr(indices, "dtype"):
        indices = np.asarray(indices, None if np.size(indices) else _INDEX)
    if indices.dtype.kind not in "iu":
        raise IndexError("arrays used as indices must be of integer (or boolean) type")
    indices = indices.astype(_INDEX)
    inside = (indices >= -size) & (indices < size)
    message = f"index {{}} is out of bounds for axis {axis} with size {size}"
    if type(indices) is Tracer and size:
        emit(Require(message, IndexError), (inside.node, indices.node), (), bool)
    elif type(indices) is Tracer and indices.size:
        raise IndexError("cannot do a non-empty take from an empty axes.")
    elif type(indices) is not Tracer and not inside.all():
        raise IndexError(message.format(indices[~inside].flat[0]))
    return np.where(indices < 0, indices + size, indices)


def _take(x: Node, indices: Any, axis: int) -> Node:
    shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    return emit(Take(axis), (x, lift(indices)), shape, x.dtype)


@traces(np.take)
def _take_rule(a: Any, indices: Any, axis: int | None = None) -> Any:
    a, axis = (np.ravel(a), 0) if axis is None else (a, normalize_axis_index(axis, np.ndim(a)))
    if not isinstance(indices, Tracer):
        indices = np.asarray(indices, None if np.size(indices) else _INDEX)
    if indices.dtype.kind == "b":  # unlike indexing, this reads them as 0 and 1
        indices = indices.astype(_INDEX)
    return computed(_take(lift(a), checked_indices(indices, np.shape(a)[axis], axis), axis))


@traces(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    arr, axis = (np.ravel(arr), 0) if axis is None else (arr, normalize_axis_index(axis, arr.ndim))
    if arr.ndim != indices.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    others = np.broadcast_shapes(
        *(x.shape[:axis] + (1,) + x.shape[axis + 1 :] for x in (arr, indices))
    )
    source, chosen = (
        broadcast(lift(x), others[:axis] + (x.shape[axis],) + others[axis + 1 :])
        for x in (arr, checked_indices(indices, arr.shape[axis], axis))
    )
    return Tracer(emit(TakeAlongAxis(axis), (source, chosen), chosen.shape, arr.dtype))


def _is_basic(item: Any) -> bool:
    if type(item) is Tracer or isinstance(item, bool | np.bool_):
        return False
    return item is None or item is ... or isinstance(item, slice | int | np.integer)


def _items(x: Any, key: Any) -> list[Any]:
    """One item for each axis of `x`, and None for each new axis."""
    items: list[Any] = []
    for item in key if isinstance(key, tuple) else (key,):
        if _is_basic(item):
            items.append(item)
        elif isinstance(item, bool | np.bool_) or (type(item) is Tracer and item.dtype.kind == "b"):
            refuse("indexing with a mask", "the result's shape depends on values; use np.where")
        elif type(item) is not Tracer and np.asarray(item).dtype.kind == "b":
            items += np.nonzero(item)
        else:
            items.append(item)
    missing = x.ndim - sum(item is not None and item is not ... for item in items)
    gap = next((i for i, item in enumerate(items) if item is ...), len(items))
    return [*items[:gap], *[slice(None)] * missing, *items[gap + 1 :]]


def _result_shape(x: Any, key: Any) -> Any:
    """What NumPy gives for this key on a stand-in, if it accepts it."""

    def zeros(item: Any) -> Any:
        return stand_in(item) if type(item) is Tracer and item.dtype.kind != "b" else item

    probe = np.ndarray(x.shape, "V0" if x.size else "u1")
    return probe[tuple(map(zeros, key)) if isinstance(key, tuple) else zeros(key)]


def _sliced(node: Node, items: list[Any]) -> Node:
    """`node` cut by the slices and integers among `items`, keeping all its axes."""
    spans = [
        range(size)[item]
        if isinstance(item, slice)
        else range(item % size, item % size + 1)
        if _is_basic(item)
        else range(size)
        for item, size in zip((item for item in items if item is not None), node.shape)
    ]
    if all(span == range(size) for span, size in zip(spans, node.shape)):
        return node
    starts, steps = tuple(s.start if s else 0 for s in spans), tuple(s.step for s in spans)
    return emit(Slice(starts, steps), (node,), tuple(map(len, spans)), node.dtype)


@traces("index")
def _index(x: Any, key: Any) -> Any:
    items = _items(x, key)
    expected = _result_shape(x, key)
    is_scalar = not isinstance(expected, np.ndarray)
    node = _sliced(x.node, items)
    if all(map(_is_basic, items)):
        if is_scalar:
            return computed(reshape(node, ()))
        view = x.view(reshape(node, expected.shape))
        view.slice_of = id(x), repr(key), x.version
        return view

    by_axis = [item for item in items if item is not None]
    chosen = [axis for axis, item in enumerate(by_axis) if not isinstance(item, slice)]
    flat: Any = None
    for axis in chosen:
        if not _is_basic(by_axis[axis]):
            indices = checked_indices(by_axis[axis], node.shape[axis], axis)
            flat = indices if flat is None else flat * node.shape[axis] + indices
    # The chosen axes become one, which NumPy puts in their place if they are adjacent, else first.
    written = key if isinstance(key, tuple) else (key,)
    places = [
        i
        for i, item in enumerate(written)
        if not (item is None or item is ... or isinstance(item, slice))
    ]
    at = chosen[0] if places[-1] - places[0] < len(places) else 0
    rest = [axis for axis in range(x.ndim) if axis not in chosen]
    moved = Tracer(node).transpose(rest[:at] + chosen + rest[at:])
    merged = math.prod(node.shape[axis] for axis in chosen)
    rows = reshape(moved.node, (*moved.shape[:at], merged, *moved.shape[at + len(chosen) :]))
    return Tracer(reshape(_take(rows, flat, at), expected.shape), is_scalar=is_scalar)


def _fitted(value: Any, shape: tuple[int, ...], x: Any) -> Node:
    node = lift(value, x.dtype)
    extra = max(len(node.shape) - len(shape), 0)
    node = reshape(node, node.shape[extra:]) if set(node.shape[:extra]) <= {1} else node
    np.broadcast_to(stand_in(Tracer(node)), shape)
    return broadcast(node, shape)


def _scatter(x: Any, key: Any, value: Any, combine: str) -> Node:
    places = Tracer(emit(Positions(), (), x.shape, np.uint32)).astype(_INDEX)[key]
    values = reshape(_fitted(value, places.shape, x), (places.size,))
    arguments = reshape(x.node, (x.size,)), reshape(places.node, (places.size,)), values
    return reshape(emit(Scatter(combine), arguments, (x.size,), x.dtype), x.shape)


def scatter_rows(x: Any, ids: Any, values: Any, combine: str = "add") -> Node:
    """`x` with `values[i]` combined with row `ids[i]`."""
    ids = checked_indices(ids, len(x), 0)
    rows = reshape(_fitted(values, ids.shape + x.shape[1:], x), (ids.size, *x.shape[1:]))
    arguments = x.node, reshape(lift(ids), (ids.size,)), rows
    return emit(Scatter(combine), arguments, x.shape, x.dtype)


@traces("at")
def _at(name: str, x: Any, key: Any, values: Any) -> None:
    if type(x) is not Tracer:
        refuse(f"np.{name}.at into a plain array", "start from np.zeros_like(x, shape=...)")
    if not np.can_cast(
        np.result_type(x, values if np.isscalar(values) else as_tracer(values)),
        x.dtype,
        "same_kind",
    ):
        refuse(f"np.{name}.at of other numbers into {x.dtype}", "cast them first")
    if x.dtype == bool and name != "add":
        refuse(f"np.{name}.at of booleans")
    by_rows = isinstance(key, np.ndarray) and key.dtype.kind in "iu"
    x.overwrite(scatter_rows(x, key, values, name) if by_rows else _scatter(x, key, values, name))


@traces("assign")
def _assign(x: Any, key: Any, value: Any) -> None:
    if x.is_scalar:
        raise TypeError(f"'numpy.{x.dtype}' object does not support item assignment")
    if type(value) is Tracer and value.slice_of == (id(x), repr(key), x.version) and value.node:
        x.version = value.version  # in `x[key] += y`, the write through the view is this assignment
    if type(key) is Tracer and key.dtype.kind == "b":
        if np.ndim(value) > x.ndim - key.ndim or key.shape != x.shape[: key.ndim]:
            refuse("assigning several values through a mask", "use np.where")
        mask = key.reshape(key.shape + (1,) * (x.ndim - key.ndim))
        x.overwrite(lift(np.where(mask, Tracer(_fitted(value, x.shape, x)), x)))
        return
    items = _items(x, key)
    if all(_is_basic(item) and getattr(item, "step", None) in (None, 1) for item in items):
        x.overwrite(_with_block(x, items, _fitted(value, np.shape(_result_shape(x, key)), x)))
    else:
        x.overwrite(_scatter(x, key, value, ""))


def _with_block(x: Any, items: list[Any], value: Node) -> Node:
    block = _sliced(x.node, items)
    if block is x.node:
        return reshape(value, x.shape)
    assert isinstance(block.op, Slice)
    widths = [
        (start, size - start - n) for start, size, n in zip(block.op.starts, x.shape, block.shape)
    ]
    inside = np.pad(as_tracer(np.ones(block.shape, bool)), widths)
    return lift(np.where(inside, np.pad(Tracer(reshape(value, block.shape)), widths), x))


@traces(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    key: list[Any] = list(np.ix_(*map(np.arange, arr.shape)))
    key[axis] = indices
    if type(arr) is not Tracer:
        refuse("np.put_along_axis into a plain array", "start from np.zeros_like(x)")
    arr[tuple(key)] = values
