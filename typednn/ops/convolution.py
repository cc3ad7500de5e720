"""Two-dimensional convolution and its two gradients. A 1-d one is an image one pixel high."""

import numpy as np

from typednn.core.annotations import Array, Float
from typednn.core.dispatch import primitive
from typednn.ops.window import Pair, Window


@primitive
def conv2d(
    x: Float[Array, "batch height width in"],
    weight: Float[Array, "kh kw group_in out"],
    *,
    window: Window,
    groups: int,
) -> Float[Array, "batch out_height out_width out"]:
    y: Array = _columns(x, window, groups) @ _by_group(weight, groups)
    return y.swapaxes(0, 1).reshape(len(x), *window.output_size(x.shape[1:3]), weight.shape[3])


@primitive
def conv2d_weight_grad(
    x: Float[Array, "batch height width in"],
    grad: Float[Array, "batch out_height out_width out"],
    *,
    window: Window,
    groups: int,
) -> Float[Array, "kh kw group_in out"]:
    total: Array = _columns(x, window, groups).mT @ _by_group(grad, groups)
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


def _columns(x: Array, window: Window, groups: int) -> Float[Array, "groups pixels patch"]:
    patches = window.patches(x)
    group_in = x.shape[3] // groups
    grouped = np.moveaxis(patches.reshape(*patches.shape[:5], groups, group_in), 5, 0)
    return grouped.reshape(groups, -1, window.size[0] * window.size[1] * group_in)
