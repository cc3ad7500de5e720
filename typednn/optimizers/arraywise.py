"""The part shared by optimizers that treat each array by itself."""

from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from typednn.core.annotations import Array, Float, Int
from typednn.core.dispatch import Symbolic
from typednn.core.record import record
from typednn.core.settings import require_range
from typednn.optimizers.protocol import Parameters, Step

Slot = TypeVar("Slot")

# From the number of earlier steps to the rate.
Schedule: TypeAlias = Callable[[Int[Array, ""]], Float[Array, ""]]
Rate: TypeAlias = float | Float[Array, ""] | Schedule


def as_rate(name: str, rate: Any) -> Any:
    """A number as a 0-d array: an input of compiled code, so a new value never recompiles."""
    if callable(rate) or isinstance(rate, Symbolic):
        return rate
    require_range(name, rate)
    return np.asarray(rate, np.float64)


def flush_subnormal(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Zero for numbers too small to be normal, on which many CPUs are a hundred times slower."""
    flushed: Array = x * (np.abs(x) >= np.finfo(x.dtype).tiny)
    return flushed


@record
class Arraywise(Generic[Slot]):
    """Subclasses say how to update one array, and what slot of state to keep for it."""

    lr: Rate

    def __post_init__(self) -> None:
        object.__setattr__(self, "lr", as_rate("lr", self.lr))

    def init_array(self, param: Array) -> Slot:
        raise NotImplementedError

    def update_array(
        self, param: Array, grad: Array, slot: Slot, lr: Array, count: Array, decays: bool
    ) -> tuple[Array, Slot]:
        """`count` includes this step; `decays` says whether weight decay applies to `param`."""
        raise NotImplementedError

    def init(self, params: Parameters) -> dict[str, Slot]:
        slots = {path: self.init_array(param) for path, param in params.items()}
        return {path: slot for path, slot in slots.items() if slot is not None}

    def update(
        self, params: Parameters, grads: Parameters, state: dict[str, Slot], step: Step
    ) -> tuple[Parameters, dict[str, Slot]]:
        rate: Any = self.lr(step.index) if callable(self.lr) else self.lr
        lr: Any = rate if hasattr(rate, "astype") else np.float64(rate)
        count, new_params, new_state = step.index + 1, {}, {}
        for path, param in params.items():
            if lr.dtype != param.dtype:
                lr = lr.astype(param.dtype)
            slot: Any = state.get(path)
            new_params[path], slot = self.update_array(
                param, grads[path], slot, lr, count, path in step.decayed
            )
            if slot is not None:
                new_state[path] = slot
        return new_params, new_state
