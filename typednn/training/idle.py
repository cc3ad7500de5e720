"""Saying so when a run cannot change its model."""

from typing import Any

import numpy as np

from typednn.core.nodes import walk
from typednn.core.structure import structure_of
from typednn.optimizers.wrappers import Accumulate
from typednn.training.state import TrainState, trainable
from typednn.training.traces import possible_effects, warn


class SpentSchedule:
    """Warns once, at the first epoch that runs at a rate of 0."""

    def __init__(self, state: TrainState[Any]) -> None:
        optimizer: Any = state.optimizer
        self._batches = 1  # for each step that the schedule counts
        while hasattr(optimizer, "optimizer"):
            self._batches *= optimizer.steps if isinstance(optimizer, Accumulate) else 1
            optimizer = optimizer.optimizer
        rate = getattr(optimizer, "lr", None)
        is_safe_to_call = callable(rate) and not possible_effects(_rate_at, rate)
        self._schedule: Any = rate if is_safe_to_call else None

    def check(self, first: int, steps: int) -> bool:
        """Whether it has warned of these steps."""
        schedule = self._schedule
        if schedule is None or any(
            np.any(_rate_at(schedule, step // self._batches) > 0)
            for step in (first + steps - 1, first, first + steps)
        ):
            return False
        self._schedule = None
        name = getattr(schedule, "__name__", type(schedule).__name__)
        warn(
            f"the model no longer learns: the schedule {name} gives a learning rate of 0 or less "
            f"at step {first} and through the epoch. Make it longer, or replace the lr."
        )
        return True


def _rate_at(schedule: Any, step: int) -> Any:
    return schedule(np.asarray(step, np.int64))


def warn_if_unchanged(before: TrainState[Any], after: TrainState[Any], weight: float) -> None:
    """`weight` is that of the last epoch."""
    if before.step == after.step or not is_unchanged(before.model, after.model):
        return
    pending = [x.steps for _, x in walk(after.optimizer) if isinstance(x, Accumulate)]
    if not trainable(after.model):
        cause = "it has nothing to train, as all of its arrays are frozen or state"
    elif not weight:
        cause = "no row has any weight: all are masked, ignored or weigh 0"
    elif any(path.endswith("lr") and not np.any(x) for path, x in walk(after.optimizer)):
        cause = "the learning rate is 0"
    elif pending and after.step - before.step < np.prod(pending):
        cause = f"Accumulate updates once in {np.prod(pending)} batches, and it has had fewer"
    else:
        cause = "every update was 0, or too small to change a parameter"
    warn(f"this run did not change the model: {cause}")


def is_unchanged(before: object, after: object) -> bool:
    """In what is trained. The last array is usually a short bias, which soon tells."""
    layout = structure_of(before)
    if layout.trained != structure_of(after).trained:
        return False
    pairs = [*zip(trainable(before).values(), trainable(after).values())][::-1]
    return all(a.tobytes() == b.tobytes() for a, b in pairs)
