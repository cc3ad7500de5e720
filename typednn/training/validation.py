"""The scores of an epoch other than its loss."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from typednn.engines.protocol import Engine
from typednn.training.data import Batch, Data
from typednn.training.evaluate import (
    NO_WEIGHT,
    evaluate_parts,
    may_couple_rows,
    score_names,
    try_out,
)
from typednn.training.feeds import BATCH_FORMS, AtHand, Feed, Source
from typednn.training.metrics import Metric
from typednn.training.pieces import Pieces
from typednn.training.state import TrainState
from typednn.training.traces import Traces, warn

# Not the number asked for, or a resumed run might validate on another engine than an unbroken one.
_TYPICAL_EPOCHS = 300


class Scorer:
    def __init__(
        self,
        state: TrainState[Any],
        feed: Feed,
        validation: Any,
        metrics: Mapping[str, Metric],
        epochs: int,
        traces: Traces,
    ) -> None:
        self._metrics, self._feed, self._traces = metrics, feed, traces
        self._parts: Callable[[int, Traces], Iterable[Data]] = feed.parts
        self._is_at_hand, self._has_warned = isinstance(feed, AtHand), False
        self._shown = {name: name for name in metrics}
        self._sketch: Callable[[], int] | None = None  # of validation data at hand
        self._pieces: dict[Engine, Pieces] = {}
        if validation is not None:
            self._shown = {f"val_{name}": name for name in score_names(state.loss, metrics)}
            self._is_at_hand = isinstance(validation, tuple) or _lists_arrays(validation)
            self._parts = self._held_out(state, validation, epochs)
        self.names = ["loss", *self._shown]

    def _held_out(
        self, state: TrainState[Any], validation: Any, epochs: int
    ) -> Callable[[int, Traces], Iterable[Data]]:
        model, loss, reader = state.model, state.loss, self._feed.reader
        if not self._is_at_hand:
            is_settled = isinstance(self._feed, AtHand)  # its names must not become the model's
            own = reader.copy() if is_settled else reader
            return Source(validation, own, passes=epochs).parts
        if not 2 <= len(validation) <= 4:
            raise ValueError(f"validation must be {BATCH_FORMS}, or a source of such batches")

        def read() -> Data:
            try:
                return Data(Batch(*validation), reader.copy())
            except (ValueError, TypeError) as error:
                raise type(error)(f"in the validation data, {error}") from None

        data, names = read(), dict(reader.columns)
        self._sketch = data.sketch
        try_out(model, loss, data, (may_couple_rows(loss) and self._feed.batch_size) or 2)

        def parts(epoch: int, traces: Traces) -> Iterable[Data]:
            nonlocal data, names
            if names != reader.columns:  # a source has named its columns since
                data, names = read(), dict(reader.columns)
            return [data]

        return parts

    def sketch(self, name: str) -> int | None:
        """Of the data that this score is on, unless that is a source."""
        if name.startswith("val_"):
            return self._sketch() if self._sketch else None
        return self._feed.sketch() if isinstance(self._feed, AtHand) else None

    def __call__(self, state: Callable[[], TrainState[Any]], engine: Engine) -> dict[str, float]:
        """It asks for the state only if there is something to score."""
        if not self._shown:
            return {}
        now, size = state(), self._feed.batch_size if self._is_at_hand else None
        if engine not in self._pieces:
            repeats = _TYPICAL_EPOCHS if self._is_at_hand else 1
            chosen = None if engine == "native" else engine
            self._pieces[engine] = Pieces(chosen, self._traces, repeats, size)
        parts = self._parts(int(now.epoch) - 1, self._traces)
        size = size if may_couple_rows(now.loss) else None
        scores = evaluate_parts(
            now.model, now.loss, parts, self._metrics, self._pieces[engine], size
        )
        if self._metrics:
            self._traces.forget()
        if scores is None and not self._has_warned:
            self._has_warned = True
            warn(f"{', '.join(self._shown)} will be NaN: in the validation data, {NO_WEIGHT}")
        return {shown: scores[name] if scores else math.nan for shown, name in self._shown.items()}


def _lists_arrays(validation: object) -> bool:
    """`[x, y]`, as against a list of batches."""
    if hasattr(validation, "shape") or isinstance(validation, int | float):
        raise ValueError(f"validation must be {BATCH_FORMS}, or a source of such batches")
    return isinstance(validation, list) and not all(
        isinstance(item, tuple) or (isinstance(item, list) and item and hasattr(item[0], "shape"))
        for item in validation
    )
