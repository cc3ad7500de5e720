"""Layers that scale their input to unit variance. They differ in the axes that they average."""

import math
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from typednn.core.annotations import Array, Bool, Dim, Float, Shape
from typednn.core.calls import describe_layer
from typednn.core.errors import ShapeError
from typednn.core.gradients import marked
from typednn.core.record import field, record, replace
from typednn.core.settings import parameter_dtype, require_count, require_positive, require_range
from typednn.layers.context import Context
from typednn.layers.masks import only, real_positions
from typednn.layers.parameters import bias_grad, plus, sum_over, zeros_if
from typednn.layers.protocol import KitLayer


@record
class NormCache:
    normal: Float[Array, "*batch dim"]  # the output before weight and bias
    scale: Float[Array, "*batch 1"]  # 1 / sqrt(variance + eps)


@record
class LayerNorm(KitLayer):
    """y = (x - mean) / sqrt(variance + eps) * weight + bias, over each position's features."""

    weight: Float[Array, "dim"] = field(role="no_decay")
    bias: Float[Array, "dim"] | None = field(role="no_decay", default=None)
    eps: float = field(default=1e-5, kw_only=True)

    def __post_init__(self) -> None:
        require_positive("eps", self.eps)

    @staticmethod
    def init(
        dim: Annotated[int, Dim("dim")],
        *,
        eps: float = 1e-5,
        bias: bool = True,
        dtype: DTypeLike = np.float32,
    ) -> "LayerNorm":
        return LayerNorm(_ones(dim, dtype), zeros_if(bias, dim, dtype), eps=eps)

    def forward(
        self, x: Float[Array, "*batch dim"], ctx: Context
    ) -> tuple[Float[Array, "*batch dim"], NormCache]:
        normal, scale, _, _ = _standardize(x, (-1,), self.eps)
        return plus(normal * self.weight, self.bias), NormCache(normal, scale)

    def backward(
        self, cache: NormCache, grad: Float[Array, "*batch dim"]
    ) -> tuple[Float[Array, "*batch dim"], "LayerNorm"]:
        grad_x = _standardize_grad(grad * self.weight, cache.normal, cache.scale, (-1,))
        return grad_x, replace(self, **_affine_grads(self, cache, grad))


@record
class RMSNorm(KitLayer):
    """y = x / sqrt(mean(x * x) + eps) * weight. By default, `eps` is that of the dtype."""

    weight: Float[Array, "dim"] = field(role="no_decay")
    eps: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.eps is not None:
            require_positive("eps", self.eps)

    @staticmethod
    def init(
        dim: Annotated[int, Dim("dim")], *, eps: float | None = None, dtype: DTypeLike = np.float32
    ) -> "RMSNorm":
        return RMSNorm(_ones(dim, dtype), eps=eps)

    def forward(
        self, x: Float[Array, "*batch dim"], ctx: Context
    ) -> tuple[Float[Array, "*batch dim"], NormCache]:
        eps = self.eps or float(np.finfo(x.dtype).eps)
        scale = 1 / np.sqrt(_mean(np.square(x.astype(np.float64)), (-1,)) + eps)
        scale = scale.astype(x.dtype)
        normal = x * scale
        return normal * self.weight, NormCache(normal, scale)

    def backward(
        self, cache: NormCache, grad: Float[Array, "*batch dim"]
    ) -> tuple[Float[Array, "*batch dim"], "RMSNorm"]:
        g = grad * self.weight
        grad_x = (g - cache.normal * _mean(g * cache.normal, (-1,))) * cache.scale
        return grad_x, replace(self, weight=bias_grad(self.weight, grad * cache.normal))


@record
class GroupNormCache:
    normal: Float[Array, "batch *positions dim"]
    scale: Float[Array, "batch 1 groups 1"]
    real: Bool[Array, "batch *positions 1"] | None


@record
class GroupNorm(KitLayer):
    """Like `LayerNorm`, but over all the positions of a sample and one group of its channels."""

    weight: Float[Array, "dim"] = field(role="no_decay")
    bias: Float[Array, "dim"] | None = field(role="no_decay", default=None)
    groups: int = field(kw_only=True)
    eps: float = field(default=1e-5, kw_only=True)

    def __post_init__(self) -> None:
        require_count("groups", self.groups)
        require_positive("eps", self.eps)
        if self.weight.size % self.groups:
            raise ValueError(f"groups must divide dim, {self.weight.size}, but is {self.groups}")

    @staticmethod
    def init(
        groups: int,
        dim: Annotated[int, Dim("dim")],
        *,
        eps: float = 1e-5,
        bias: bool = True,
        dtype: DTypeLike = np.float32,
    ) -> "GroupNorm":
        return GroupNorm(_ones(dim, dtype), zeros_if(bias, dim, dtype), groups=groups, eps=eps)

    def forward(
        self, x: Float[Array, "batch *positions dim"], ctx: Context
    ) -> tuple[Float[Array, "batch *positions dim"], GroupNormCache]:
        real = real_positions(self, ctx, x.shape[:-1])
        normal, scale, _, _ = _standardize(self._grouped(x), (1, 3), self.eps, _by_sample(real))
        normal = normal.reshape(x.shape)
        return plus(normal * self.weight, self.bias), GroupNormCache(normal, scale, real)

    def backward(
        self, cache: GroupNormCache, grad: Float[Array, "batch *positions dim"]
    ) -> tuple[Float[Array, "batch *positions dim"], "GroupNorm"]:
        g, normal = self._grouped(grad * self.weight), self._grouped(cache.normal)
        grad_x = _standardize_grad(g, normal, cache.scale, (1, 3), _by_sample(cache.real))
        return grad_x.reshape(grad.shape), replace(self, **_affine_grads(self, cache, grad))

    def _grouped(self, x: Array) -> Float[Array, "batch positions groups channels"]:
        return x.reshape(len(x), math.prod(x.shape[1:-1]), self.groups, x.shape[-1] // self.groups)


@record
class BatchNormCache:
    normal: Float[Array, "*batch dim"]
    scale: Float[Array, "... dim"]
    real: Bool[Array, "*batch 1"] | None
    running_mean: Float[Array, "dim"]  # these two as they will be after this step
    running_var: Float[Array, "dim"]
    training: bool


@record
class BatchNorm(KitLayer):
    """Like `LayerNorm`, but each channel by itself, over all real positions of the batch.

    Evaluation uses running statistics instead, which each training step moves by `momentum`.
    """

    min_batch_size: ClassVar[int] = 2

    weight: Float[Array, "dim"] = field(role="no_decay")
    bias: Float[Array, "dim"] | None = field(role="no_decay")
    running_mean: Float[Array, "dim"] = field(role="state")
    running_var: Float[Array, "dim"] = field(role="state")
    eps: float = field(default=1e-5, kw_only=True)
    momentum: float = field(default=0.1, kw_only=True)

    def __post_init__(self) -> None:
        require_positive("eps", self.eps)
        require_range("momentum", self.momentum, 0, 1, high_allowed=True)

    @staticmethod
    def init(
        dim: Annotated[int, Dim("dim")],
        *,
        eps: float = 1e-5,
        momentum: float = 0.1,
        bias: bool = True,
        dtype: DTypeLike = np.float32,
    ) -> "BatchNorm":
        ones = _ones(dim, dtype)
        return BatchNorm(
            ones, zeros_if(bias, dim, dtype), np.zeros_like(ones), ones, eps=eps, momentum=momentum
        )

    def forward(
        self, x: Float[Array, "*batch dim"], ctx: Context
    ) -> tuple[Float[Array, "*batch dim"], BatchNormCache]:
        real = real_positions(self, ctx, x.shape[:-1])
        if ctx.training:
            if math.prod(x.shape[:-1]) < 2:
                raise ShapeError(
                    f"{describe_layer(self)}: training needs at least 2 rows to take a variance "
                    f"over, but x has shape {x.shape}"
                )
            axes = tuple(range(x.ndim - 1))
            normal, scale, mean, variance = _standardize(x, axes, self.eps, real)
            running = self._moved_towards(mean, variance, _count(x.shape, axes, real))
        else:
            scale = 1 / np.sqrt(self.running_var + self.eps)
            normal = only(real, (x - self.running_mean) * scale)
            running = self.running_mean, self.running_var
        cache = BatchNormCache(normal, scale, real, *running, ctx.training)
        return plus(normal * self.weight, self.bias), cache

    def backward(
        self, cache: BatchNormCache, grad: Float[Array, "*batch dim"]
    ) -> tuple[Float[Array, "*batch dim"], "BatchNorm"]:
        scale = cache.scale * self.weight
        if cache.training:
            axes = tuple(range(grad.ndim - 1))
            grad_x = _standardize_grad(grad, cache.normal, scale, axes, cache.real)
        else:
            grad_x = only(cache.real, grad * scale)
        state = {"running_mean": cache.running_mean, "running_var": cache.running_var}
        return grad_x, marked(replace(self, **_affine_grads(self, cache, grad), **state))

    def _moved_towards(self, mean: Array, variance: Array, count: Array) -> tuple[Array, Array]:
        """A mask may leave fewer than two real positions, which say nothing about a variance."""
        rate = self.momentum * (count > 1)
        unbiased = variance * count / np.maximum(count - 1, 1)
        new_mean, new_var = (
            ((1 - rate) * old + rate * new).astype(old.dtype).reshape(-1)
            for old, new in ((self.running_mean, mean), (self.running_var, unbiased))
        )
        return new_mean, new_var


def _ones(dim: int, dtype: DTypeLike) -> Array:
    require_count("dim", dim)
    return np.ones(dim, parameter_dtype(dtype))


def _by_sample(real: Array | None) -> Array | None:
    return None if real is None else real.reshape(len(real), math.prod(real.shape[1:]), 1, 1)


def _count(shape: Shape, axes: Shape, real: Array | None) -> Array:
    """How many real elements lie along `axes`."""
    if real is None:
        return np.asarray(math.prod(shape[axis] for axis in axes))
    repeats = math.prod(shape[axis] for axis in axes if real.shape[axis] == 1)
    count: Array = real.sum(axes, keepdims=True) * repeats
    return count


def _mean(x: Array, axes: Shape, real: Array | None = None) -> Array:
    """The padding of `x` must be zero."""
    mean: Array = sum_over(x, axes) / np.maximum(_count(x.shape, axes, real), 1).astype(x.dtype)
    return mean


def _standardize(
    x: Array, axes: Shape, eps: float, real: Array | None = None
) -> tuple[Array, Array, Array, Array]:
    """`x` with mean 0 and variance 1, its scale, and the mean and variance that it had.

    In float32 a large offset would swamp the mean, and a large value overflow the variance.
    """
    wide = only(real, x).astype(np.float64)
    mean = _mean(wide, axes, real)
    centred = only(real, wide - mean)
    variance = _mean(centred * centred, axes, real)
    scale = 1 / np.sqrt(variance + eps)
    return (centred * scale).astype(x.dtype), scale.astype(x.dtype), mean, variance


def _standardize_grad(
    grad: Array, normal: Array, scale: Array, axes: Shape, real: Array | None = None
) -> Array:
    """The gradient, less its parts that would change the mean and the variance."""
    grad = only(real, grad)
    rest = grad - _mean(grad, axes, real) - normal * _mean(grad * normal, axes, real)
    return only(real, rest * scale)


def _affine_grads(
    layer: LayerNorm | GroupNorm | BatchNorm,
    cache: NormCache | GroupNormCache | BatchNormCache,
    grad: Array,
) -> dict[str, Array | None]:
    return {
        "weight": bias_grad(layer.weight, grad * cache.normal),
        "bias": bias_grad(layer.bias, grad),
    }
