"""The part shared by optimizers that treat each array by itself."""

from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from typednn.core.annotations import Array, Float, Int
from typednn.core.calls import is_observed, method_of
from typednn.core.dispatch import Symbolic
from typednn.core.record import record
from typednn.core.settings import require_range
from typednn.optimizers.protocol import Parameters, Step

Slot = TypeVar("Slot")

# From the number of earlier steps to the rate.
Schedule: TypeAlias = Callable[[Int[Array, ""]], Float[Array, ""]]
Number: TypeAlias = float | Float[Array, ""]
Rate: TypeAlias = Number | Schedule


def hold_as_arrays(owner: object, *names: str) -> None:
    """Turn a new record's numbers, none negative, into 0-d arrays.

    Those are inputs of compiled code, so another value never recompiles.
    """
    for name in names:
        value = getattr(owner, name)
        if not isinstance(value, Symbolic):
            require_range(name, value)
            object.__setattr__(owner, name, np.asarray(value, np.float64))


def hold_rate(owner: Any) -> None:
    if not callable(owner.lr):
        hold_as_arrays(owner, "lr")


def hold_betas(owner: Any) -> None:
    if np.shape(owner.betas) != (2,):
        raise ValueError(f"betas must be two numbers, not {owner.betas!r}")
    for beta in owner.betas:
        require_range("betas", beta, 0, 1)
    object.__setattr__(owner, "betas", tuple(map(float, owner.betas)))


def shrunk(param: Array, lr: Array, weight_decay: Number, decays: bool) -> Array:
    """Weight decay that bypasses the gradient and its running means."""
    return param * (1 - lr * weight_decay).astype(param.dtype) if decays else param


def flush_subnormal(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Zero for numbers too small to be normal, on which many CPUs are a hundred times slower."""
    flushed: Array = x * (np.abs(x) >= np.finfo(x.dtype).tiny)
    return flushed


@record
class Arraywise(Generic[Slot]):
    """Subclasses say how to update one array, and what slot of state to keep for it."""

    lr: Rate

    def __post_init__(self) -> None:
        hold_rate(self)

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
        update_array = method_of(self, "update_array") if is_observed() else self.update_array
        for path, param in params.items():
            if lr.dtype != param.dtype:
                lr = lr.astype(param.dtype)
            slot: Any = state.get(path)
            new_params[path], slot = update_array(
                param, grads[path], slot, lr, count, path in step.decayed
            )
            if slot is not None:
                new_state[path] = slot
        return new_params, new_state
