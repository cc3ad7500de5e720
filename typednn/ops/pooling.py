"""The maximum and the sum of each window, and their gradients."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from typednn.core.annotations import Array, Float
from typednn.core.dispatch import primitive
from typednn.ops.window import Pair, Window, gathered


@primitive
def max_pool2d(
    x: Float[Array, "batch height width channels"], *, window: Window
) -> Float[Array, "batch out_height out_width channels"]:
    return functools.reduce(np.maximum, _each_tap(x, window, -np.inf))


@primitive
def max_pool2d_grad(
    x: Float[Array, "batch height width channels"],
    y: Float[Array, "batch out_height out_width channels"],
    grad: Float[Array, "batch out_height out_width channels"],
    *,
    window: Window,
) -> Float[Array, "batch height width channels"]:
    """Each window's gradient goes to the first of its pixels that equals its maximum `y`."""

    def parts() -> Iterator[Array]:
        unclaimed = np.ones(y.shape, bool)
        for pixels in _each_tap(x, window, np.nan):  # padding equals nothing
            first = (pixels == y) & unclaimed
            unclaimed ^= first
            yield grad * first

    return window.overlap_add(parts(), x.shape, grad.dtype)


@primitive
def sum_pool2d(
    x: Float[Array, "batch height width channels"], *, window: Window
) -> Float[Array, "batch out_height out_width channels"]:
    return functools.reduce(np.add, _each_tap(x, window, 0))


@primitive
def sum_pool2d_grad(
    grad: Float[Array, "batch out_height out_width channels"], *, window: Window, input_size: Pair
) -> Float[Array, "batch height width channels"]:
    shape = (len(grad), *input_size, grad.shape[3])
    return window.overlap_add(itertools.repeat(grad), shape, grad.dtype)


def _each_tap(x: Array, window: Window, fill: float) -> Iterator[Array]:
    patches = window.patches(x, fill)
    return (gathered(patches[:, :, :, i, j]) for i, j in window.taps())
