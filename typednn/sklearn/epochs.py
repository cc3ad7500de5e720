"""Each epoch's batches, of the very rows that scikit-learn would take."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from typednn.core.annotations import Array
from typednn.layers.normalization import BatchNorm
from typednn.sklearn.network import Network, weight_count
from typednn.sklearn.sparse import GROUP, SparseLinear, entries_of, usual_room
from typednn.training import tables
from typednn.training.data import Batch, Data
from typednn.training.feeds import AtHand, Piece

_COMPILE_SECONDS = 0.4
_SECONDS_A_PRODUCT = 1e-10  # for one weight and one row, forwards and backwards


class Samples(NamedTuple):
    x: Any  # an array or a CSR matrix
    y: Array  # as the loss takes it
    weight: Array

    def take(self, rows: Array) -> "Samples":
        return Samples(self.x[rows], self.y[rows], self.weight[rows])


class Epochs(AtHand):
    """Shuffled by `random`, if given.

    A short last batch is filled up with masked rows, where that beats compiling for its size.
    """

    def __init__(
        self,
        samples: Samples,
        model: Network,
        batch_size: int,
        count: int,
        random: np.random.RandomState | None,
    ) -> None:
        self._samples, self._random = samples, random
        self._table, self._dtype = tables.table_of(samples.x, "X"), model.layers[0].weight.dtype
        (rows, width), weights = samples.x.shape, weight_count(model)
        is_thin = isinstance(model.layers[0], SparseLinear)
        self._room = usual_room(samples.x, batch_size) if is_thin else 0
        row_seconds = _SECONDS_A_PRODUCT * weights * (GROUP * self._room or width) / width
        self.numpy_seconds = count * (
            math.ceil(rows / batch_size) * (2e-4 + 2e-8 * weights) + rows * row_seconds
        )

        filling = -rows % batch_size
        has_norm = any(isinstance(layer, BatchNorm) for layer in model.layers)
        if has_norm or count * filling * row_seconds > _COMPILE_SECONDS:
            filling = 0
        self._order, self._epoch = np.arange(rows + filling) % rows, -1
        self._mask = np.arange(rows + filling) < rows
        form = Data(self._batch(slice(1), 1), model)  # one row stands for them all
        form.rows = rows + filling
        super().__init__(form, model, batch_size, False, tables.PIECE_BYTES)

    def pieces(self, key: Array, epoch: int) -> Iterator[Piece]:
        if self._random is not None and epoch != self._epoch:
            rows, self._epoch = len(self._samples.y), epoch
            self._order[:rows] = self._order[self._random.permutation(rows)]
        for span, leading in self._cuts:
            arrays = self._data.layout.flatten(self._batch(span, leading[1]))
            batches = [x.reshape(leading + x.shape[1:]) for x in arrays]
            yield Piece(self._data, batches, span.stop / len(self._order))

    replay = pieces

    def _batch(self, span: slice, batch_size: int) -> Batch:
        x, y, weight = self._samples
        rows = self._order[span]
        if self._room:
            x = entries_of(x[rows].astype(self._dtype, copy=False), batch_size, self._room)
        else:
            x = self._table.take(rows, self._dtype)
        return Batch(x, y.take(rows, axis=0), self._mask[span], weight.take(rows))
