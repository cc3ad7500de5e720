"""Training on a sparse matrix, at a cost that follows its stored entries and not its width."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from typednn.core.annotations import Array, Float
from typednn.core.record import field, record
from typednn.layers.context import Context
from typednn.layers.parameters import sum_over
from typednn.ops.scatter import scatter_add

_DENSE_FROM = 0.05  # the share of entries that are stored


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


def is_thin(x: Any) -> bool:
    """Whether `Entries` are quicker than making a few rows dense at a time."""
    return not isinstance(x, np.ndarray) and x.nnz < _DENSE_FROM * math.prod(x.shape)


def usual_room(x: Any, batch_size: int) -> int:
    """Each amount of room compiles anew, so this one is enough for nearly every batch."""
    lengths = np.diff(x.indptr)
    return max(1, math.ceil(lengths.mean() + 5 * lengths.std() / math.sqrt(batch_size)))


def entries_of(x: Any, starts: Sequence[int], room: int) -> Entries:
    """A CSR matrix whose batches begin at these rows, with more room if one of them needs it."""
    edges = np.array([*starts, x.shape[0]])
    while (np.diff(x.indptr[edges]) > room * np.diff(edges)).any():
        room *= 2
    shape = x.shape[0], room
    entries = Entries(*(np.zeros(shape, dtype) for dtype in (np.int32, np.int64, x.dtype)))
    for start, stop in itertools.pairwise(edges):
        held = slice(x.indptr[start], x.indptr[stop])
        rows = np.repeat(np.arange(stop - start), np.diff(x.indptr[start : stop + 1]))
        order = np.argsort(x.indices[held])  # so that the weights are read from first to last
        for whole, part in zip(entries, (rows, x.indices[held], x.data[held])):
            whole[start:stop].reshape(-1)[: len(order)] = part[order]
    return entries
