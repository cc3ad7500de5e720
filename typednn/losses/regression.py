"""Losses for predicting numbers."""

import math

import numpy as np

from typednn.core.annotations import Array, Bool, Float, Real
from typednn.core.checked import checked
from typednn.core.record import record
from typednn.losses.mean import as_float, per_weight, require_shape, spread, weighted


@record
class ErrorCache:
    error: Float[Array, "*shape"]
    share: Float[Array, "*#shape"]  # of each element in the mean
    total_weight: Float[Array, ""]


@record
class MSE:
    """The mean of (prediction - target)**2."""

    @checked
    def forward(
        self,
        predictions: Float[Array, "*shape"],
        targets: Real[Array, "*shape"],
        weight: Real[Array, "..."] | Bool[Array, "..."] | None = None,
    ) -> tuple[Float[Array, ""], ErrorCache]:
        cache = compare(self, predictions, targets, weight)
        return (cache.share * cache.error * cache.error).sum(), cache

    @checked
    def backward(self, cache: ErrorCache) -> Float[Array, "*shape"]:
        grad: Array = 2 * cache.share * cache.error
        return grad


def compare(loss: object, predictions: Array, targets: Array, weight: Array | None) -> ErrorCache:
    """The errors, which are zero where the weight is, and how much each counts."""
    require_shape(loss, "targets", targets, predictions.shape)
    predictions = as_float(predictions)
    error = predictions - targets.astype(predictions.dtype)
    # The last axis holds one sample's features, which together weigh as much as that sample.
    features = error.shape[-1] if error.ndim > 1 else 1
    if weight is None:
        count = np.asarray(math.prod(error.shape), error.dtype)
        return ErrorCache(error, per_weight(np.ones_like(count), count), count / features)
    weight = spread(weight, error.shape, error.dtype)
    total = weight.sum()
    error = weighted(error, (weight != 0).astype(error.dtype))
    return ErrorCache(error, per_weight(weight, total), total / features)
