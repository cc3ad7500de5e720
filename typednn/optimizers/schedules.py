"""Learning rates that change. Each is called with the number of steps taken so far."""

import numpy as np

from typednn.core.annotations import Array, Float, Int, Real
from typednn.core.dispatch import Symbolic
from typednn.core.record import field, record
from typednn.core.settings import require_count, require_positive, require_range
from typednn.optimizers.arraywise import Number, Rate, hold_as_arrays, hold_rate

Count = int | Int[Array, ""]
Steps = float | Real[Array, "..."]  # many at once, as for a plot


@record
class StepDecay:
    """`lr`, multiplied by `gamma` after every `step_size` steps."""

    lr: Number
    step_size: Count
    gamma: Number = 0.1

    def __post_init__(self) -> None:
        hold_as_arrays(self, "lr", "gamma")
        _hold_count(self, "step_size")

    def __call__(self, step: Steps) -> Float[Array, "..."]:
        rate: Array = self.lr * np.power(self.gamma, step // self.step_size)
        return rate


@record
class ExponentialDecay:
    """`lr`, multiplied by `gamma` after every step."""

    lr: Number
    gamma: Number

    def __post_init__(self) -> None:
        hold_as_arrays(self, "lr", "gamma")

    def __call__(self, step: Steps) -> Float[Array, "..."]:
        rate: Array = self.lr * np.power(self.gamma, step)
        return rate


@record
class CosineDecay:
    """From `lr` down to `eta_min` in `steps` steps, along half a cosine. Then it stays there."""

    lr: Number
    steps: Count
    eta_min: Number = field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        hold_as_arrays(self, "lr", "eta_min")
        _hold_count(self, "steps")

    def __call__(self, step: Steps) -> Float[Array, "..."]:
        return _along_cosine(self.lr, self.eta_min, step / self.steps)


@record
class Warmup:
    """Rises in `steps` equal parts to `lr`, a number or a schedule that starts from there."""

    lr: Rate
    steps: Count

    def __post_init__(self) -> None:
        hold_rate(self)
        _hold_count(self, "steps")

    def __call__(self, step: Steps) -> Float[Array, "..."]:
        full = self.lr(np.maximum(step - self.steps, 0)) if callable(self.lr) else self.lr
        rate: Array = full * np.minimum((step + 1) / self.steps, 1)
        return rate


@record
class OneCycle:
    """Up from `max_lr / div_factor` to `max_lr`, then far down, both along cosines (Smith, 2018).

    It rises for the share `pct_start` of `total_steps`, and ends `final_div_factor` times below
    its start.
    """

    max_lr: Number
    total_steps: Count
    pct_start: float = field(default=0.3, kw_only=True)
    div_factor: float = field(default=25.0, kw_only=True)
    final_div_factor: float = field(default=1e4, kw_only=True)

    def __post_init__(self) -> None:
        hold_as_arrays(self, "max_lr")
        _hold_count(self, "total_steps")
        require_range("pct_start", self.pct_start, 0, 1)
        require_positive("div_factor", self.div_factor)
        require_positive("final_div_factor", self.final_div_factor)

    def __call__(self, step: Steps) -> Float[Array, "..."]:
        first, peak = self.max_lr / self.div_factor, self.pct_start * self.total_steps - 1
        rising = _along_cosine(first, self.max_lr, step / np.maximum(peak, 1e-9))
        progress = (step - peak) / (self.total_steps - 1 - peak)
        falling = _along_cosine(self.max_lr, first / self.final_div_factor, progress)
        return np.where(step < peak, rising, falling)


def _along_cosine(start: Number, end: Number, progress: Number) -> Array:
    rate: Array = end + (start - end) * (1 + np.cos(np.pi * np.minimum(progress, 1))) / 2
    return rate


def _hold_count(owner: object, name: str) -> None:
    """Like `hold_as_arrays`, so that a longer run does not recompile either."""
    value = getattr(owner, name)
    if not isinstance(value, Symbolic):
        require_count(name, np.asarray(value).tolist())
        object.__setattr__(owner, name, np.asarray(value, np.int64))
