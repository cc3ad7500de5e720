"""Drawing first values for parameters, and lining a batch up for their gradients."""

import math

import numpy as np
from numpy.typing import DTypeLike

from typednn.core.annotations import Array, Float, Shape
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
