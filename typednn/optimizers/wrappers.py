"""Optimizers that prepare the gradients for another."""

import functools
from typing import Any, Generic, TypeVar

import numpy as np

from typednn.core.annotations import Array, Float, Int
from typednn.core.dispatch import Symbolic
from typednn.core.freeze import frozen_zeros
from typednn.core.record import record
from typednn.core.settings import require_count, require_positive
from typednn.core.tree import map_leaves
from typednn.optimizers.arraywise import Number, hold_as_arrays
from typednn.optimizers.protocol import Optimizer, Parameters, Step

Inner = TypeVar("Inner", bound=Optimizer, covariant=True)


@record
class ClipByGlobalNorm(Generic[Inner]):
    """Scales all the gradients by one factor, so that their joint norm is at most `max_norm`."""

    optimizer: Inner
    max_norm: Number

    def __post_init__(self) -> None:
        _require_optimizer(self.optimizer)
        hold_as_arrays(self, "max_norm")
        if not isinstance(self.max_norm, Symbolic):
            require_positive("max_norm", float(self.max_norm))

    def init(self, params: Parameters) -> object:
        return self.optimizer.init(params)

    def update(
        self, params: Parameters, grads: Parameters, state: object, step: Step
    ) -> tuple[Parameters, object]:
        return self.optimizer.update(params, self._clipped(grads) if grads else grads, state, step)

    def _clipped(self, grads: Parameters) -> Parameters:
        # In float64, no float32 gradient's square overflows; an infinite one counts as the largest.
        wide = {path: _finite(grad).astype(np.float64) for path, grad in grads.items()}
        norm = np.sqrt(functools.reduce(np.add, [(g * g).sum() for g in wide.values()]))
        scale = self.max_norm / np.maximum(norm, self.max_norm)
        return {path: (g * scale).astype(grads[path].dtype) for path, g in wide.items()}


@record
class Accumulated:
    totals: dict[str, Array]  # the gradients since the last update, each times its batch's weight
    weight: Float[Array, ""]
    batches: Int[Array, ""]
    inner: object


@record
class Accumulate(Generic[Inner]):
    """Updates once in `steps` batches, as if they were one: their gradients count by weight.

    The inner optimizer and its schedule see only the steps that update.
    """

    optimizer: Inner
    steps: int

    def __post_init__(self) -> None:
        _require_optimizer(self.optimizer)
        require_count("steps", self.steps)

    def init(self, params: Parameters) -> Accumulated:
        totals = {path: frozen_zeros(param) for path, param in params.items()}
        return Accumulated(totals, np.zeros(()), np.zeros((), int), self.optimizer.init(params))

    def update(
        self, params: Parameters, grads: Parameters, state: Accumulated, step: Step
    ) -> tuple[Parameters, Accumulated]:
        weight = np.ones(()) * (1 if step.weight is None else step.weight)
        total_weight = state.weight + weight
        totals = {p: state.totals[p] + weight.astype(g.dtype) * g for p, g in grads.items()}
        divisor = total_weight + (total_weight == 0)
        means = {path: total / divisor.astype(total.dtype) for path, total in totals.items()}
        inner_step = Step(step.index // self.steps, total_weight, step.decayed)
        updated = self.optimizer.update(params, means, state.inner, inner_step)

        # Compiled code cannot branch on a value, so every step works out the update.
        batches = (state.batches + 1) % self.steps
        is_due = batches == 0
        new_params, inner = map_leaves(
            lambda new, old: np.where(is_due, new, old), updated, (params, state.inner)
        )
        pending: Any = map_leaves(lambda total: np.where(is_due, 0, total), (totals, total_weight))
        return new_params, Accumulated(pending[0], pending[1], batches, inner)


def _finite(x: Array) -> Array:
    largest = min(float(np.finfo(x.dtype).max), 1e150)
    clipped: Array = np.clip(x, -largest, largest)
    return clipped


def _require_optimizer(optimizer: object) -> None:
    if isinstance(optimizer, type) or not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be one such as tn.Adam(1e-3), not {optimizer!r}")
