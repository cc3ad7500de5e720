"""The progress bar."""

import sys
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Never

if TYPE_CHECKING:
    from tqdm import tqdm

_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.1
_FORMAT = "{desc} |{bar}| {remaining} left{postfix}"


def is_watched() -> bool:
    """Whether a person sees the standard error stream as it is written: a terminal or notebook."""
    is_notebook = type(sys.stderr).__module__.startswith(("ipykernel", "marimo"))
    return is_notebook or (sys.stderr is not None and sys.stderr.isatty())


class Bar:
    """Unless it is wanted `at_once`, it appears only when a run has lasted a second."""

    def __init__(self, epochs_before: int, epochs: int, *, at_once: bool) -> None:
        self._before, self._epochs = epochs_before, epochs
        self._finished = self._steps = 0
        self._share = 0.0  # of the epoch under way
        self._scores: dict[str, float] = {}
        self._start = time.monotonic()
        self._due = self._start + (0 if at_once else _QUIET_SECONDS)
        self._bar: "tqdm[Never] | None" = None

    def after_piece(self, share: float, steps: int, loss: float) -> None:
        self._share, self._scores["loss"] = share, loss
        self._steps += steps
        self._draw_if_due()

    def after_epoch(self, scores: Mapping[str, float]) -> None:
        self._finished, self._share = self._finished + 1, 0
        self._scores.update(scores)
        self._draw_if_due()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.bar_format = _FORMAT.replace("{remaining} left", "took {elapsed}")
            self._draw(self._bar)
            self._bar.close()

    def _draw_if_due(self) -> None:
        if (now := time.monotonic()) < self._due:
            return
        self._due = now + _REDRAW_SECONDS
        if self._bar is None:
            from tqdm import tqdm

            self._bar = tqdm(
                desc="epoch", total=self._epochs, bar_format=_FORMAT, dynamic_ncols=True
            )
            self._bar.start_t -= now - self._start
        self._draw(self._bar)

    def _draw(self, bar: "tqdm[Never]") -> None:
        bar.n = self._finished + self._share
        epoch = self._before + self._finished + (self._share > 0 or not self._finished)
        # The length of a source's first epoch may be unknown, and then only its steps move.
        steps = "" if bar.n else f", step {self._steps}"
        bar.set_description_str(f"epoch {epoch}/{self._before + self._epochs}{steps}", False)
        bar.set_postfix_str(" ".join(f"{k}={_short(v)}" for k, v in self._scores.items()))


def _short(value: float) -> str:
    """So that a loss and two validation scores fit in 80 columns."""
    return f"{value:.4f}" if 1e-3 <= abs(value) < 10 else f"{value:.{4 if abs(value) > 1 else 2}g}"
