"""Letting a heavy row count as that row repeated, although each batch's loss is a weighted mean.

A batch's gradient is scaled by its mean weight over the data's.
"""

from typing import Any

import numpy as np

from typednn.core.annotations import Array
from typednn.core.nodes import is_array, offers
from typednn.core.record import replace
from typednn.core.structure import structure_of
from typednn.losses.cross_entropy import CrossEntropy
from typednn.losses.mean import per_weight, spread
from typednn.losses.protocol import HasTotalWeight
from typednn.training.data import Batch, Data
from typednn.training.feeds import Piece
from typednn.training.state import BatchWeight, Model, TrainState
from typednn.training.step import position_weight
from typednn.training.tables import spans

_NONE = 0, 0, np.inf, 0
_UNLIKE = 2  # times: weights so far outside the last epoch's come from other data


def is_weighted(loss: object, data: Data) -> bool:
    return data.outline.sample_weight is not None or (
        _has_class_weight(loss) and is_array(data.outline.y)
    )


def _has_class_weight(loss: object) -> bool:
    return isinstance(loss, CrossEntropy) and loss.class_weight is not None


def total_weight(model: object, loss: Any, batch: Batch) -> Any:
    """What the loss is a mean over, as far as that can be told without the model's outputs."""
    weight = position_weight(model, batch.mask, batch.sample_weight)
    if offers(loss, HasTotalWeight) and is_array(batch.y):
        return loss.total_weight(batch.y, weight)
    if weight is None:
        return structure_of(batch).leaves[0].shape[0]
    return spread(weight, weight.shape, np.dtype(np.float64)).sum()


def weight_and_count(state: TrainState[Any], batch: Batch) -> tuple[Any, Any]:
    """The batch's total weight, and what that would be if every weight were 1."""
    model, loss = state.model, state.loss
    plain = replace(loss, class_weight=None) if _has_class_weight(loss) else loss
    ones = None if batch.sample_weight is None else np.ones_like(batch.sample_weight)
    return (
        total_weight(model, loss, batch),
        total_weight(model, plain, batch._replace(sample_weight=ones)),
    )


def totals_of(state: TrainState[Any], data: Data) -> Array:
    """`weight_and_count` for all of `data`."""
    parts = (data.without_inputs(span) for span in spans(data.rows, data.row_bytes // 16))
    totals: Array = np.sum([weight_and_count(state, part) for part in parts], axis=0, dtype=float)
    return totals


def weighted_state(state: TrainState[Model], batch: Batch, data_mean: Array) -> TrainState[Model]:
    """The state for one step on this batch."""
    weight, count = (np.ones(()) * total for total in weight_and_count(state, batch))
    mean, loss = per_weight(weight, count), state.loss
    if _has_class_weight(loss) and is_array(batch.y) and batch.y.dtype.kind != "f":
        loss = replace(loss, divides_as_for_labels=True)
    return replace(
        state, loss=loss, batch_weight=BatchWeight(mean, count, per_weight(mean, data_mean))
    )


def plain_state(state: TrainState[Model]) -> TrainState[Model]:
    loss = state.loss
    loss = replace(loss, divides_as_for_labels=None) if _has_class_weight(loss) else loss
    return replace(state, loss=loss, batch_weight=None)


class MeanWeight:
    """Of data at hand; or of a source's last epoch, or failing that of this one so far.

    The state keeps a row for each of those two: the total weight, the count, and the least and the
    greatest of the batches' means.
    """

    def __init__(self, seen: Array | None) -> None:
        self.seen = self._pending = seen
        self._of_whole: Array | None = None

    def for_steps(self, state: TrainState[Any], piece: Piece) -> Array | None:
        """None for a run without weights."""
        has_begun = piece.mean_over == "source" and self.seen is not None and self.seen[1, 1]
        if not (has_begun or (piece.mean_over and is_weighted(state.loss, piece.data))):
            return None
        if piece.mean_over == "source":
            return self._with_batch(*totals_of(state, piece.data))
        if self._of_whole is None:
            self._of_whole = np.asarray(per_weight(*totals_of(state, piece.data)))
        return self._of_whole

    def _with_batch(self, weight: Array, count: Array) -> Array:
        last, (total, number, least, most) = (
            np.array([_NONE] * 2) if self.seen is None else self.seen
        )
        if weight:
            least, most = min(least, weight / count), max(most, weight / count)
        this = np.array([total + weight, number + count, least, most])
        self._pending = np.array([last, this])
        is_like_last = last[2] / _UNLIKE <= most <= last[3] * _UNLIKE
        return np.asarray(per_weight(*(last if is_like_last else this)[:2]))

    def commit(self) -> None:
        """The step has been taken."""
        self.seen = self._pending

    def finish_epoch(self) -> None:
        if self.seen is not None:
            self._pending = np.array([self.seen[1], _NONE]) if self.seen[1, 1] else None
            self.commit()
