"""Keeping padding out of results. A mask covers leading axes, and is True where data is real."""

import numpy as np

from typednn.core.annotations import Array, Shape
from typednn.core.calls import describe_layer
from typednn.core.errors import ShapeError
from typednn.layers.context import Context


def real_positions(layer: object, ctx: Context, positions: Shape) -> Array | None:
    """The context's mask with the shape `(*positions, 1)`, to go with an array of features."""
    mask = ctx.mask
    if mask is None:
        return None
    if mask.shape != positions[: mask.ndim]:
        raise ShapeError(
            f"{describe_layer(layer)}: the mask has shape {mask.shape}, "
            f"but must match the leading axes of the input's positions, {positions}"
        )
    column = mask.reshape(mask.shape + (1,) * (len(positions) + 1 - mask.ndim))
    return np.broadcast_to(column, (*positions, 1))


def real_elements(layer: object, ctx: Context, x: Array) -> Array | None:
    """The context's mask with the shape of `x`, whose last axis it may cover too."""
    real = real_positions(layer, ctx, x.shape)
    return None if real is None else real[..., 0]


def only(real: Array | None, x: Array, fill: float = 0) -> Array:
    """`x` with its padding, which may hold anything, replaced by `fill`."""
    return x if real is None else np.where(real, x, fill)


def with_finite_padding(mask: Array, x: Array) -> Array:
    """For one of several inputs. It may only happen to fit the mask, so its numbers must stay."""
    if x.dtype.kind != "f" or x.shape[: mask.ndim] != mask.shape:
        return x
    return only(mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim)) | np.isfinite(x), x)


def real_rows(mask: Array) -> Array:
    """The mask once the positions of each row are merged: a row is real if any of them was."""
    return np.any(mask, axis=tuple(range(1, mask.ndim))) if mask.ndim > 1 else mask
