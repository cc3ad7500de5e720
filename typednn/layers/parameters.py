"""Drawing first values for parameters, applying them, and summing their gradients."""

import functools
import math

import numpy as np
from numpy.typing import DTypeLike

from typednn.core.annotations import Array, Float, Shape
from typednn.core.dispatch import is_tracing
from typednn.core.settings import parameter_dtype
from typednn.ops.random import Seed


def uniform(shape: Shape, bound: float, rng: Seed, dtype: DTypeLike) -> Array:
    """Numbers drawn evenly from [-bound, bound]."""
    return np.random.default_rng(rng).uniform(-bound, bound, shape).astype(parameter_dtype(dtype))


def he_uniform(shape: Shape, fan_in: int, rng: Seed, dtype: DTypeLike) -> Array:
    """Weights of variance 2 / fan_in, which keeps the size of activations steady through ReLUs."""
    return uniform(shape, math.sqrt(6 / fan_in), rng, dtype)


def as_rows(x: Float[Array, "*batch dim"]) -> Float[Array, "rows dim"]:
    """All leading axes as one."""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def zeros_if(wanted: bool, size: int, dtype: DTypeLike) -> Array | None:
    """The first value of an optional bias."""
    return np.zeros(size, parameter_dtype(dtype)) if wanted else None


def plus(fresh: Array, bias: Array | None) -> Array:
    """Adds in place, so `fresh` must be a new array that nothing else holds."""
    if bias is not None:
        fresh += bias
    return fresh


def project(
    x: Float[Array, "*batch in"], weight: Float[Array, "in out"], bias: Array | None = None
) -> Float[Array, "*batch out"]:
    """`x @ weight + bias` as one matrix product, however many leading axes `x` has."""
    return plus(as_rows(x) @ weight, bias).reshape(*x.shape[:-1], weight.shape[1])


def weight_grad(
    x: Float[Array, "*batch in"], grad: Float[Array, "*batch out"]
) -> Float[Array, "in out"]:
    total: Array = as_rows(x).T @ as_rows(grad)
    return total


def bias_grad(bias: Array | None, grad: Float[Array, "*batch out"]) -> Float[Array, "out"] | None:
    return None if bias is None else sum_over(grad, tuple(range(grad.ndim - 1))).reshape(-1)


def sum_over(x: Array, axis: int | tuple[int, ...]) -> Array:
    """A sum that keeps its axes, and stays accurate however long it is.

    Compiled sums are so anyway. NumPy adds rows one by one, so it gets one axis at a time, and a
    long one in float64.
    """
    total: Array
    if (type(axis) is int and x.shape[axis] <= 1024) or is_tracing():
        total = np.add.reduce(x, axis, keepdims=True)
    elif isinstance(axis, tuple):
        total = functools.reduce(sum_over, axis, x)
    else:
        total = x.sum(axis, np.float64, keepdims=True).astype(x.dtype)
    return total
