"""Two-dimensional convolution and its two gradients. A 1-d one is an image one pixel high."""

import math
from collections.abc import Iterator

import numpy as np

from typednn.core.annotations import Array, Float
from typednn.core.dispatch import primitive
from typednn.ops.window import Pair, Window

_FEW_CHANNELS = 4
_PIECE_BYTES = 1 << 20  # of patches at a time, so that they are still in cache when multiplied


@primitive
def conv2d(
    x: Float[Array, "batch height width in"],
    weight: Float[Array, "kh kw group_in out"],
    *,
    window: Window,
    groups: int,
) -> Float[Array, "batch out_height out_width out"]:
    shape = len(x), *window.output_size(x.shape[1:3]), weight.shape[3]
    y = np.empty(shape, np.result_type(x, weight))
    for rows, columns in _columns(x, window, groups):
        np.matmul(columns, _by_group(weight, groups), out=_by_group(y[rows], groups))
    return y


@primitive
def conv2d_weight_grad(
    x: Float[Array, "batch height width in"],
    grad: Float[Array, "batch out_height out_width out"],
    *,
    window: Window,
    groups: int,
) -> Float[Array, "kh kw group_in out"]:
    patch = math.prod(window.size) * x.shape[3] // groups
    total = np.zeros((groups, patch, grad.shape[3] // groups), np.result_type(x, grad))
    for rows, columns in _columns(x, window, groups):
        total += columns.mT @ _by_group(grad[rows], groups)
    return total.swapaxes(0, 1).reshape(*window.size, x.shape[3] // groups, grad.shape[3])


@primitive
def conv2d_input_grad(
    grad: Float[Array, "batch out_height out_width out"],
    weight: Float[Array, "kh kw group_in out"],
    *,
    window: Window,
    groups: int,
    input_size: Pair,
) -> Float[Array, "batch height width in"]:
    """Also the forward pass of a transposed convolution."""
    rows, channels = _by_group(grad, groups), weight.shape[2] * groups
    parts = (
        (rows @ _by_group(weight[tap], groups).mT).swapaxes(0, 1).reshape(*grad.shape[:3], channels)
        for tap in window.taps()
    )
    return window.overlap_add(
        parts, (len(grad), *input_size, channels), np.result_type(grad, weight)
    )


def _by_group(x: Array, groups: int) -> Float[Array, "groups rows group_channels"]:
    return x.reshape(-1, groups, x.shape[-1] // groups).swapaxes(0, 1)


def _columns(x: Array, window: Window, groups: int) -> Iterator[tuple[slice, Array]]:
    """Pieces of the batch, each with its patches as "groups pixels patch"."""
    patches = window.patches(x)
    group_in = x.shape[3] // groups
    patch = math.prod(window.size) * group_in
    grouped = np.moveaxis(patches.reshape(*patches.shape[:5], groups, group_in), 5, 0)
    step = max(1, _PIECE_BYTES // max(1, patches[:1].nbytes))
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        if group_in < _FEW_CHANNELS:  # copy along image rows, the longest runs that there are
            planes = grouped[:, rows].transpose(0, 4, 5, 6, 1, 2, 3)
            yield rows, planes.reshape(groups, patch, -1).mT
        else:
            yield rows, grouped[:, rows].reshape(groups, -1, patch)
