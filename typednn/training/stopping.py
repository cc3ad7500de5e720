"""Keeping the best state, and stopping once it has stood for long enough."""

import math
from collections.abc import Collection, Mapping
from typing import Generic, Literal, TypeAlias

from typednn.core.settings import require_count, require_range
from typednn.training.state import Model, TrainState
from typednn.training.traces import warn

Mode: TypeAlias = Literal["min", "max"]

_MODES: dict[str, Mode] = {"loss": "min", "accuracy": "max"}


class EarlyStopping(Generic[Model]):
    """Watches one of the scores in `names`."""

    def __init__(
        self,
        names: Collection[str],
        monitor: str | None,
        mode: Mode | None,
        patience: int | None,
        min_delta: float,
    ) -> None:
        self.name = monitor or ("val_loss" if "val_loss" in names else "loss")
        if self.name not in names:
            advice = ", as no validation= was given" * ("val_loss" not in names)
            raise ValueError(f"monitor must be one of {list(names)}{advice}, not {monitor!r}")
        mode = mode or _MODES.get(self.name.removeprefix("val_"))
        if mode not in ("min", "max"):
            raise ValueError(f"say which way {self.name!r} improves: mode='min' or mode='max'")
        if patience is not None:
            require_count("patience", patience)
        require_range("min_delta", min_delta)
        self._sign = 1 if mode == "min" else -1
        self._patience, self._min_delta = patience or math.inf, min_delta
        self._lowest = self._to_beat = math.inf
        self._waited = 0
        self.mode = mode
        self.best: TrainState[Model] | None = None

    def is_best(self, scores: Mapping[str, float]) -> bool:
        """Take note of an epoch. The caller sets `best`, which spares the others a copy."""
        cost = self._sign * scores[self.name]
        self._waited += 1
        if cost < self._to_beat:
            self._to_beat, self._waited = cost - self._min_delta, 0
        is_best = cost < self._lowest
        if is_best:
            self._lowest = cost
        return is_best

    def warn_if_blind(self) -> None:
        if self._waited and self.best is None:
            warn(
                f"{self.name} was NaN or infinite in every epoch, so none could be judged the "
                "best: the last state comes back"
            )

    @property
    def has_run_out(self) -> bool:
        return self._waited >= self._patience
