"""Lion (Chen et al., 2023)."""

import numpy as np

from typednn.core.annotations import Array
from typednn.core.freeze import frozen_zeros
from typednn.core.record import field, record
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
class Lion(Arraywise[Array]):
    """param = param - lr * sign(beta1 * mean + (1 - beta1) * grad), with decay as in `AdamW`.

    Every element moves by the full rate, so Lion wants a smaller one than Adam.
    """

    lr: Rate = 1e-4
    betas: tuple[float, float] = field(default=(0.9, 0.99), kw_only=True)
    weight_decay: Number = field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        hold_betas(self)
        hold_as_arrays(self, "weight_decay")

    def init_array(self, param: Array) -> Array:
        return frozen_zeros(param)

    def update_array(
        self, param: Array, grad: Array, slot: Array, lr: Array, count: Array, decays: bool
    ) -> tuple[Array, Array]:
        beta1, beta2 = self.betas
        direction = np.sign(beta1 * slot + (1 - beta1) * grad)
        mean = flush_subnormal(beta2 * slot + (1 - beta2) * grad)
        return shrunk(param, lr, self.weight_decay, decays) - lr * direction, mean
