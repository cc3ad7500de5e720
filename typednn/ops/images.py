"""Convolution as users call it."""

from typing import Literal

from typednn.core.annotations import Array, Float
from typednn.core.checked import checked
from typednn.core.errors import ShapeError
from typednn.core.settings import require_count
from typednn.ops import convolution
from typednn.ops.window import Sizes, window_of


@checked
def conv2d(
    x: Float[Array, "batch height width in"],
    weight: Float[Array, "kh kw group_in out"],
    *,
    stride: Sizes = 1,
    padding: Sizes | Literal["valid", "same"] = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Float[Array, "batch out_height out_width out"]:
    """What `tn.Conv2d` computes before its bias."""
    require_count("groups", groups)
    window = window_of(weight.shape[:2], stride, padding, dilation, ("valid", "same"))
    channels_fit = x.shape[3] == weight.shape[2] * groups and not weight.shape[3] % groups
    if not channels_fit or min(window.output_size(x.shape[1:3])) < 1:
        raise ShapeError(
            f"conv2d: a weight of shape {weight.shape} in {groups} groups does not fit x, {x.shape}"
        )
    return convolution.conv2d(x, weight, window=window, groups=groups)
