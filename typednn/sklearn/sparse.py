"""Training on a sparse matrix, at a cost that follows its stored entries and not its width."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from typednn.core.annotations import Array, Float
from typednn.core.record import field, record
from typednn.layers.context import Context
from typednn.layers.parameters import sum_over
from typednn.ops.scatter import scatter_add


class Entries(NamedTuple):
    """A batch's stored entries, one after another and then zeros, in arrays "batch room".

    An entry need not lie in its own row of these, so one long sample does not widen them all.
    """

    rows: Array
    columns: Array
    values: Array


@record
class SparseLinear:
    """`Linear` as a first layer, on `Entries`."""

    weight: Float[Array, "in out"]
    bias: Float[Array, "1 out"] = field(role="no_decay")

    def forward(self, x: Entries, ctx: Context) -> tuple[Array, Entries]:
        return _product(x.rows, x.columns, x.values, self.weight, len(x.rows)) + self.bias, x

    def backward(self, x: Entries, grad: Array) -> tuple[None, "SparseLinear"]:
        grad_weight = _product(x.columns, x.rows, x.values, grad, len(self.weight))
        return None, SparseLinear(grad_weight, sum_over(grad, axis=0))


def _product(rows: Array, columns: Array, values: Array, dense: Array, height: int) -> Array:
    """The sparse matrix with these entries, times `dense`."""
    terms = values.reshape(-1, 1) * np.take(dense, columns.ravel(), axis=0)
    return scatter_add(rows.ravel(), terms, height)


class SparseBatches:
    """A source of batches for `fit`. A last batch below `smallest` joins the one before it."""

    def __init__(
        self, x: Any, y: Array, weight: Array | None, size: int, smallest: int, seed: int | None
    ) -> None:
        self._x, self._y, self._weight, self._seed = x.tocsr(), y, weight, seed
        self._cuts = list(range(size, len(y) - smallest + 1, size))
        # Each amount of room compiles anew, so this one is enough for nearly every batch.
        lengths = np.diff(self._x.indptr)
        self._room = max(1, math.ceil(lengths.mean() + 4 * lengths.std() / math.sqrt(size)))

    def __call__(self, epoch: int) -> Iterator[tuple[Entries, Array, None, Array | None]]:
        order = np.arange(len(self._y))
        if self._seed is not None:
            np.random.default_rng([self._seed, epoch]).shuffle(order)
        for rows in np.split(order, self._cuts):
            weight = None if self._weight is None else self._weight[rows]
            yield self._entries(rows), self._y[rows], None, weight

    def _entries(self, rows: Array) -> Entries:
        batch, room = self._x[rows], self._room
        while len(rows) * room < batch.nnz:
            room *= 2

        def padded(array: Array) -> Array:
            whole = np.zeros(len(rows) * room, array.dtype)
            whole[: batch.nnz] = array
            return whole.reshape(len(rows), room)

        owners = np.repeat(np.arange(len(rows)), np.diff(batch.indptr))
        return Entries(padded(owners), padded(batch.indices.astype(np.int64)), padded(batch.data))
