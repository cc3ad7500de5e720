"""Passes over the data, and the last state that is known to be good."""

import math
import time
from collections.abc import Callable
from typing import Generic

import numpy as np

from typednn.core.annotations import Array
from typednn.engines.protocol import Engine, this_process
from typednn.training.data import Batch
from typednn.training.divergence import Divergence, broken_array, counted
from typednn.training.errors import DivergedError
from typednn.training.feeds import FROM_SOURCE, AtHand, Feed, Piece, feed_for
from typednn.training.runner import Runner, StepFunction
from typednn.training.state import Model, TrainState

_REPLAY_SECONDS = 1.0


def train_epoch(
    state: TrainState[Model],
    x: object,
    y: object = FROM_SOURCE,
    *,
    batch_size: int = 32,
    shuffle: bool = True,
    mask: object = None,
    sample_weight: object = None,
    step: StepFunction[Model] | None = None,
    engine: Engine = "native",
) -> tuple[TrainState[Model], float]:
    """Train on every row once. Returns the new state, and the mean loss over all rows.

    The order depends only on the state's key and epoch count. Without `y`, `x` is a source of
    batches, as for `fit`.
    """
    feed = feed_for(state, Batch(x, y, mask, sample_weight), batch_size, shuffle, engine, passes=1)
    run = Run(state, feed, step, engine)
    loss = run.epoch()
    return run.state(), loss


class Run(Generic[Model]):
    """The state stays in the engine, and is copied out only when asked for or once a second.

    Epochs can be repeated bit for bit, so the few since that copy are worked out again if a
    divergence or Ctrl-C calls for them.
    """

    def __init__(
        self, state: TrainState[Model], feed: Feed, step: StepFunction[Model] | None, engine: Engine
    ) -> None:
        self.runner = Runner(state, step, engine)
        self._feed, self._step = feed, step
        self._started = self._finished = 0  # epochs
        self._kept = 0, state  # after this many of them; one value, so Ctrl-C cannot split it
        self._kept_at = time.monotonic()
        self._steps = 0  # since then
        # Processes that share a run must repeat the same steps, which a clock would not ensure.
        self._can_repeat = isinstance(feed, AtHand) and this_process(engine).total == 1

    def epoch(self, report: Callable[[float, int, float], None] | None = None) -> float:
        """The mean loss. After each piece, `report` gets the share done, its steps and the mean."""
        runner = self.runner
        self._started += 1
        total_loss = total_weight = 0.0
        for piece in self._feed.pieces(runner.key, runner.epoch):
            losses, weights = runner.run(piece.data, piece.arrays)
            loss, weight = _totals(losses, weights)
            if not math.isfinite(loss):
                raise self._diverged(piece, int(np.isfinite(counted(losses, weights)).argmin()))
            self._steps += len(losses)
            total_loss += loss
            total_weight += weight
            if report:
                report(piece.done, len(losses), total_loss / (total_weight or 1))
        runner.finish_epoch()
        self._finished += 1
        can_repeat = self._can_repeat and runner.engine != "numpy"
        if not can_repeat or time.monotonic() - self._kept_at > _REPLAY_SECONDS:
            self.state()
        return total_loss / (total_weight or 1)

    def state(self) -> TrainState[Model]:
        """Between epochs, the present state."""
        count, kept = self._kept
        if count == self._finished:
            return kept
        state = self.runner.state()
        if broken_array(state.model, kept.model):
            raise self._diverged(None, 0)
        self._kept = self._finished, state
        self._kept_at, self._steps = time.monotonic(), 0
        return state

    def recover(self) -> TrainState[Model]:
        """The state after the last finished epoch, wherever the run was interrupted."""
        if self._started == self._finished:
            return self.state()
        count, kept = self._kept
        again = Run(kept, self._feed, self._step, self.runner.engine)
        try:
            for _ in range(self._finished - count):
                again.epoch()
            return again.state()
        except (KeyboardInterrupt, DivergedError):
            return kept

    def _diverged(self, piece: Piece | None, index: int) -> DivergedError:
        divergence = Divergence(self._kept[1], self._step, self.runner.engine)
        suspect = piece and piece.steps(slice(index, index + 1))
        steps = self._steps + index + (piece is not None)
        return divergence.explain(self._feed, steps, suspect, self.runner.state())


def _totals(losses: Array, weights: Array) -> tuple[float, float]:
    """The sums of weight * loss and of weight, in float64."""
    if len(losses) > 64:
        return float(counted(losses, weights).sum()), float(weights.sum(dtype=np.float64))
    total = total_weight = 0.0  # for a few steps Python is the quicker
    for loss, weight in zip(losses.tolist(), weights.tolist()):
        if weight:
            total += loss * weight
            total_weight += weight
    return total, total_weight
