"""Adam (Kingma and Ba, 2015)."""

import numpy as np

from typednn.core.annotations import Array, Float, Int
from typednn.core.checked import checked
from typednn.core.record import field, record
from typednn.core.settings import require_range
from typednn.optimizers.arraywise import Arraywise, Rate, flush_subnormal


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
        object.__setattr__(self, "betas", tuple(map(float, self.betas)))
        for beta in self.betas:
            require_range("betas", beta, 0, 1)
        require_range("eps", self.eps)
        require_range("weight_decay", self.weight_decay)

    def init_array(self, param: Array) -> Moments:
        return Moments(np.zeros_like(param), np.zeros_like(param))

    @checked
    def update_array(
        self,
        param: Float[Array, "*shape"],
        grad: Float[Array, "*shape"],
        slot: Moments,
        lr: Float[Array, ""],
        count: Int[Array, ""],
        decays: bool,
    ) -> tuple[Float[Array, "*shape"], Moments]:
        beta1, beta2 = self.betas
        if decays and self.weight_decay:
            grad = grad + self.weight_decay * param
        mean = flush_subnormal(beta1 * slot.mean + (1 - beta1) * grad)
        square = flush_subnormal(beta2 * slot.square + (1 - beta2) * grad * grad)
        mean_scale = (1 / (1 - beta1**count)).astype(param.dtype)
        square_scale = (1 / (1 - beta2**count)).astype(param.dtype)
        change = lr * mean_scale * mean / (np.sqrt(square_scale * square) + self.eps)
        return param - change, Moments(mean, square)
