"""Weighted means, and the guards that every loss shares. These never go off."""

import math
import numbers
from typing import Any

import numpy as np

from typednn.core.annotations import Array, DType, Shape
from typednn.core.errors import ShapeError
from typednn.core.report import reshape_advice
from typednn.ops.require import require


def require_shape(loss: object, name: str, array: Array, shape: Shape) -> None:
    """Refuse to broadcast: (n, 1) against (n,) would quietly compare all pairs."""
    if array.shape != shape:
        problem = f"{type(loss).__name__}: {name} has shape {array.shape}, but must have {shape}"
        raise ShapeError("\n".join([problem, *reshape_advice(name, array.shape, shape)]))


def as_float(x: Array) -> Array:
    """Integers wrap round when subtracted or squared, so they become floats first."""
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def spread(weight: Array, shape: Shape, dtype: DType) -> Array:
    """One weight for each element of `shape`, from weights for its leading axes."""
    return np.broadcast_to(_column(weight, shape, dtype), shape)


def _column(weight: Array, shape: Shape, dtype: DType) -> Array:
    if weight.shape != shape[: weight.ndim]:
        raise ShapeError(
            f"weight has shape {weight.shape}, but must match the leading axes of {shape}"
        )
    if weight.dtype.kind != "b":
        require(
            (weight >= 0) & (weight < np.inf), "weights must be finite and not negative", weight
        )
    return weight.astype(dtype).reshape(weight.shape + (1,) * (len(shape) - weight.ndim))


def weighted(values: Array, weight: Array | None) -> Array:
    """`values * weight`, where no weight means no part, even for padding that is NaN."""
    return values if weight is None else np.where(weight, values, 0) * weight


def per_weight(total: Array, total_weight: Array) -> Array:
    """`total / total_weight`; with nothing to weigh, the total is zero and stays so."""
    mean: Array = total / (total_weight + (total_weight == 0))
    return mean


def shares(values: Array, weight: Array | None) -> tuple[Array, Array]:
    """Each element's share in the weighted mean of `values`, to broadcast; and the total weight."""
    # The last axis holds one sample's features, which together weigh as much as that sample.
    features = values.shape[-1] if values.ndim > 1 else 1
    if weight is None:
        count = np.asarray(values.size, values.dtype)
        return per_weight(np.ones_like(count), count), count / features
    repeats = math.prod(values.shape[weight.ndim :])
    weight = _column(weight, values.shape, values.dtype)
    total = (repeats * weight.sum(dtype=np.float64)).astype(values.dtype)
    return per_weight(weight, total), total / features


def weights_by_class(name: str, given: Any) -> Array:
    """A dictionary or a series goes by class number. One below its last that it skips weighs 1."""
    if hasattr(given, "items"):
        given = dict(given.items())
        for key in given:
            if not (
                isinstance(key, numbers.Real | np.bool_) and 0 <= float(key) == int(float(key))
            ):
                raise ValueError(
                    f"{name} goes by class number, from 0, but has the key {key!r}: "
                    "number its keys as the labels are, or pass a list in that order"
                )
        given = [given.get(number, 1) for number in range(int(max(given, default=-1)) + 1)]
    weights = np.asarray(given, np.float64)
    require(np.isfinite(weights) & (weights >= 0), f"{name} cannot hold {{}}", weights)
    return weights
