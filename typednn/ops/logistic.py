"""The logistic function and its relatives over several classes, without overflow."""

from typing import Any

import numpy as np

from typednn.core.annotations import Array, Float
from typednn.ops.gradient import stop_gradient, with_gradient


def sigmoid(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """1 / (1 + exp(-x))."""
    small = np.exp(-np.abs(x))
    y: Array = np.maximum(small, x >= 0) / (1 + small)
    return with_gradient(y, _sigmoid_gradient, x)


def _sigmoid_gradient(grad: Array, y: Array, x: Array) -> list[Array]:
    return [grad * y * (1 - y)]


def softmax(x: Float[Array, "*shape"], axis: int = -1) -> Float[Array, "*shape"]:
    """exp(x) / sum(exp(x)). A score of -inf has probability 0, even among no others."""
    x = _with_last(x, axis)
    exp = np.exp(_below_the_top(x))
    y = exp * (1 / np.maximum(exp.sum(axis=-1, keepdims=True), 1))
    return _with_last(with_gradient(y, _softmax_gradient, x), axis)


def _softmax_gradient(grad: Array, y: Array, x: Array) -> list[Array]:
    return [y * (grad - (grad * y).sum(axis=-1, keepdims=True))]


def log_softmax(x: Float[Array, "*shape"], axis: int = -1) -> Float[Array, "*shape"]:
    """log(softmax(x)), which stays exact where that would round to log(0)."""
    x = _with_last(x, axis)
    shifted = _below_the_top(x)
    y = shifted - np.log(np.maximum(np.exp(shifted).sum(axis=-1, keepdims=True), 1))
    return _with_last(with_gradient(y, _log_softmax_gradient, x), axis)


def _log_softmax_gradient(grad: Array, y: Array, x: Array) -> list[Array]:
    return [grad - np.exp(y) * grad.sum(axis=-1, keepdims=True)]


def logsumexp(
    x: Float[Array, "..."], axis: int | tuple[int, ...] | None = None, keepdims: bool = False
) -> Float[Array, "..."]:
    """log(sum(exp(x))), by default over all axes."""
    top = stop_gradient(np.max(x, axis, keepdims=True))
    top = np.where(np.isfinite(top), top, 0)
    with np.errstate(divide="ignore"):
        y: Array = np.log(np.exp(x - top).sum(axis, keepdims=True)) + top
    return y if keepdims else y.squeeze(axis)[()]


def _below_the_top(x: Array) -> Any:
    return x - np.maximum(x.max(axis=-1, keepdims=True), np.finfo(x.dtype).min)


def _with_last(x: Array, axis: int) -> Array:
    """As floats, with that axis and the last swapped."""
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    return x if axis == -1 else x.swapaxes(axis, -1)
