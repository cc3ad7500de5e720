"""Each epoch's batches, of the very rows that scikit-learn would take."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from typednn.core.annotations import Array
from typednn.engines.protocol import Engine
from typednn.layers.dropout import Dropout
from typednn.layers.normalization import BatchNorm
from typednn.sklearn.network import Network
from typednn.sklearn.sparse import Entries, Matrices, entries_of, is_thin, usual_room
from typednn.training import tables
from typednn.training.data import Batch, Data, Reader
from typednn.training.feeds import AtHand, Piece


class Samples(NamedTuple):
    x: Any  # an array or a CSR matrix
    y: Array  # as the loss takes it
    weight: Array

    def take(self, rows: Array) -> "Samples":
        return Samples(self.x[rows], self.y[rows], self.weight[rows])


class Order(NamedTuple):
    """Each epoch shuffles `rows` in place by `random`, if given."""

    rows: Array
    batch_size: int
    random: np.random.RandomState | None


class Epochs(AtHand):
    """A thin sparse matrix comes as `Entries` for native code, and otherwise stays a matrix."""

    def __init__(self, samples: Samples, model: Network, order: Order, engine: Engine) -> None:
        self._samples, self._epoch = samples, -1
        self._order, batch_size, self._random = order
        self._table, self._dtype = tables.table_of(samples.x, "X"), model.layers[0].weight.dtype
        self._only: Piece | None = None
        has_dropout = any(isinstance(layer, Dropout) for layer in model.layers)
        self._ignores_order = batch_size == len(samples.y) and not has_dropout
        self._is_weighted = bool((samples.weight != 1).any())
        self._is_thin = is_thin(samples.x, engine)
        takes_entries = self._is_thin and engine == "native"
        # A few masked rows make the last batch as long as the others, so that it shares their code.
        missing = -len(samples.y) % batch_size
        can_fill = engine == "native" and BatchNorm not in map(type, model.layers)
        self._filling = missing if can_fill and 8 * missing <= len(samples.y) else 0
        self._room = usual_room(samples.x, batch_size) if takes_entries else 0
        x, *others = self._batches(slice(0, 1), 1, 1)  # one row stands for them all
        first = Entries(*[part[0] for part in x]) if self._room else np.zeros(x.shape[1:], x.dtype)
        reader = Reader(model)
        form = Data(Batch(first, *[part if part is None else part[0] for part in others]), reader)
        form.rows = len(samples.y) + self._filling
        super().__init__(form, reader, batch_size, False, tables.PIECE_BYTES)

    def pieces(self, key: Array, epoch: int) -> Iterator[Piece]:
        if self._random is not None and epoch != self._epoch:
            self._random.shuffle(self._order)
            self._epoch = epoch
        if self._ignores_order:
            self._only = self._only or self._piece(*self._cuts[0])
            yield self._only
        else:
            yield from itertools.starmap(self._piece, self._cuts)

    replay = pieces

    def _piece(self, span: slice, leading: tuple[int, int]) -> Piece:
        arrays = self._data.layout.flatten(self._batches(span, *leading))
        return Piece(self._data, arrays, span.stop / self._data.rows)

    def _batches(self, span: slice, steps: int, size: int) -> Batch:
        x, y, weight = self._samples
        places = np.arange(span.start, span.stop).reshape(steps, size)
        is_in_order = (self._random is None or self._ignores_order) and span.stop <= len(y)
        rows = places if is_in_order else self._order.take(places, mode="wrap")
        if self._room:
            entries = entries_of(x[rows.ravel()].astype(self._dtype, copy=False), size, self._room)
            x = Entries(*[part.reshape(steps, size, *part.shape[1:]) for part in entries])
        elif self._is_thin:
            x = Matrices(x[some].astype(self._dtype, copy=False) for some in rows)
        else:
            x = self._table.take(span if is_in_order else rows.ravel(), self._dtype)
            x = x.reshape(steps, size, -1)
        mask = places < len(y) if self._filling else None
        return Batch(
            x, y.take(rows, axis=0), mask, weight.take(rows) if self._is_weighted else None
        )
