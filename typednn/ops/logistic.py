"""The logistic function, which layers and losses share."""

import numpy as np

from typednn.core.annotations import Array, Float


def sigmoid(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """1 / (1 + exp(-x)), arranged so that exp never overflows."""
    small = np.exp(-np.abs(x))
    y: Array = np.maximum(small, x >= 0) / (1 + small)
    return y
