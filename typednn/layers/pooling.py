"""Layers that sum up neighbouring positions, or all of them."""

import math

import numpy as np

from typednn.core.annotations import Array, Bool, Float, Shape
from typednn.core.record import field, record
from typednn.layers.calls import require_gradient
from typednn.layers.context import Context
from typednn.layers.masks import only, real_positions, real_rows
from typednn.layers.parameters import sum_over
from typednn.layers.protocol import KitLayer
from typednn.layers.sliding import Sliding
from typednn.ops.pooling import max_pool2d, max_pool2d_grad, sum_pool2d, sum_pool2d_grad
from typednn.ops.window import Sizes, Window, both_sides, pair


@record
class _Pool2d(Sliding):
    size: Sizes
    stride: Sizes | None = field(default=None, kw_only=True)
    padding: Sizes = field(default=0, kw_only=True)

    _pattern = "batch height width channels"
    _size_name = "size"

    def __post_init__(self) -> None:
        window = self.window
        if any(2 * padding > size for (padding, _), size in zip(window.padding, window.size)):
            raise ValueError(
                f"padding must be at most half the size, {self.size}, but is {self.padding}"
            )

    @property
    def window(self) -> Window:
        size = pair("size", self.size)
        stride = size if self.stride is None else pair("stride", self.stride)
        return Window(size, stride, both_sides(self.padding), self._dilation)

    @property
    def _dilation(self) -> tuple[int, int]:
        return 1, 1


@record
class MaxPoolCache:
    x: Float[Array, "batch height width channels"]
    y: Float[Array, "batch out_height out_width channels"]
    real: Bool[Array, "batch height width 1"] | None


@record
class MaxPool2d(_Pool2d):
    """The largest pixel of each window. Of equal ones, the first gets the gradient."""

    dilation: Sizes = field(default=1, kw_only=True)

    def forward(
        self, x: Float[Array, "batch height width channels"], ctx: Context
    ) -> tuple[Float[Array, "batch out_height out_width channels"], MaxPoolCache]:
        real = self._accept(x, ctx)
        x = only(real, x, -np.inf)
        y = max_pool2d(x, window=self.window)
        cache = MaxPoolCache(x, y, real)
        if real is not None:  # a window of nothing but padding gives 0
            y = only(max_pool2d(real.astype(x.dtype), window=self.window) > 0, y)
        return y, cache

    def backward(
        self, cache: MaxPoolCache, grad: Float[Array, "batch out_height out_width channels"]
    ) -> tuple[Float[Array, "batch height width channels"], "MaxPool2d"]:
        return only(cache.real, max_pool2d_grad(cache.x, cache.y, grad, window=self.window)), self

    @property
    def _dilation(self) -> tuple[int, int]:
        return pair("dilation", self.dilation)


@record
class AverageCache:
    shape: Shape  # of the input
    share: Float[Array, "..."]  # of each input in the mean that it is part of
    real: Bool[Array, "..."] | None


@record
class AvgPool2d(_Pool2d):
    """The mean of each window, in which the zeros of the padding count unless told otherwise."""

    count_include_pad: bool = field(default=True, kw_only=True)

    def forward(
        self, x: Float[Array, "batch height width channels"], ctx: Context
    ) -> tuple[Float[Array, "batch out_height out_width channels"], AverageCache]:
        real, window = self._accept(x, ctx), self.window
        if self.count_include_pad:
            share = np.asarray(1 / math.prod(window.size), x.dtype)
        else:
            counted = np.ones((1, *x.shape[1:3], 1)) if real is None else real
            share = 1 / np.maximum(sum_pool2d(counted.astype(x.dtype), window=window), 1)
        return sum_pool2d(only(real, x), window=window) * share, AverageCache(x.shape, share, real)

    def backward(
        self, cache: AverageCache, grad: Float[Array, "batch out_height out_width channels"]
    ) -> tuple[Float[Array, "batch height width channels"], "AvgPool2d"]:
        self._require_gradient(grad, cache.shape)
        size = cache.shape[1], cache.shape[2]
        grad_x = sum_pool2d_grad(grad * cache.share, window=self.window, input_size=size)
        return only(cache.real, grad_x), self


@record
class GlobalAvgPool(KitLayer):
    """Each channel's mean over all the real positions of a sequence or an image."""

    def forward(
        self, x: Float[Array, "batch *positions last channels"], ctx: Context
    ) -> tuple[Float[Array, "batch channels"], AverageCache]:
        real, axes = real_positions(self, ctx, x.shape[:-1]), tuple(range(1, x.ndim - 1))
        count = math.prod(x.shape[1:-1]) if real is None else real.sum(axes, keepdims=True)
        share = (1 / np.maximum(count, 1)).astype(x.dtype)
        y = sum_over(only(real, x), axes) * share
        return y.reshape(len(x), x.shape[-1]), AverageCache(x.shape, share, real)

    def backward(
        self, cache: AverageCache, grad: Float[Array, "batch channels"]
    ) -> tuple[Float[Array, "batch *positions last channels"], "GlobalAvgPool"]:
        require_gradient(self, grad, (cache.shape[0], cache.shape[-1]))
        each = np.expand_dims(grad, tuple(range(1, len(cache.shape) - 1))) * cache.share
        return only(cache.real, np.broadcast_to(each, cache.shape).copy()), self

    def output_mask(self, mask: Array) -> Array:
        return real_rows(mask)
