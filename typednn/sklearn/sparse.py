"""Training on a sparse matrix, at a cost that follows its stored entries and not its width."""

import math
from typing import Any, NamedTuple

import numpy as np

from typednn.core.annotations import Array, Float, Int, Shape
from typednn.core.record import field, record
from typednn.engines.choice import Payoff
from typednn.engines.protocol import Engine
from typednn.graph.node import Graph
from typednn.layers.context import Context
from typednn.layers.parameters import sum_over
from typednn.ops.scatter import scatter_add

GROUP = 8  # entries of one row, whose products are summed in registers
_DENSE_FROM = 0.08  # the share of entries that are stored; for SciPy, twice that


class Entries(NamedTuple):
    """A batch's stored entries in groups, one group after another and then zeros.

    A group need not lie in its own row of these arrays, so one long sample does not widen them all.
    """

    rows: Int[Array, "batch room"]
    columns: Int[Array, "batch room group"]
    values: Float[Array, "batch room group"]


class Matrices(list[Any]):
    """SciPy matrices of one shape, in place of an array of shape (steps, batch, features)."""

    @property
    def shape(self) -> Shape:
        return len(self), *self[0].shape

    @property
    def dtype(self) -> Any:
        return self[0].dtype

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return Matrices(found) if isinstance(key, slice) else found


@record
class SparseLinear:
    """`Linear` as a first layer, on `Entries`, a SciPy matrix or an array. Its input needs no
    gradient."""

    weight: Float[Array, "in out"]
    bias: Float[Array, "1 out"] = field(role="no_decay")

    def forward(self, x: Any, ctx: Context) -> tuple[Array, Any]:
        if not isinstance(x, Entries):
            return x @ self.weight + self.bias, x
        terms = x.values[..., None] * np.take(self.weight, x.columns, axis=0)
        totals = _totals(x.rows, _wide(terms.sum(axis=2)), len(x.rows))
        return totals.astype(terms.dtype, copy=False) + self.bias, x

    def backward(self, x: Any, grad: Array) -> tuple[None, "SparseLinear"]:
        if not isinstance(x, Entries):
            return None, SparseLinear(x.T @ grad, sum_over(grad, axis=0))
        terms = _wide(x.values)[..., None] * np.take(grad, x.rows, axis=0)[:, :, None]
        grad_weight = _totals(x.columns, terms, len(self.weight)).astype(grad.dtype, copy=False)
        return None, SparseLinear(grad_weight, sum_over(grad, axis=0))


def _wide(x: Array) -> Array:
    """Compiled, `_totals` takes one pass in float64 and three in float32."""
    return x.astype(np.float64, copy=False)


def _totals(ids: Array, terms: Array, count: int) -> Array:
    """The sum of the terms for each id."""
    return scatter_add(ids.ravel(), terms.reshape(ids.size, -1), count)


def is_thin(x: Any, engine: Engine) -> bool:
    """Whether working on its stored entries is quicker than making a few rows dense at a time."""
    most = _DENSE_FROM * (1 if engine == "native" else 2)
    return not isinstance(x, np.ndarray) and x.nnz < most * math.prod(x.shape)


def for_entries(step: Graph, x: Any, batch_size: int, units: int) -> Payoff:
    """From the step on a dense batch: SciPy is as quick at the products with it, and laying out
    `Entries` takes time."""
    batch = step.inputs[-2]
    nodes = [n for n in step.nodes if not any(batch in (arg, *arg.args) for arg in n.args[:1])]
    payoff = Payoff.of(Graph(step.inputs, nodes, step.outputs))
    laying_out = batch_size * (1.5e-8 * x.nnz / x.shape[0] + 2e-9 * units)
    return payoff._replace(in_work=payoff.in_work - laying_out)


def usual_room(x: Any, batch_size: int) -> int:
    """Each amount of room compiles anew, so this one is enough for nearly every batch."""
    groups = _groups(x)
    return max(1, math.ceil(groups.mean() + 4 * groups.std() / math.sqrt(batch_size)))


def entries_of(x: Any, batch_size: int, room: int) -> Entries:
    """A CSR matrix of whole batches, with more room if one of them needs it."""
    height, groups = x.shape[0], _groups(x)
    while groups.reshape(-1, batch_size).sum(axis=1).max() > room * batch_size:
        room *= 2
    first_row = np.arange(height) // batch_size * batch_size  # of each row's batch
    before = np.cumsum(groups) - groups
    first_group = first_row * room + before - before[first_row]

    def laid_out(items: Array, firsts: Array, counts: Array, *shape: int) -> Array:
        """Each row's count of items, from its first place on."""
        whole = np.zeros((height, *shape), items.dtype)
        shifts = np.repeat(firsts - (np.cumsum(counts) - counts), counts)
        whole.reshape(-1)[shifts + np.arange(len(items))] = items
        return whole

    places = first_group * GROUP, np.diff(x.indptr), room, GROUP
    return Entries(
        laid_out(np.repeat(np.arange(height) - first_row, groups), first_group, groups, room),
        laid_out(x.indices.astype(np.int64), *places),
        laid_out(x.data, *places),
    )


def _groups(x: Any) -> Array:
    groups: Array = -(-np.diff(x.indptr) // GROUP)
    return groups
