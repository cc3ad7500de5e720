"""The error function."""

import math

import numpy as np

from typednn.core.annotations import Array, Float
from typednn.core.dispatch import primitive


@primitive
def erf(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    y: Array = np.vectorize(math.erf, otypes=[x.dtype])(x)
    return y
