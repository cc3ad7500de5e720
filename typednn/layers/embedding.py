"""Tables of vectors, for tokens and for positions."""

from typing import Annotated

import numpy as np
from numpy.typing import DTypeLike

from typednn.core.annotations import Array, Bool, Dim, Float, Int, Shape
from typednn.core.calls import describe_layer
from typednn.core.errors import ShapeError
from typednn.core.record import record
from typednn.core.settings import parameter_dtype, require_count
from typednn.layers.calls import require_gradient
from typednn.layers.context import Context
from typednn.layers.masks import only, real_positions
from typednn.layers.parameters import as_rows, sum_over
from typednn.layers.protocol import KitLayer
from typednn.ops.random import Seed
from typednn.ops.require import require
from typednn.ops.scatter import scatter_add


@record
class EmbeddingCache:
    ids: Int[Array, "*batch"]
    real: Bool[Array, "*batch 1"] | None


@record
class Embedding(KitLayer):
    """y = weight[ids]. Padding gives zeros, whatever its ids."""

    weight: Float[Array, "vocab dim"]

    @staticmethod
    def init(
        vocab: Annotated[int, Dim("vocab")],
        dim: Annotated[int, Dim("dim")],
        *,
        rng: Seed,
        dtype: DTypeLike = np.float32,
    ) -> "Embedding":
        """Standard normal vectors."""
        require_count("vocab", vocab)
        return Embedding(_table(vocab, dim, rng, dtype))

    def forward(
        self, ids: Int[Array, "*batch"], ctx: Context
    ) -> tuple[Float[Array, "*batch dim"], EmbeddingCache]:
        vocab = len(self.weight)
        message = f"id {{}} is out of range: a vocabulary of {vocab} takes 0 to {vocab - 1}"
        return _look_up(self.weight, ids, real_positions(self, ctx, ids.shape), message)

    def backward(
        self, cache: EmbeddingCache, grad: Float[Array, "*batch dim"]
    ) -> tuple[Float[Array, "*batch"], "Embedding"]:
        """Whole numbers have no gradient, so that of the ids is zero."""
        grad_weight = _table_grad(cache, grad, len(self.weight))
        return np.zeros(cache.ids.shape, grad.dtype), Embedding(grad_weight)


@record
class PositionCache:
    shape: Shape
    lookup: EmbeddingCache | None  # under a mask, each sequence has positions of its own


@record
class PositionEmbedding(KitLayer):
    """Adds weight[t] to step t of each sequence. Only real steps are counted."""

    weight: Float[Array, "length dim"]

    @staticmethod
    def init(
        length: Annotated[int, Dim("length")],
        dim: Annotated[int, Dim("dim")],
        *,
        rng: Seed,
        dtype: DTypeLike = np.float32,
    ) -> "PositionEmbedding":
        """Standard normal vectors, for sequences of up to `length` steps."""
        require_count("length", length)
        return PositionEmbedding(_table(length, dim, rng, dtype))

    def forward(
        self, x: Float[Array, "batch time dim"], ctx: Context
    ) -> tuple[Float[Array, "batch time dim"], PositionCache]:
        time, length = x.shape[1], len(self.weight)
        real = real_positions(self, ctx, x.shape[:2])
        if real is not None:
            message = f"step {{}} is out of range: a length of {length} takes 0 to {length - 1}"
            vectors, lookup = _look_up(self.weight, real[..., 0].cumsum(axis=1) - 1, real, message)
            return x + vectors, PositionCache(x.shape, lookup)
        if time > length:
            raise ShapeError(f"{describe_layer(self)}: x has {time} steps, but length is {length}")
        return x + self.weight[:time], PositionCache(x.shape, None)

    def backward(
        self, cache: PositionCache, grad: Float[Array, "batch time dim"]
    ) -> tuple[Float[Array, "batch time dim"], "PositionEmbedding"]:
        require_gradient(self, grad, cache.shape)
        length = len(self.weight)
        if cache.lookup is not None:
            return grad, PositionEmbedding(_table_grad(cache.lookup, grad, length))
        unused = length - grad.shape[1]
        return grad, PositionEmbedding(np.pad(sum_over(grad, 0)[0], ((0, unused), (0, 0))))


def _table(rows: int, dim: int, rng: Seed, dtype: DTypeLike) -> Array:
    require_count("dim", dim)
    return np.random.default_rng(rng).standard_normal((rows, dim)).astype(parameter_dtype(dtype))


def _look_up(
    table: Array, ids: Array, real: Array | None, message: str
) -> tuple[Array, EmbeddingCache]:
    if real is not None:
        ids = np.where(real[..., 0], ids, 0)
    require((ids >= 0) & (ids < len(table)), message, ids)
    return only(real, np.take(table, ids, axis=0)), EmbeddingCache(ids, real)


def _table_grad(cache: EmbeddingCache, grad: Array, rows: int) -> Array:
    return scatter_add(cache.ids.reshape(-1), as_rows(only(cache.real, grad)), rows)
