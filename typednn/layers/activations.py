"""Functions of each element by itself."""

import numpy as np

from typednn.core.annotations import Array, Bool, Float
from typednn.core.checked import checked
from typednn.core.record import record
from typednn.layers.context import Context


@record
class ReLUCache:
    positive: Bool[Array, "*shape"]


@record
class ReLU:
    """y = max(0, x)."""

    @checked
    def forward(
        self, x: Float[Array, "*shape"], ctx: Context
    ) -> tuple[Float[Array, "*shape"], ReLUCache]:
        return np.maximum(0, x), ReLUCache(x > 0)

    @checked
    def backward(
        self, cache: ReLUCache, grad: Float[Array, "*shape"]
    ) -> tuple[Float[Array, "*shape"], "ReLU"]:
        return grad * cache.positive, self


@record
class TanhCache:
    y: Float[Array, "*shape"]


@record
class Tanh:
    """y = tanh(x)."""

    @checked
    def forward(
        self, x: Float[Array, "*shape"], ctx: Context
    ) -> tuple[Float[Array, "*shape"], TanhCache]:
        y = np.tanh(x)
        return y, TanhCache(y)

    @checked
    def backward(
        self, cache: TanhCache, grad: Float[Array, "*shape"]
    ) -> tuple[Float[Array, "*shape"], "Tanh"]:
        return grad * (1 - cache.y * cache.y), self


def sigmoid(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """1 / (1 + exp(-x)), arranged so that exp never overflows."""
    small = np.exp(-np.abs(x))
    y: Array = np.maximum(small, x >= 0) / (1 + small)
    return y


@record
class SigmoidCache:
    y: Float[Array, "*shape"]


@record
class Sigmoid:
    """y = 1 / (1 + exp(-x))."""

    @checked
    def forward(
        self, x: Float[Array, "*shape"], ctx: Context
    ) -> tuple[Float[Array, "*shape"], SigmoidCache]:
        y = sigmoid(x)
        return y, SigmoidCache(y)

    @checked
    def backward(
        self, cache: SigmoidCache, grad: Float[Array, "*shape"]
    ) -> tuple[Float[Array, "*shape"], "Sigmoid"]:
        return grad * cache.y * (1 - cache.y), self
