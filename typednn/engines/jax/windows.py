"""Convolution and pooling as JAX's primitives. JAX derives their gradients."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from typednn.graph.node import Node
from typednn.graph.primitives import Windowed


def _conv2d(node: Node[Windowed], x: jax.Array, weight: jax.Array) -> jax.Array:
    window = node.op.window
    return lax.conv_general_dilated(
        x,
        weight,
        window.stride,
        window.padding,
        rhs_dilation=window.dilation,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=node.op.groups or 1,
    )


def _pool(
    start: float, combine: Callable[..., Any], node: Node[Windowed], x: jax.Array
) -> jax.Array:
    window = node.op.window
    pooled: jax.Array = lax.reduce_window(
        x,
        np.array(start, x.dtype),
        combine,
        (1, *window.size, 1),
        (1, *window.stride, 1),
        ((0, 0), *window.padding, (0, 0)),
        window_dilation=(1, *window.dilation, 1),
    )
    return pooled


_max_pool2d = functools.partial(_pool, -np.inf, lax.max)
_sum_pool2d = functools.partial(_pool, 0, lax.add)


def _transposed(
    linear: Callable[[jax.Array], jax.Array], node: Node[Windowed], grad: jax.Array
) -> jax.Array:
    result: jax.Array = jax.linear_transpose(linear, node)(grad)[0]  # it reads shape and dtype
    return result


def _max_pool2d_grad(
    node: Node[Windowed], x: jax.Array, y: jax.Array, grad: jax.Array
) -> jax.Array:
    window = node.op.window
    if window.dilation != (1, 1):
        return _dilated_max_pool2d_grad(node, x, y, grad)
    # JAX pads with -inf, which must not win a tie; and no pixel equals a maximum that is NaN.
    _, backward = jax.vjp(
        functools.partial(_max_pool2d, node), jnp.maximum(x, np.finfo(x.dtype).min)
    )
    result: jax.Array = backward(jnp.where(y == y, grad, 0))[0]
    return result


def _dilated_max_pool2d_grad(
    node: Node[Windowed], x: jax.Array, y: jax.Array, grad: jax.Array
) -> jax.Array:
    """JAX has no gradient for a dilated maximum, but it has one for cutting out the windows."""
    window = node.op.window
    (down, across), (gap_down, gap_across) = window.stride, window.dilation

    def taps(x: jax.Array) -> jax.Array:
        padded = jnp.pad(x, ((0, 0), *window.padding, (0, 0)), constant_values=np.nan)
        cuts = (padded[:, i * gap_down :: down, j * gap_across :: across] for i, j in window.taps())
        return jnp.stack([cut[:, : y.shape[1], : y.shape[2]] for cut in cuts], axis=-1)

    pixels, backward = jax.vjp(taps, x)
    equal = pixels == y[..., None]
    first = equal & (equal.cumsum(axis=-1) == 1)
    result: jax.Array = backward(jnp.where(first, grad[..., None], 0))[0]
    return result


RULES: dict[str, Callable[..., jax.Array]] = {
    "conv2d": _conv2d,
    "conv2d_weight_grad": lambda node, x, grad: _transposed(
        lambda weight: _conv2d(node, x, weight), node, grad
    ),
    "conv2d_input_grad": lambda node, grad, weight: _transposed(
        lambda x: _conv2d(node, x, weight), node, grad
    ),
    "max_pool2d": _max_pool2d,
    "max_pool2d_grad": _max_pool2d_grad,
    "sum_pool2d": _sum_pool2d,
    "sum_pool2d_grad": lambda node, grad: _transposed(lambda x: _sum_pool2d(node, x), node, grad),
}
