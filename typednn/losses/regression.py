"""Losses for predicting numbers."""

import numpy as np

from typednn.core.annotations import Array, Bool, Float, Real
from typednn.core.record import record
from typednn.core.settings import require_positive
from typednn.losses.mean import as_float, require_shape, shares


@record
class ErrorCache:
    error: Float[Array, "*shape"]
    share: Float[Array, "*#shape"]  # of each element in the mean
    total_weight: Float[Array, ""]


@record
class MSE:
    """The mean of (prediction - target)**2."""

    def forward(
        self,
        predictions: Float[Array, "*shape"],
        targets: Real[Array, "*shape"],
        weight: Real[Array, "..."] | Bool[Array, "..."] | None = None,
    ) -> tuple[Float[Array, ""], ErrorCache]:
        cache = compare(self, predictions, targets, weight)
        return (cache.share * cache.error * cache.error).sum(), cache

    def backward(self, cache: ErrorCache) -> Float[Array, "*shape"]:
        grad: Array = 2 * cache.share * cache.error
        return grad


@record
class MAE:
    """The mean of |prediction - target|."""

    def forward(
        self,
        predictions: Float[Array, "*shape"],
        targets: Real[Array, "*shape"],
        weight: Real[Array, "..."] | Bool[Array, "..."] | None = None,
    ) -> tuple[Float[Array, ""], ErrorCache]:
        cache = compare(self, predictions, targets, weight)
        return (cache.share * np.abs(cache.error)).sum(), cache

    def backward(self, cache: ErrorCache) -> Float[Array, "*shape"]:
        grad: Array = cache.share * np.sign(cache.error)
        return grad


@record
class Huber:
    """The mean of error**2 / 2, which goes on as a straight line for errors beyond `delta`."""

    delta: float = 1.0

    def __post_init__(self) -> None:
        require_positive("delta", self.delta)

    def forward(
        self,
        predictions: Float[Array, "*shape"],
        targets: Real[Array, "*shape"],
        weight: Real[Array, "..."] | Bool[Array, "..."] | None = None,
    ) -> tuple[Float[Array, ""], ErrorCache]:
        cache = compare(self, predictions, targets, weight)
        slope = np.clip(cache.error, -self.delta, self.delta)
        return (cache.share * slope * (cache.error - slope / 2)).sum(), cache

    def backward(self, cache: ErrorCache) -> Float[Array, "*shape"]:
        grad: Array = cache.share * np.clip(cache.error, -self.delta, self.delta)
        return grad


def compare(loss: object, predictions: Array, targets: Array, weight: Array | None) -> ErrorCache:
    """The errors, which are zero where the weight is, and how much each counts."""
    require_shape(loss, "targets", targets, predictions.shape)
    predictions = as_float(predictions)
    error = predictions - targets.astype(predictions.dtype)
    share, total_weight = shares(error, weight)
    return ErrorCache(
        error if weight is None else np.where(share != 0, error, 0), share, total_weight
    )
