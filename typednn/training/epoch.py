"""Passes over the data, and the last state that is known to be good."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from typing import Generic

import numpy as np

from typednn.core.record import same_value
from typednn.core.tree import leaves
from typednn.engines.protocol import Engine, placement
from typednn.training.data import Batch
from typednn.training.divergence import Divergence, broken_array
from typednn.training.errors import DivergedError
from typednn.training.feeds import FROM_SOURCE, AtHand, Feed, Piece, feed_for, skipping, watched
from typednn.training.idle import SpentSchedule, warn_if_unchanged
from typednn.training.runner import Position, Runner, StepFunction, counted
from typednn.training.signals import Signals
from typednn.training.soundness import declared_weight, require_trainable, untrained_loss
from typednn.training.state import Model, TrainState
from typednn.training.traces import Traces, warn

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
    run.warn_if_idle(state)
    return run.state(), loss


class Run(Generic[Model]):
    """The state stays in the engine, and is copied out only when asked for or once a second.

    Epochs can be repeated bit for bit, so the few since that copy are worked out again if a
    divergence or Ctrl-C calls for them.
    """

    def __init__(
        self,
        state: TrainState[Model],
        feed: Feed,
        step: StepFunction[Model] | None,
        engine: Engine,
        traces: Traces | None = None,
        signals: Signals | None = None,
    ) -> None:
        require_trainable(state.model, state.loss)
        self._loss_weight = declared_weight(state.loss)  # which a user's step may train
        self._traces, self._signals = traces or Traces(), signals
        self.runner = Runner(state, step, engine, self._traces, signals)
        self._feed, self._step, self._schedule = feed, step, SpentSchedule(state)
        self._finished = 0  # epochs
        # After this many of them; one value, so that Ctrl-C cannot split it.
        self._kept = 0, state, self.runner.position
        self._kept_at = time.monotonic()
        self._steps = 0  # since then
        self._first_step = int(state.step) - self.runner.position.steps  # of this epoch
        self._last_steps, self._last_weight, self.has_warned = 0, 0.0, False
        # Processes that share a run must repeat the same steps, which a clock would not ensure.
        self._can_repeat = isinstance(feed, AtHand) and placement(engine).processes == 1

    def from_state(self, state: TrainState[Model]) -> "Run[Model]":
        """The same run, from another state."""
        parts = self._feed, self._step, self.runner.engine, self._traces, self._signals
        run = Run(state, *parts)
        run.has_warned = self.has_warned
        return run

    def epoch(self) -> float:
        self.take_steps()
        loss = self.finish_epoch()
        self.review()
        return loss

    def take_steps(self, report: Callable[[float, int, float], None] | None = None) -> None:
        """What is left of the epoch. `report` gets the share done, new steps and the mean loss."""
        runner = self.runner
        for piece in watched(self._feed, self._pieces_left(), self._traces):
            while True:
                losses, weights = runner.run(piece)
                loss, weight = runner.position.loss, runner.position.weight
                if not math.isfinite(loss):
                    raise self._diverged(piece, int(np.isfinite(counted(losses, weights)).argmin()))
                self._steps += len(losses)
                if report:
                    report(piece.done, len(losses), loss / (weight or 1))
                if len(losses) == piece.length:
                    break
                piece = piece.steps(slice(len(losses), None))

    def _pieces_left(self) -> Iterator[Piece]:
        runner, position = self.runner, self.runner.position
        pieces = self._feed.pieces(position.key, runner.epoch)
        first = next(pieces)  # from which a source learns its plan
        if position.steps and position.plan != self._feed.plan:
            warn("the epoch that was under way starts again, as its batches are not the same")
            self._first_step, position = self._first_step + position.steps, Position(position.key)
        runner.position = position._replace(plan=self._feed.plan)
        yield from skipping(itertools.chain([first], pieces), position.steps)

    def finish_epoch(self) -> float:
        """The mean loss."""
        _, self._last_steps, loss, self._last_weight, _ = self.runner.position
        self.runner.finish_epoch()
        self._finished += 1
        return loss / (self._last_weight or 1)

    def review(self) -> None:
        """After each epoch: keep the state if it is time to, and say what is amiss."""
        before = self._kept[1]
        can_repeat = self._can_repeat and not self.runner.has_run_python
        if not can_repeat or time.monotonic() - self._kept_at > _REPLAY_SECONDS:
            self.state()
        if self._loss_weight and same_value(leaves(before.loss), leaves(self.state().loss)):
            raise untrained_loss(self._loss_weight)
        self._loss_weight = None
        self.has_warned = self.has_warned or self._schedule.check(
            self._first_step, self._last_steps
        )
        self._first_step += self._last_steps

    def warn_if_idle(self, first: TrainState[Model]) -> None:
        if self._finished and not self.has_warned:
            warn_if_unchanged(first, self.state(), self._last_weight)

    def state(self) -> TrainState[Model]:
        """Between epochs, the present state."""
        count, kept, _ = self._kept
        if count == self._finished:
            return kept
        state = self.runner.state()
        if broken_array(state.model, kept.model):
            raise self._diverged(None, 0)
        self._kept = self._finished, state, self.runner.position
        self._kept_at, self._steps = time.monotonic(), 0
        return state

    def latest(self) -> TrainState[Model] | None:
        """With every step so far, unless one has gone wrong or was broken off."""
        runner, (count, kept, position) = self.runner, self._kept
        if not (runner.is_sound and math.isfinite(runner.position.loss)):
            return None
        if count == self._finished and position[1:4] == runner.position[1:4]:
            return kept
        state = runner.state()
        return None if broken_array(state.model, kept.model) else runner.position.noted_in(state)

    def recover(self) -> TrainState[Model]:
        """The state after the last finished epoch, wherever the run was interrupted."""
        count, kept, _ = self._kept
        try:
            if count == self._finished or (self.runner.is_sound and not self.runner.position.steps):
                return self.state()
            again = self.from_state(kept)
            for _ in range(self._finished - count):
                again.take_steps()
                again.finish_epoch()
            return again.state()
        except (KeyboardInterrupt, DivergedError):
            return kept

    def _diverged(self, piece: Piece | None, index: int) -> DivergedError:
        _, good, position = self._kept
        divergence = Divergence(good, position, self._step, self.runner.engine)
        suspect = None if piece is None else piece.steps(slice(index, index + 1))
        steps = self._steps + index + (piece is not None)
        return divergence.explain(self._feed, steps, suspect, self.runner.state())
