"""Scores into probabilities."""

import numpy as np

from typednn.core.annotations import Array, Float
from typednn.core.record import record
from typednn.layers.context import Context
from typednn.layers.protocol import KitLayer
from typednn.ops.logistic import softmax


@record
class SoftmaxCache:
    y: Float[Array, "*batch classes"]


@record
class Softmax(KitLayer):
    """y = exp(x) / sum(exp(x)), along the last axis. `CrossEntropy` has its own: give it logits."""

    def forward(
        self, x: Float[Array, "*batch classes"], ctx: Context
    ) -> tuple[Float[Array, "*batch classes"], SoftmaxCache]:
        y = softmax(np.minimum(x, np.finfo(x.dtype).max))
        return y, SoftmaxCache(y)

    def backward(
        self, cache: SoftmaxCache, grad: Float[Array, "*batch classes"]
    ) -> tuple[Float[Array, "*batch classes"], "Softmax"]:
        return cache.y * (grad - (grad * cache.y).sum(axis=-1, keepdims=True)), self
