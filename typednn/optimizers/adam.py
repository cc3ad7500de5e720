"""Adam (Kingma and Ba, 2015) and AdamW."""

import numpy as np

from typednn.core.annotations import Array, Float
from typednn.core.freeze import frozen_zeros
from typednn.core.record import field, record
from typednn.core.settings import require_range
from typednn.optimizers.arraywise import (
    Arraywise,
    Number,
    Rate,
    flush_subnormal,
    hold_as_arrays,
    hold_betas,
    shrunk,
)


@record
class Moments:
    mean: Float[Array, "*shape"]
    square: Float[Array, "*shape"]


@record
class Adam(Arraywise[Moments]):
    """param = param - lr * mean / (sqrt(square) + eps).

    `mean` and `square` are running means of the gradient and its square, corrected for starting
    at zero. `weight_decay` is added to the gradient.
    """

    lr: Rate = 1e-3
    betas: tuple[float, float] = field(default=(0.9, 0.999), kw_only=True)
    eps: float = field(default=1e-8, kw_only=True)
    weight_decay: float = field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        hold_betas(self)
        require_range("eps", self.eps)
        require_range("weight_decay", self.weight_decay)

    def init_array(self, param: Array) -> Moments:
        return Moments(frozen_zeros(param), frozen_zeros(param))

    def update_array(
        self, param: Array, grad: Array, slot: Moments, lr: Array, count: Array, decays: bool
    ) -> tuple[Array, Moments]:
        if decays and self.weight_decay:
            grad = grad + self.weight_decay * param
        change, moments = adam_change(grad, slot, lr, count, self.betas, self.eps)
        return param - change, moments


@record
class AdamW(Arraywise[Moments]):
    """Adam whose decay shrinks the weights directly (Loshchilov and Hutter, 2019)."""

    lr: Rate = 1e-3
    betas: tuple[float, float] = field(default=(0.9, 0.999), kw_only=True)
    eps: float = field(default=1e-8, kw_only=True)
    weight_decay: Number = field(default=0.01, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        hold_betas(self)
        hold_as_arrays(self, "weight_decay")
        require_range("eps", self.eps)

    def init_array(self, param: Array) -> Moments:
        return Moments(frozen_zeros(param), frozen_zeros(param))

    def update_array(
        self, param: Array, grad: Array, slot: Moments, lr: Array, count: Array, decays: bool
    ) -> tuple[Array, Moments]:
        change, moments = adam_change(grad, slot, lr, count, self.betas, self.eps)
        return shrunk(param, lr, self.weight_decay, decays) - change, moments


def adam_change(
    grad: Array, slot: Moments, lr: Array, count: Array, betas: tuple[float, float], eps: float
) -> tuple[Array, Moments]:
    """What to subtract from a parameter, and its new moments."""
    beta1, beta2 = betas
    mean = flush_subnormal(beta1 * slot.mean + (1 - beta1) * grad)
    square = flush_subnormal(beta2 * slot.square + (1 - beta2) * grad * grad)
    mean_scale = (1 / (1 - beta1**count)).astype(lr.dtype)
    root_scale = (1 / np.sqrt(1 - beta2**count)).astype(lr.dtype)
    return lr * mean_scale * mean / (root_scale * np.sqrt(square) + eps), Moments(mean, square)
