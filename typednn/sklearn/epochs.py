"""Passes over the samples, in batches of the very rows that scikit-learn would take."""

import math
from typing import Any, NamedTuple

import numpy as np

from typednn.core.annotations import Array
from typednn.engines.protocol import Engine
from typednn.layers.normalization import BatchNorm
from typednn.sklearn.network import Network, weight_count
from typednn.sklearn.objective import penalized_step
from typednn.sklearn.sparse import GROUP, SparseLinear, entries_of, usual_room
from typednn.training.fit import fit
from typednn.training.state import TrainState
from typednn.training.tables import array_table

_PART_BYTES = 8 << 20  # of samples, gathered for one call of `fit`
_COMPILE_SECONDS = 0.4
_SECONDS_A_PRODUCT = 1e-10  # for one weight and one row, forwards and backwards


class Samples(NamedTuple):
    x: Any  # an array or a CSR matrix
    y: Array  # as the loss takes it
    weight: Array

    def take(self, rows: Array) -> "Samples":
        is_dense = isinstance(self.x, np.ndarray)
        x = array_table(self.x).take(rows, self.x.dtype) if is_dense else self.x[rows]
        return Samples(x, self.y[rows], self.weight[rows])


class Epochs:
    """Fills a short last batch with rows of no weight, where that beats compiling for its size."""

    def __init__(self, samples: Samples, model: Network, batch_size: int, count: int) -> None:
        self._samples, self._batch_size = samples, batch_size
        rows, width = samples.x.shape
        weights = weight_count(model)
        self._room = 0
        if isinstance(model.layers[0], SparseLinear):
            self._room = usual_room(samples.x, batch_size)
        row_seconds = _SECONDS_A_PRODUCT * weights * (GROUP * self._room or width) / width
        self.numpy_seconds = count * (
            math.ceil(rows / batch_size) * (2e-4 + 2e-8 * weights) + rows * row_seconds
        )

        has_norm = any(isinstance(layer, BatchNorm) for layer in model.layers)
        self._filling = -rows % batch_size
        if has_norm or count * self._filling * row_seconds > _COMPILE_SECONDS:
            self._filling = 0
        # As in `fit`, a last row that cannot stand alone joins the batch before it.
        self._smallest = BatchNorm.min_batch_size if has_norm else 1
        # Each call copies the state, so a large model takes more samples at once.
        part_bytes = max(_PART_BYTES, 64 * weights)
        batch_bytes = batch_size * (16 * GROUP * self._room or width * samples.x.dtype.itemsize)
        self._parts = self._starts(rows, batch_size * max(1, part_bytes // batch_bytes))

    def run(
        self, state: TrainState[Network], order: Array, engine: Engine
    ) -> tuple[TrainState[Network], float]:
        """Train on the rows in this order. Returns the new state and their mean loss."""
        filled, total = np.concatenate([order, order[: self._filling]]), 0.0
        for start, stop in zip(self._parts, [*self._parts[1:], len(filled)]):
            x, y, weight = self._samples.take(filled[start:stop])
            if self._room:
                x = entries_of(x, self._starts(len(y), self._batch_size), self._room)
            state, history = fit(
                state,
                x,
                y,
                mask=np.arange(start, stop) < len(order),
                sample_weight=weight,
                batch_size=self._batch_size,
                shuffle=False,
                progress=False,
                step=penalized_step,  # type: ignore[arg-type]  # it needs both keywords
                engine=engine,
            )
            total += history["loss"][0] * (min(stop, len(order)) - start)
        return state, total / len(order)

    def _starts(self, rows: int, size: int) -> list[int]:
        return [0, *range(size, rows - self._smallest + 1, size)]
