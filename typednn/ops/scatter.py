"""The gradient of looking rows up in a table."""

import numpy as np

from typednn.core.annotations import Array, Float, Int
from typednn.core.dispatch import primitive


@primitive
def scatter_add(
    ids: Int[Array, "count"], values: Float[Array, "count *row"], rows: int
) -> Float[Array, "rows *row"]:
    """`rows` rows of zeros, with `values[i]` added to row `ids[i]`. Repeated ids add up."""
    total = np.zeros((rows, *values.shape[1:]), values.dtype)
    np.add.at(total, ids, values)
    return total
