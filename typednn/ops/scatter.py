"""The gradient of looking rows up in a table."""

import math

import numpy as np

from typednn.core.annotations import Array, Float, Int
from typednn.core.dispatch import primitive


@primitive
def scatter_add(
    ids: Int[Array, "count"], values: Float[Array, "count *row"], rows: int
) -> Float[Array, "rows *row"]:
    """`rows` rows of zeros, with `values[i]` added to row `ids[i]`. Repeated ids add up."""
    # `np.bincount` sums in float64, and is several times quicker than `np.add.at`.
    used, slots = np.unique(np.arange(rows)[ids], return_inverse=True)
    width = math.prod(values.shape[1:])
    cells = slots.reshape(-1, 1) * width + np.arange(width)
    sums = np.bincount(cells.ravel(), values.ravel(), len(used) * width)
    total = np.zeros((rows, *values.shape[1:]), values.dtype)
    total[used] = sums.reshape(len(used), *values.shape[1:])
    return total
