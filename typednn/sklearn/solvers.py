"""scikit-learn's two stochastic solvers, where their arithmetic differs from the kit's."""

import numpy as np

from typednn.core.annotations import Array
from typednn.core.freeze import frozen_zeros
from typednn.core.record import record
from typednn.optimizers.adam import Adam, Moments, adam_change
from typednn.optimizers.arraywise import Arraywise, Number, flush_subnormal, hold_as_arrays


@record
class SGDSolver(Arraywise[Array]):
    """The rate is inside the velocity, so a change of rate takes effect gradually."""

    momentum: Number
    nesterov: bool

    def __post_init__(self) -> None:
        hold_as_arrays(self, "lr", "momentum")

    def init_array(self, param: Array) -> Array:
        return frozen_zeros(param)

    def update_array(
        self, param: Array, grad: Array, slot: Array, lr: Array, count: Array, decays: bool
    ) -> tuple[Array, Array]:
        momentum = np.astype(self.momentum, param.dtype)  # type: ignore[arg-type]
        velocity = flush_subnormal(momentum * slot - lr * grad)
        return param + (momentum * velocity - lr * grad if self.nesterov else velocity), velocity


@record
class AdamSolver(Adam):
    """`eps` is added to the root of the mean square before that is corrected for its start."""

    def update_array(
        self, param: Array, grad: Array, slot: Moments, lr: Array, count: Array, decays: bool
    ) -> tuple[Array, Moments]:
        eps = (self.eps / np.sqrt(1 - self.betas[1] ** count)).astype(param.dtype)
        change, moments = adam_change(grad, slot, lr, count, self.betas, eps)
        return param - change, moments
