"""Optimizers that divide by the size of past gradients: RMSProp and Adagrad."""

import numpy as np

from typednn.core.annotations import Array, Float
from typednn.core.freeze import frozen_zeros
from typednn.core.record import field, record
from typednn.core.settings import require_range
from typednn.optimizers.arraywise import Arraywise, Rate, flush_subnormal


@record
class RunningSquare:
    square: Float[Array, "*shape"]
    mean: Float[Array, "*shape"] | None
    velocity: Float[Array, "*shape"] | None


@record
class RMSProp(Arraywise[RunningSquare]):
    """param = param - lr * grad / (sqrt(square) + eps), for a running mean `square` of grad**2.

    `centered` divides by the running standard deviation instead.
    """

    lr: Rate = 1e-2
    alpha: float = field(default=0.99, kw_only=True)
    eps: float = field(default=1e-8, kw_only=True)
    weight_decay: float = field(default=0.0, kw_only=True)
    momentum: float = field(default=0.0, kw_only=True)
    centered: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("alpha", self.alpha, 0, 1)
        require_range("eps", self.eps)
        require_range("weight_decay", self.weight_decay)
        require_range("momentum", self.momentum, 0, 1)

    def init_array(self, param: Array) -> RunningSquare:
        zeros = frozen_zeros(param)
        return RunningSquare(
            zeros, zeros if self.centered else None, zeros if self.momentum else None
        )

    def update_array(
        self, param: Array, grad: Array, slot: RunningSquare, lr: Array, count: Array, decays: bool
    ) -> tuple[Array, RunningSquare]:
        if decays and self.weight_decay:
            grad = grad + self.weight_decay * param
        square = flush_subnormal(self.alpha * slot.square + (1 - self.alpha) * grad * grad)
        spread, mean, velocity = square, None, None
        if slot.mean is not None:
            mean = flush_subnormal(self.alpha * slot.mean + (1 - self.alpha) * grad)
            # The difference is rounding noise once a gradient has been steady for long.
            spread = np.maximum(square - mean * mean, np.finfo(square.dtype).eps * square)
        direction = grad / (np.sqrt(spread) + self.eps)
        if slot.velocity is not None:
            direction = velocity = flush_subnormal(self.momentum * slot.velocity + direction)
        return param - lr * direction, RunningSquare(square, mean, velocity)


@record
class Adagrad(Arraywise[Array]):
    """param = param - lr * grad / (sqrt(total) + eps), for the sum `total` of every grad**2."""

    lr: Rate = 1e-2
    lr_decay: float = field(default=0.0, kw_only=True)
    weight_decay: float = field(default=0.0, kw_only=True)
    initial_accumulator_value: float = field(default=0.0, kw_only=True)
    eps: float = field(default=1e-10, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("lr_decay", "weight_decay", "initial_accumulator_value", "eps"):
            require_range(name, getattr(self, name))

    def init_array(self, param: Array) -> Array:
        return np.full_like(param, self.initial_accumulator_value)

    def update_array(
        self, param: Array, grad: Array, slot: Array, lr: Array, count: Array, decays: bool
    ) -> tuple[Array, Array]:
        if decays and self.weight_decay:
            grad = grad + self.weight_decay * param
        total = flush_subnormal(slot + grad * grad)
        rate = lr / (1 + (count - 1) * self.lr_decay).astype(lr.dtype)
        return param - rate * grad / (np.sqrt(total) + self.eps), total
