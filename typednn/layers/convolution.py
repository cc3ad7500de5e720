"""Convolutions over sequences and images. Channels are the last axis."""

import math
from typing import Annotated, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from typednn.core.annotations import Array, Bool, Dim, Float, Shape
from typednn.core.record import field, record, replace
from typednn.core.settings import require_count
from typednn.layers.context import Context
from typednn.layers.masks import only
from typednn.layers.parameters import bias_grad, he_uniform, plus, zeros_if
from typednn.layers.sliding import Sliding, require_padding_last, shortened
from typednn.ops.convolution import conv2d, conv2d_input_grad, conv2d_weight_grad
from typednn.ops.random import Seed
from typednn.ops.window import Pair, Sizes, Window, pair, window_of

Padding1d: TypeAlias = int | Literal["valid", "same", "causal"]
Padding2d: TypeAlias = int | Pair | Literal["valid", "same"]


@record
class Conv2dCache:
    x: Float[Array, "batch height width in"]
    real: Bool[Array, "batch height width 1"] | None


@record
class Conv2d(Sliding):
    """Each output pixel is a linear function of a patch of the image, the same for every patch."""

    weight: Float[Array, "kh kw group_in out"]
    bias: Float[Array, "out"] | None = field(role="no_decay", default=None)
    stride: Sizes = field(default=1, kw_only=True)
    padding: Padding2d = field(default=0, kw_only=True)
    dilation: Sizes = field(default=1, kw_only=True)
    groups: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        _require_groups(self.groups, out_channels=self.weight.shape[-1])
        window_of((1, 1), self.stride, self.padding, self.dilation, ("valid", "same"))

    @staticmethod
    def init(
        in_channels: Annotated[int, Dim("in")],
        out_channels: Annotated[int, Dim("out")],
        kernel_size: Sizes,
        *,
        stride: Sizes = 1,
        padding: Padding2d = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        rng: Seed,
        dtype: DTypeLike = np.float32,
    ) -> "Conv2d":
        """He-uniform weights and a bias of zeros."""
        size = pair("kernel_size", kernel_size)
        weight = _kernel(size, in_channels, out_channels, groups, rng, dtype)
        offset = zeros_if(bias, out_channels, dtype)
        return Conv2d(
            weight, offset, stride=stride, padding=padding, dilation=dilation, groups=groups
        )

    def forward(
        self, x: Float[Array, "batch height width in"], ctx: Context
    ) -> tuple[Float[Array, "batch out_height out_width out"], Conv2dCache]:
        real = self._accept(x, ctx)
        x = only(real, x)
        y = conv2d(x, self.weight, window=self.window, groups=self.groups)
        return plus(y, self.bias), Conv2dCache(x, real)

    def backward(
        self, cache: Conv2dCache, grad: Float[Array, "batch out_height out_width out"]
    ) -> tuple[Float[Array, "batch height width in"], "Conv2d"]:
        self._require_gradient(grad, cache.x.shape)
        grad_x, grad_weight = _gradients(cache.x, self.weight, grad, self.window, self.groups)
        grads = replace(self, weight=grad_weight, bias=bias_grad(self.bias, grad))
        return only(cache.real, grad_x), grads

    @property
    def window(self) -> Window:
        return window_of(self.weight.shape[:2], self.stride, self.padding, self.dilation)

    @property
    def _channels(self) -> Pair:
        return self.weight.shape[2] * self.groups, self.weight.shape[3]


@record
class Conv1dCache:
    x: Float[Array, "batch time in"]
    real: Bool[Array, "batch time 1"] | None


@record
class Conv1d(Sliding):
    """`Conv2d` along time alone. With "causal" padding, no output sees a later step."""

    weight: Float[Array, "kernel group_in out"]
    bias: Float[Array, "out"] | None = field(role="no_decay", default=None)
    stride: int = field(default=1, kw_only=True)
    padding: Padding1d = field(default=0, kw_only=True)
    dilation: int = field(default=1, kw_only=True)
    groups: int = field(default=1, kw_only=True)

    _pattern = "batch time in"

    def __post_init__(self) -> None:
        _require_groups(self.groups, out_channels=self.weight.shape[-1])
        self.window  # noqa: B018  # checks the settings

    @staticmethod
    def init(
        in_channels: Annotated[int, Dim("in")],
        out_channels: Annotated[int, Dim("out")],
        kernel_size: int,
        *,
        stride: int = 1,
        padding: Padding1d = 0,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
        rng: Seed,
        dtype: DTypeLike = np.float32,
    ) -> "Conv1d":
        """He-uniform weights and a bias of zeros."""
        require_count("kernel_size", kernel_size)
        weight = _kernel((kernel_size,), in_channels, out_channels, groups, rng, dtype)
        offset = zeros_if(bias, out_channels, dtype)
        return Conv1d(
            weight, offset, stride=stride, padding=padding, dilation=dilation, groups=groups
        )

    def forward(
        self, x: Float[Array, "batch time in"], ctx: Context
    ) -> tuple[Float[Array, "batch out_time out"], Conv1dCache]:
        real = self._accept(x, ctx)
        x = only(real, x)
        y = conv2d(x[:, None], self.weight[None], window=self.window, groups=self.groups)
        return plus(y[:, 0], self.bias), Conv1dCache(x, real)

    def backward(
        self, cache: Conv1dCache, grad: Float[Array, "batch out_time out"]
    ) -> tuple[Float[Array, "batch time in"], "Conv1d"]:
        self._require_gradient(grad, cache.x.shape)
        grad_x, grad_weight = _gradients(
            cache.x[:, None], self.weight[None], grad[:, None], self.window, self.groups
        )
        grads = replace(self, weight=grad_weight[0], bias=bias_grad(self.bias, grad))
        return only(cache.real, grad_x[:, 0]), grads

    @property
    def window(self) -> Window:
        padding = self.padding if isinstance(self.padding, str) else (0, self.padding)
        return window_of((1, len(self.weight)), (1, self.stride), padding, (1, self.dilation))

    @property
    def _channels(self) -> Pair:
        return self.weight.shape[1] * self.groups, self.weight.shape[2]


@record
class ConvTranspose2d(Sliding):
    """The input gradient of a `Conv2d` from `out` channels to `in`: a stride enlarges the image."""

    weight: Float[Array, "kh kw group_out in"]
    bias: Float[Array, "out"] | None = field(role="no_decay", default=None)
    stride: Sizes = field(default=1, kw_only=True)
    padding: Sizes = field(default=0, kw_only=True)
    output_padding: Sizes = field(default=0, kw_only=True)
    dilation: Sizes = field(default=1, kw_only=True)
    groups: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        _require_groups(self.groups, in_channels=self.weight.shape[-1])
        strides = window_of((1, 1), self.stride, self.padding, self.dilation, ()).stride
        if any(map(int.__ge__, pair("output_padding", self.output_padding, 0), strides)):
            raise ValueError(
                f"output_padding must be below the stride, {self.stride}, "
                f"but is {self.output_padding}"
            )

    @staticmethod
    def init(
        in_channels: Annotated[int, Dim("in")],
        out_channels: Annotated[int, Dim("out")],
        kernel_size: Sizes,
        *,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        rng: Seed,
        dtype: DTypeLike = np.float32,
    ) -> "ConvTranspose2d":
        """He-uniform weights and a bias of zeros."""
        _require_groups(groups, in_channels=in_channels, out_channels=out_channels)
        size = pair("kernel_size", kernel_size)
        # A stride spreads the kernel's taps over that many output pixels.
        taps = math.ceil(math.prod(size) / math.prod(pair("stride", stride)))
        shape = (*size, out_channels // groups, in_channels)
        return ConvTranspose2d(
            he_uniform(shape, taps * in_channels // groups, rng, dtype),
            zeros_if(bias, out_channels, dtype),
            stride=stride,
            padding=padding,
            output_padding=output_padding,
            dilation=dilation,
            groups=groups,
        )

    def forward(
        self, x: Float[Array, "batch height width in"], ctx: Context
    ) -> tuple[Float[Array, "batch out_height out_width out"], Conv2dCache]:
        real = self._accept(x, ctx)
        x = only(real, x)
        size = self._length(x.shape[1], 0), self._length(x.shape[2], 1)
        y = conv2d_input_grad(
            x, self.weight, window=self.window, groups=self.groups, input_size=size
        )
        return plus(y, self.bias), Conv2dCache(x, real)

    def backward(
        self, cache: Conv2dCache, grad: Float[Array, "batch out_height out_width out"]
    ) -> tuple[Float[Array, "batch height width in"], "ConvTranspose2d"]:
        self._require_gradient(grad, cache.x.shape)
        grad_x = conv2d(grad, self.weight, window=self.window, groups=self.groups)
        grad_weight = conv2d_weight_grad(grad, cache.x, window=self.window, groups=self.groups)
        grads = replace(self, weight=grad_weight, bias=bias_grad(self.bias, grad))
        return only(cache.real, grad_x), grads

    @property
    def window(self) -> Window:
        return window_of(self.weight.shape[:2], self.stride, self.padding, self.dilation)

    @property
    def _channels(self) -> Pair:
        return self.weight.shape[3], self.weight.shape[2] * self.groups

    def _length(self, size: int, axis: int) -> int:
        _, stride, reach = self._axes[axis]
        return (size - 1) * stride + 1 + reach + pair("", self.output_padding, 0)[axis]

    def _slide_mask(self, mask: Array, axis: int) -> Array:
        _, stride, _ = self._axes[axis]
        if stride > 1:
            require_padding_last(self, mask)
        spaced = np.repeat(mask, stride, axis=1)[:, stride - 1 :]
        return shortened(spaced, spaced.shape[1] - self._length(mask.shape[1], axis))


def _require_groups(groups: int, **channels: int) -> None:
    require_count("groups", groups)
    for name, count in channels.items():
        require_count(name, count)
        if count % groups:
            raise ValueError(f"groups must divide {name}, {count}, but is {groups}")


def _kernel(
    size: Shape, in_channels: int, out_channels: int, groups: int, rng: Seed, dtype: DTypeLike
) -> Array:
    _require_groups(groups, in_channels=in_channels, out_channels=out_channels)
    patch = (*size, in_channels // groups)
    return he_uniform((*patch, out_channels), math.prod(patch), rng, dtype)


def _gradients(
    x: Array, weight: Array, grad: Array, window: Window, groups: int
) -> tuple[Array, Array]:
    size = x.shape[1], x.shape[2]
    return (
        conv2d_input_grad(grad, weight, window=window, groups=groups, input_size=size),
        conv2d_weight_grad(x, grad, window=window, groups=groups),
    )
