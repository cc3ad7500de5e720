"""Stochastic gradient descent."""

from typednn.core.annotations import Array
from typednn.core.freeze import frozen_zeros
from typednn.core.record import field, record
from typednn.core.settings import require_range
from typednn.optimizers.arraywise import Arraywise, flush_subnormal


@record
class SGD(Arraywise[Array | None]):
    """velocity = momentum * velocity + grad; param = param - lr * velocity."""

    momentum: float = field(default=0.0, kw_only=True)
    nesterov: bool = field(default=False, kw_only=True)
    weight_decay: float = field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("momentum", self.momentum, 0, 1)
        require_range("weight_decay", self.weight_decay)
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov needs a momentum above 0")

    def init_array(self, param: Array) -> Array | None:
        return frozen_zeros(param) if self.momentum else None

    def update_array(
        self, param: Array, grad: Array, slot: Array | None, lr: Array, count: Array, decays: bool
    ) -> tuple[Array, Array | None]:
        if decays and self.weight_decay:
            grad = grad + self.weight_decay * param
        if slot is None:
            return param - lr * grad, None
        velocity = flush_subnormal(self.momentum * slot + grad)
        direction = grad + self.momentum * velocity if self.nesterov else velocity
        return param - lr * direction, velocity
