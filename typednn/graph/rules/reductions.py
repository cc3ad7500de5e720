"""Sums, extremes and what is built from them."""

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from typednn.core.errors import ShapeError
from typednn.graph.primitives import Reduce, Require
from typednn.graph.rules.ops import traced_scan
from typednn.graph.tape import emit, refuse
from typednn.graph.tracer import Tracer, as_tracer, computed, lift, traces
from typednn.ops.gradient import with_gradient


def _axes(x: Any, axis: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim) if axis is None else sorted(normalize_axis_tuple(axis, x.ndim)))


def _count(x: Any, axis: Any) -> int:
    return math.prod(x.shape[a] for a in _axes(x, axis))


def _reduce(op: str, x: Any, axis: Any, keepdims: bool, dtype: Any, result: Any = None) -> Any:
    axes = _axes(x, axis)
    shape = tuple(1 if a in axes else n for a, n in enumerate(x.shape) if keepdims or a not in axes)
    if not _count(x, axis):  # NumPy has the answer, or the error
        empty = getattr(np, op)(np.zeros(x.shape, dtype), axis=axis, keepdims=keepdims)
        return computed(lift(empty, result or dtype))
    node = lift(x, np.dtype(dtype))
    return computed(emit(Reduce(op, axes, bool(keepdims)), (node,), shape, result or dtype))


def _total(
    op: str,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
) -> Any:
    dtype = np.zeros(1, a.dtype).sum(dtype=dtype).dtype
    if dtype.kind == "b":
        total = (_any if op == "sum" else _all)(a, axis, keepdims=keepdims)
    else:
        total = _reduce(op, a, axis, keepdims, dtype)
    if initial is None:
        return total
    return (np.add if op == "sum" else np.multiply)(total, total.dtype.type(initial))


def _extreme(
    op: str, a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None
) -> Any:
    if initial is None:
        return _reduce(op, a, axis, keepdims, a.dtype)
    if not _count(a, axis):
        return _total("sum", a, axis, a.dtype, keepdims=keepdims, initial=initial)
    combine = np.maximum if op == "max" else np.minimum
    return combine(_reduce(op, a, axis, keepdims, a.dtype), a.dtype.type(initial))


def _position(op: str, a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    if axis is None:
        flat = _position(op, a.ravel(), 0)
        return flat.reshape((1,) * a.ndim) if keepdims else flat
    return _reduce(op, a, normalize_axis_index(axis, a.ndim), keepdims, a.dtype, np.int64)


traces(np.sum)(functools.partial(_total, "sum"))
traces(np.prod)(functools.partial(_total, "prod"))
traces(np.max, np.amax)(functools.partial(_extreme, "max"))
traces(np.min, np.amin)(functools.partial(_extreme, "min"))
traces(np.argmax)(functools.partial(_position, "argmax"))
traces(np.argmin)(functools.partial(_position, "argmin"))


@traces(np.any)
def _any(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _reduce("max" if _count(a, axis) else "any", a, axis, keepdims, np.dtype(bool))


@traces(np.all)
def _all(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _reduce("min" if _count(a, axis) else "all", a, axis, keepdims, np.dtype(bool))


@traces(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return a.astype(bool).sum(axis, keepdims=keepdims)


@traces(np.mean)
def _mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    dtype = dtype or (a.dtype if a.dtype.kind == "f" else np.float64)
    return (a.sum(axis, dtype, keepdims=keepdims) / _count(a, axis)).astype(dtype)


@traces(np.var)
def _var(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False
) -> Any:
    if dtype is not None and np.dtype(dtype).kind != "f":
        refuse(f"a variance in {np.dtype(dtype)}", "use a float dtype")
    deviation = a - a.mean(axis, dtype, keepdims=True)
    squares = (deviation * deviation).sum(axis, dtype, keepdims=keepdims)
    return squares / max(_count(a, axis) - ddof, 0)


def _root(squares: Any) -> Any:
    """Of a sum of squares, whose own gradient is zero wherever the root's would be infinite."""
    return with_gradient(np.sqrt(squares), _root_gradient, squares)


def _root_gradient(grad: Any, root: Any, squares: Any) -> list[Any]:
    return [np.where(root == 0, 0, 0.5 * grad / np.where(root == 0, 1, root))]


@traces(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    a = as_tracer(a)
    if weights is None:
        return _mean(a, axis, keepdims=keepdims)
    weights = as_tracer(weights)
    dtype = np.average(np.ones(1, a.dtype), weights=np.ones(1, weights.dtype)).dtype
    if weights.shape != a.shape:
        axes = () if axis is None else normalize_axis_tuple(axis, a.ndim)
        if weights.shape != tuple(a.shape[i] for i in axes) or axis is None:
            raise ShapeError(f"average: weights of shape {weights.shape} do not fit {a.shape}")
        weights = weights.transpose(np.argsort(axes).tolist())
        weights = weights.reshape([n if i in axes else 1 for i, n in enumerate(a.shape)])
    total = weights.sum(axis, dtype, keepdims=keepdims)
    emit(Require("Weights sum to zero", ZeroDivisionError), (lift(total != 0),), (), bool)
    return (a.astype(dtype) * weights).sum(axis, keepdims=keepdims) / total


@traces(np.std)
def _std(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: int = 0, keepdims: bool = False
) -> Any:
    return _root(_var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


@traces(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    np.linalg.norm(np.ones((1,) * x.ndim), ord, axis)  # NumPy checks that they go together
    of_vectors = len(_axes(x, axis)) == 1
    if ord is None or ord == (2 if of_vectors else "fro"):
        return _root((x * x).sum(axis, keepdims=keepdims))
    if not of_vectors or ord not in (1, np.inf):
        refuse(f"np.linalg.norm with ord={ord!r}")
    return (np.sum if ord == 1 else np.max)(np.abs(x), axis, keepdims=keepdims)


def _running(ufunc: np.ufunc, a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    if axis is None:
        a, axis = a.ravel(), 0
    a = np.moveaxis(a.astype(np.zeros(1, a.dtype).sum(dtype=dtype).dtype), axis, 0)
    if len(a):
        start = np.full(a.shape[1:], ufunc.identity, a.dtype)
        _, a = traced_scan(lambda total, x: (ufunc(total, x),) * 2, start, a)
    return Tracer(lift(np.moveaxis(a, 0, axis)))


traces(np.cumsum)(functools.partial(_running, np.add))
traces(np.cumprod)(functools.partial(_running, np.multiply))
