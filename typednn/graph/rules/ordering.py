"""Sorting, searching and counting."""

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from typednn.graph.primitives import Require, Sort, Take
from typednn.graph.rules.indexing import scatter_rows
from typednn.graph.tape import emit, refuse
from typednn.graph.tracer import Tracer, as_tracer, computed, lift, stand_in, traces


def _sort(name: str, a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    np.sort(np.zeros(1), kind=kind, stable=stable)  # checks these
    a, axis = (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    op = Sort(axis, name, bool(stable or kind in ("stable", "mergesort")))
    return Tracer(emit(op, (a.node,), a.shape, a.dtype if name == "sort" else np.int64))


def _partition(name: str, a: Any, kth: Any, axis: int | None = -1) -> Any:
    """NumPy promises no order on either side of `kth`, so a sorted array is one of its answers."""
    np.partition(np.zeros(a.size if axis is None else a.shape[axis], bool), kth)  # checks it
    return _sort(name, a, axis)


traces(np.sort)(functools.partial(_sort, "sort"))
traces(np.argsort)(functools.partial(_sort, "argsort"))
traces(np.partition)(functools.partial(_partition, "sort"))
traces(np.argpartition)(functools.partial(_partition, "argsort"))


@traces(np.searchsorted)
def _searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    """By bisection, in which NaN is above every number."""
    a, v = as_tracer(a), as_tracer(v)
    np.searchsorted(stand_in(a), 0, side)  # checks them
    found = np.zeros_like(v, np.int64)
    for bit in reversed(range(len(a).bit_length())):
        further = found + (1 << bit)
        place = np.minimum(further, len(a)) - 1
        x = Tracer(emit(Take(0), (a.node, lift(place)), v.shape, a.dtype))
        low, high = (x, v) if side == "left" else (v, x)
        is_less = (low < high) | ((high != high) & (low == low))
        found = np.where((further <= len(a)) & (is_less == (side == "left")), further, found)
    return computed(lift(found))


@traces(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    if type(x) is not Tracer or x.node.value is not None:
        minlength = len(np.bincount(np.asarray(x), minlength=minlength))
    elif not minlength:
        refuse("np.bincount without minlength", "its length would depend on the values")
    x = as_tracer(x).astype(np.int64, casting="safe")
    if x.ndim != 1 or (weights is not None and np.shape(weights) != x.shape):
        raise ValueError("bincount takes a vector, and perhaps as many weights")
    message = f"compiled, np.bincount takes numbers from 0 to below its minlength, {minlength}"
    emit(Require(message, ValueError), (lift((x >= 0) & (x < minlength)), x.node), (), bool)
    values = np.ones_like(x) if weights is None else as_tracer(weights).astype(np.float64)
    return Tracer(scatter_rows(np.zeros_like(values, shape=minlength), x, values))
