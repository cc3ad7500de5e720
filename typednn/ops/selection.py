"""Parts of an array that its values, or other arrays, choose."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from typednn.core.annotations import Array, Int
from typednn.core.dispatch import primitive
from typednn.core.settings import require_count
from typednn.ops.require import require


def top_k(x: Array, k: int, axis: int = -1) -> tuple[Array, Int[Array, "..."]]:
    """The `k` largest values along `axis`, in falling order, and their indices.

    Of equal values the earlier comes first. NaN counts as the largest.
    """
    axis = normalize_axis_index(axis, x.ndim)
    _require_length("k", k, x, axis)
    rising = np.argsort(np.flip(x, axis), axis, stable=True)
    indices = x.shape[axis] - 1 - np.flip(rising, axis)[(slice(None),) * axis + (slice(k),)]
    return np.take_along_axis(x, indices, axis), indices


def dynamic_slice(x: Array, start: Any, size: int, axis: int = 0) -> Array:
    """`x[start : start + size]` along `axis`, where `start` may be a traced whole number."""
    axis = normalize_axis_index(axis, x.ndim)
    _require_length("size", size, x, axis)
    if np.ndim(start):
        raise ValueError(f"start must be one number, but has shape {np.shape(start)}")
    last = x.shape[axis] - size
    require((start >= 0) & (start <= last), f"start must be from 0 to {last}, but is {{}}", start)
    return _take(x, start + np.arange(size), axis)


@primitive
def _take(x: Array, indices: Array, axis: int) -> Array:
    """`np.take` leaves a real array to NumPy, even if the indices are traced."""
    return np.take(x, indices, axis)


def _require_length(name: str, length: int, x: Array, axis: int) -> None:
    require_count(name, length, 0)
    if length > x.shape[axis]:
        raise ValueError(f"{name} is {length}, but axis {axis} of x has only {x.shape[axis]}")
