"""The course of one call of `fit`, which may be broken off anywhere and taken up again."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Generic, TypeAlias

import numpy as np

from typednn.engines.protocol import Engine
from typednn.training.checkpoint import checksum_of
from typednn.training.epoch import Run
from typednn.training.errors import DivergedError, History, Interrupted
from typednn.training.feeds import Feed
from typednn.training.progress import Bar
from typednn.training.runner import StepFunction
from typednn.training.saver import Pending, Saver, Standing
from typednn.training.signals import Signals
from typednn.training.state import Model, TrainState
from typednn.training.stopping import EarlyStopping
from typednn.training.traces import Traces
from typednn.training.validation import Scorer

Callback: TypeAlias = Callable[[TrainState[Model], dict[str, float]], object]

_WHERE_THE_STATE_IS = (
    "The state after the last finished epoch is this exception's .state "
    "(at a prompt, sys.last_value.state)."
)


class Fitting(Generic[Model]):
    """Each of its helpers asks for the state only when it needs it."""

    stopping: EarlyStopping[Model] | None = None
    saver: Saver | None = None
    bar: Bar | None = None

    def __init__(
        self,
        state: TrainState[Model],
        feed: Feed,
        step: StepFunction[Model] | None,
        engine: Engine,
        traces: Traces,
        scorer: Scorer,
        callback: Callback[Model] | None,
    ) -> None:
        self._first, self._feed, self._traces = state, feed, traces
        self._scorer, self._callback, self._signals = scorer, callback, Signals()
        self._run = Run(state, feed, step, engine, traces, self._signals)
        self._rows: list[dict[str, float]] = []
        self._pending: Pending = None
        self._watched_from = 0  # the first row that early stopping has seen
        self._saved = self._place  # that the file is known to be at
        self._saved_step = int(state.step)

    @property
    def _place(self) -> object:
        return self._run, self._run.runner.epoch, self._run.runner.position[1:4], self._pending

    @functools.cached_property
    def _watched(self) -> object:
        """A best score says nothing about other data."""
        stopping = self.stopping
        return stopping and (stopping.name, stopping.mode, self._scorer.sketch(stopping.name))

    def resume(self, standing: Standing) -> None:
        rows, self._pending, watched, best, _ = standing
        self._rows, self._watched_from = rows, len(rows) - (self._pending == "scores")
        if self.stopping and watched and watched[0] == self._watched:
            for row in rows[watched[1] : self._watched_from]:
                self.stopping.is_best(row)
            self.stopping.best, self._watched_from = best, watched[1]
        self._saved = self._place

    def train(self, epochs: int) -> tuple[TrainState[Model], History]:
        try:
            with self._signals.caught(self._save if self.saver else None):
                goes_on = self._after_epoch()
                for _ in range(epochs):
                    if not (goes_on := goes_on and self._epoch()):
                        break
                state = self._run.state()
                self._save()
        except DivergedError as error:
            self._complete(error, error.state)
            raise
        except KeyboardInterrupt as cause:
            interrupted = Interrupted(_WHERE_THE_STATE_IS)
            self._rescue(interrupted)
            raise interrupted.with_traceback(cause.__traceback__) from None
        except (Exception, SystemExit) as error:
            if self._rows or self._run.runner.position.steps:  # such as a full disk, or a bad batch
                self._rescue(error)
                error.add_note(_WHERE_THE_STATE_IS)
            raise
        finally:
            if self.bar:
                self.bar.close()
        if self.stopping:
            self.stopping.warn_if_blind()
        self._run.warn_if_idle(self._first)
        return (self.stopping and self.stopping.best) or state, self._history(self._rows)

    def _epoch(self) -> bool:
        """Whether to go on."""
        if self.saver:
            self.saver.restart_clock()
        self._run.take_steps(self._after_steps if self.bar or self.saver else None)
        with self._signals:
            self._rows.append({"loss": self._run.finish_epoch()})
            self._pending = "scores"
        self._run.review()
        return self._after_epoch()

    def _after_steps(self, share: float, steps: int, loss: float) -> None:
        if self.bar:
            self.bar.after_piece(share, steps, loss)
        if self.saver and self.saver.is_overdue:
            self._save()

    def _after_epoch(self) -> bool:
        """Do what is pending. Returns whether to go on."""
        run, stopping, answer = self._run, self.stopping, None
        is_due = bool(self.saver and run.runner.epoch % self.saver.every == 0)
        if self._pending == "scores":
            scores = self._rows[-1] | self._scorer(run.state, run.runner.engine)
            with self._signals:
                self._rows[-1] = scores
                if stopping and stopping.is_best(scores):
                    stopping.best = run.state()
                self._pending = "callback" if self._callback else None
            if self.bar:
                self.bar.after_epoch(scores)
            if is_due:  # before the callback, which may want the file
                self._save()
        if self._pending == "callback" and self._callback:
            answer = self._callback(run.state(), dict(self._rows[-1]))
            self._traces.forget()
        if isinstance(answer, bool | np.bool_) and answer:
            return False  # still pending, so that a resumed run is told to stop too
        with self._signals:
            self._pending = None
            if isinstance(answer, TrainState) and answer is not run.state():
                self._run = run.from_state(answer)
                if is_due:
                    self._save()
        return not (stopping and stopping.has_run_out)

    def _save(self, began: TrainState[Model] | None = None) -> None:
        """Every step so far, if the file lacks any and they are sound."""
        if not self.saver or (self._saved == self._place and not began):
            return
        with self._signals:
            if state := self._run.latest():
                best = self.stopping.best if self.stopping else None
                watched = (self._watched, self._watched_from) if self.stopping else None
                checksum = checksum_of(began) if began else None
                self.saver.save(state, Standing(self._rows, self._pending, watched, best, checksum))
                self._saved, self._saved_step = self._place, int(state.step)

    def _rescue(self, error: BaseException) -> None:
        """Saved first, as finding the last finished epoch again may take a second."""
        try:
            self._save()
        except Exception as failure:
            error.add_note(f"It could not be saved: {failure}")
        state, latest = self._run.recover(), self._run.latest()
        vars(error).setdefault("latest", latest or state)
        self._complete(error, state)
        if latest is None and state.step > self._saved_step:
            self._run = self._run.from_state(state)
        is_ahead = latest and latest.step != state.step
        with contextlib.suppress(Exception):
            self._save(began=state if is_ahead and self._rows else None)

    def _complete(self, error: BaseException, state: TrainState[Model]) -> None:
        del self._rows[len(self._rows) - max(0, self._run.runner.epoch - int(state.epoch)) :]
        if vars(error).setdefault("state", state) is state:  # and not that of a fit in the callback
            best = self.stopping.best if self.stopping else None
            vars(error).update(history=self._history(self._rows), best=best)

    def _history(self, rows: list[dict[str, float]]) -> History:
        return {name: [row.get(name, math.nan) for row in rows] for name in self._scorer.names}
