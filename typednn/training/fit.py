"""Many epochs, with a record of how they went."""

import math
import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypeAlias

import numpy as np

from typednn.core.settings import require_count
from typednn.engines.protocol import Engine
from typednn.training.checkpoint import FilePath, require_savable, save
from typednn.training.data import Batch, Data
from typednn.training.epoch import Run
from typednn.training.errors import DivergedError, History, Interrupted
from typednn.training.evaluate import engine_for, evaluate_parts, score_names, try_out
from typednn.training.feeds import BATCH_FORMS, FROM_SOURCE, Feed, Source, feed_for
from typednn.training.metrics import Metric, Metrics, by_name
from typednn.training.progress import Bar, is_watched
from typednn.training.runner import StepFunction, is_lead_process
from typednn.training.state import Model, TrainState
from typednn.training.stopping import EarlyStopping, Mode

Callback: TypeAlias = Callable[[TrainState[Model], dict[str, float]], object]

# Not the number asked for, or a resumed run might validate on another engine than an unbroken one.
_TYPICAL_EPOCHS = 300
_WHERE_THE_STATE_IS = (
    "The state after the last finished epoch is this exception's .state "
    "(at a prompt, sys.last_value.state)."
)


def fit(
    state: TrainState[Model],
    x: object,
    y: object = FROM_SOURCE,
    *,
    epochs: int = 1,
    batch_size: int = 32,
    shuffle: bool = True,
    validation: object = None,
    mask: object = None,
    sample_weight: object = None,
    metrics: Metrics | None = None,
    patience: int | None = None,
    monitor: str | None = None,
    mode: Mode | None = None,
    min_delta: float = 0.0,
    checkpoint: FilePath | None = None,
    checkpoint_every: int = 1,
    callback: Callback[Model] | None = None,
    progress: bool | None = None,
    step: StepFunction[Model] | None = None,
    engine: Engine = "native",
) -> tuple[TrainState[Model], History]:
    """Train for `epochs` further epochs. Returns the state, and each epoch's scores by name.

    Without `y`, `x` is a source of `(x, y)` batches: an iterable, or a function that returns one.
    `validation` is `(x, y)`, perhaps followed by a mask and sample weights, or such a source.
    `metrics` are functions of `(outputs, targets)`, given all of the validation data at once, or
    else of the training data.

    With `patience` or `monitor`, the state that comes back is the one with the best score, and
    training stops after `patience` epochs in a row that do not improve on it by `min_delta`.
    `checkpoint` is a file for the latest state. `callback(state, scores)` runs after each epoch;
    it may return True to stop, or a state to go on from.

    Raises `DivergedError` if a loss or parameter stops being finite, and `Interrupted` on Ctrl-C.
    Both have the last good `.state`.
    """
    require_count("epochs", epochs, minimum=0)
    require_count("checkpoint_every", checkpoint_every)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of (state, scores), not {callback!r}")
    named = by_name(metrics)
    passes = epochs * (2 if named and validation is None else 1)
    feed = feed_for(
        state, Batch(x, y, mask, sample_weight), batch_size, shuffle, engine, passes=passes
    )
    scorer = _Scorer(state, feed, validation, named, epochs)
    fitting = _Fitting(state, lambda start: Run(start, feed, step, engine), scorer, callback)
    if patience is not None or monitor is not None:
        fitting.stopping = EarlyStopping(scorer.names, monitor, mode, patience, min_delta)
    if is_lead_process(engine):
        if checkpoint is not None:
            fitting.saver = _Saver(checkpoint, checkpoint_every, state)
        if progress or (progress is None and is_watched()):
            fitting.bar = Bar(int(state.epoch), epochs, at_once=bool(progress))
    return fitting.train(epochs)


class _Scorer:
    """The scores of an epoch other than its loss."""

    def __init__(
        self,
        state: TrainState[Any],
        feed: Feed,
        validation: Any,
        metrics: Mapping[str, Metric],
        epochs: int,
    ) -> None:
        self._metrics = metrics
        self._parts: Callable[[int], Iterable[Data]] = feed.parts
        self._native: Engine | None = None  # what to evaluate on, if training is on "native"
        self._shown = {name: name for name in metrics}
        if validation is not None:
            self._shown = {f"val_{name}": name for name in score_names(state.loss, metrics)}
            self._parts = self._held_out(state, feed, validation, epochs)
        self.names = ["loss", *self._shown]

    def _held_out(
        self, state: TrainState[Any], feed: Feed, validation: Any, epochs: int
    ) -> Callable[[int], Iterable[Data]]:
        if not isinstance(validation, tuple) and not _lists_arrays(validation):
            return Source(validation, state.model, state.loss, passes=epochs).parts
        if not 2 <= len(validation) <= 4:
            raise ValueError(f"validation must be {BATCH_FORMS}, or a source of such batches")
        try:
            data = Data(Batch(*validation), state.model, state.loss)
        except (ValueError, TypeError) as error:
            raise type(error)(f"in the validation data, {error}") from None
        for path, wanted in getattr(feed, "columns", {}).items():
            found = data.columns.get(path, wanted)
            if found != wanted and set(found) == set(wanted):
                raise ValueError(
                    f"in the validation data, {path} has its columns in the order {found}, "
                    f"but in the training data they are {wanted}"
                )
        try_out(state.model, state.loss, data)
        self._native = engine_for(state.model, data, _TYPICAL_EPOCHS)
        return lambda _: [data]

    def __call__(self, run: Run[Any]) -> dict[str, float]:
        if not self._shown:
            return {}
        state, engine = run.state(), run.runner.engine
        parts = self._parts(int(state.epoch) - 1)
        chosen = self._native if engine == "native" else engine
        scores = evaluate_parts(state.model, state.loss, parts, self._metrics, chosen)
        return {shown: scores[name] for shown, name in self._shown.items()}


def _lists_arrays(validation: object) -> bool:
    """`[x, y]`, as against a list of batches."""
    if hasattr(validation, "shape") or isinstance(validation, int | float):
        raise ValueError(f"validation must be {BATCH_FORMS}, or a source of such batches")
    return isinstance(validation, list) and not all(
        isinstance(item, tuple) or (isinstance(item, list) and item and hasattr(item[0], "shape"))
        for item in validation
    )


class _Saver:
    """Writes each state once, to a path in which "{epoch}" stands for its epoch count."""

    def __init__(self, path: FilePath, every: int, state: TrainState[Any]) -> None:
        self._path, self.every = os.fspath(path), every
        self._saved = weakref.ref(state)
        require_savable(self._path_for(state), state)

    def save(self, state: TrainState[Any]) -> None:
        if state is not self._saved():
            save(self._path_for(state), state)
            self._saved = weakref.ref(state)

    def _path_for(self, state: TrainState[Any]) -> str:
        return self._path.replace("{epoch}", str(state.epoch))


class _Fitting(Generic[Model]):
    """One call of `fit`. Each of its helpers asks for the state only when it needs it."""

    stopping: EarlyStopping[Model] | None = None
    saver: _Saver | None = None
    bar: Bar | None = None

    def __init__(
        self,
        state: TrainState[Model],
        start: Callable[[TrainState[Model]], Run[Model]],
        scorer: _Scorer,
        callback: Callback[Model] | None,
    ) -> None:
        self._start, self._scorer, self._callback = start, scorer, callback
        self._run = start(state)
        self._epochs_before = int(state.epoch)
        self._rows: list[dict[str, float]] = []

    def train(self, epochs: int) -> tuple[TrainState[Model], History]:
        try:
            for _ in range(epochs):
                if not self._epoch():
                    break
            state = self._saved(self._run.state())
        except DivergedError as error:
            self._complete(error)
            raise
        except KeyboardInterrupt as cause:
            raise self._interrupted().with_traceback(cause.__traceback__) from None
        except Exception as error:
            if self._rows:  # such as a full disk, or a bad batch from a source
                vars(error).setdefault("state", self._run.recover())
                error.add_note(_WHERE_THE_STATE_IS)
            raise
        finally:
            if self.bar:
                self.bar.close()
        return (self.stopping and self.stopping.best) or state, self._history(self._rows)

    def _epoch(self) -> bool:
        """Whether to go on."""
        run, stopping = self._run, self.stopping
        scores = {"loss": run.epoch(self.bar.after_piece if self.bar else None)}
        self._rows.append(scores)
        # Saved first, so that a fault in a metric or a callback loses no training.
        is_due = self.saver and run.runner.epoch % self.saver.every == 0
        if is_due:
            self._saved(run.state())
        scores |= self._scorer(run)
        if self.bar:
            self.bar.after_epoch(scores)
        if stopping and stopping.is_best(scores):
            stopping.best = run.state()
        answer = self._callback and self._callback(run.state(), dict(scores))
        if isinstance(answer, TrainState):
            if answer is not run.state():
                self._run = self._start(answer)
                if is_due:
                    self._saved(answer)
        elif isinstance(answer, bool | np.bool_) and answer:
            return False
        return not (stopping and stopping.has_run_out)

    def _saved(self, state: TrainState[Model]) -> TrainState[Model]:
        if self.saver:
            self.saver.save(state)
        return state

    def _interrupted(self) -> Interrupted:
        error = Interrupted(_WHERE_THE_STATE_IS)
        error.state = self._run.recover()
        self._complete(error)
        try:
            self._saved(error.state)
        except OSError as failure:
            error.add_note(f"It could not be saved: {failure}")
        return error

    def _complete(self, error: DivergedError | Interrupted) -> None:
        error.history = self._history(self._rows[: int(error.state.epoch) - self._epochs_before])
        error.best = self.stopping.best if self.stopping else None

    def _history(self, rows: list[dict[str, float]]) -> History:
        return {name: [row.get(name, math.nan) for row in rows] for name in self._scorer.names}
