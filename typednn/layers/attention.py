"""Self-attention, and the transformer block (Vaswani et al., 2017)."""

import math
from typing import Annotated, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from typednn.core.annotations import Array, Bool, Dim, Float
from typednn.core.record import field, record, replace
from typednn.core.settings import require_count, require_range
from typednn.layers.activations import GELU
from typednn.layers.context import Context
from typednn.layers.dropout import Dropout, draw_kept, dropped
from typednn.layers.linear import Linear
from typednn.layers.masks import only, real_positions
from typednn.layers.normalization import LayerNorm
from typednn.layers.parameters import bias_grad, project, uniform, weight_grad, zeros_if
from typednn.layers.protocol import KitLayer
from typednn.layers.sequential import Sequential, sequential
from typednn.layers.structure import Residual
from typednn.ops.logistic import softmax
from typednn.ops.random import Seed


@record
class AttentionCache:
    x: Float[Array, "batch time dim"]
    queries: Float[Array, "batch heads time head_dim"]  # already scaled
    keys: Float[Array, "batch heads time head_dim"]
    values: Float[Array, "batch heads time head_dim"]
    weights: Float[Array, "batch heads time time"]  # how much each step attends to each other
    mixed: Float[Array, "batch time dim"]
    kept: Bool[Array, "batch heads time time"] | None
    real: Bool[Array, "batch time 1"] | None


@record
class MultiHeadAttention(KitLayer):
    """For each head, softmax(queries @ keys.T / sqrt(head_dim)) @ values; then a projection.

    `input_weight` holds the projections to queries, keys and values side by side. No step attends
    to padding nor, if `causal`, to a later step.
    """

    input_weight: Float[Array, "dim 3*dim"]
    output_weight: Float[Array, "dim dim"]
    input_bias: Float[Array, "3*dim"] | None = field(role="no_decay", default=None)
    output_bias: Float[Array, "dim"] | None = field(role="no_decay", default=None)
    heads: int = field(kw_only=True)
    causal: bool = field(default=False, kw_only=True)
    dropout: float = field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        require_count("heads", self.heads)
        require_range("dropout", self.dropout, 0, 1, high_allowed=True)
        if (dim := len(self.input_weight)) % self.heads:
            raise ValueError(f"heads must divide dim, {dim}, but is {self.heads}")

    @staticmethod
    def init(
        dim: Annotated[int, Dim("dim")],
        heads: int,
        *,
        causal: bool = False,
        dropout: float = 0.0,
        bias: bool = True,
        rng: Seed,
        dtype: DTypeLike = np.float32,
    ) -> "MultiHeadAttention":
        """Uniform weights of the sizes that PyTorch draws, and biases of zeros."""
        require_count("dim", dim)
        generator = np.random.default_rng(rng)
        return MultiHeadAttention(
            uniform((dim, 3 * dim), math.sqrt(1.5 / dim), generator, dtype),
            uniform((dim, dim), math.sqrt(1 / dim), generator, dtype),
            zeros_if(bias, 3 * dim, dtype),
            zeros_if(bias, dim, dtype),
            heads=heads,
            causal=causal,
            dropout=dropout,
        )

    def forward(
        self, x: Float[Array, "batch time dim"], ctx: Context
    ) -> tuple[Float[Array, "batch time dim"], AttentionCache]:
        real = real_positions(self, ctx, x.shape[:2])
        x = only(real, x)
        projected = project(x, self.input_weight, self.input_bias)
        queries, keys, values = map(self._split_heads, np.split(projected, 3, axis=-1))
        queries = queries * self._scale
        weights = softmax(only(self._visible(x.shape[1], real), queries @ keys.mT, -np.inf))
        kept = draw_kept(weights, self.dropout, ctx)
        mixed = self._join_heads(dropped(weights, kept, self.dropout) @ values)
        y = project(mixed, self.output_weight, self.output_bias)
        return y, AttentionCache(x, queries, keys, values, weights, mixed, kept, real)

    def backward(
        self, cache: AttentionCache, grad: Float[Array, "batch time dim"]
    ) -> tuple[Float[Array, "batch time dim"], "MultiHeadAttention"]:
        grad_mixed = self._split_heads(project(grad, self.output_weight.T))
        grad_values = dropped(cache.weights, cache.kept, self.dropout).mT @ grad_mixed
        grad_weights = dropped(grad_mixed @ cache.values.mT, cache.kept, self.dropout)
        # The softmax's sum(grad_weights * weights), taken over head_dim instead of over time.
        expected = (grad_mixed * self._split_heads(cache.mixed)).sum(axis=-1, keepdims=True)
        grad_scores = cache.weights * (grad_weights - expected)
        grad_queries = grad_scores @ cache.keys * self._scale
        grad_keys = grad_scores.mT @ cache.queries
        parts = [self._join_heads(part) for part in (grad_queries, grad_keys, grad_values)]
        grad_projected = np.concatenate(parts, axis=-1)
        grads = replace(
            self,
            input_weight=weight_grad(cache.x, grad_projected),
            output_weight=weight_grad(cache.mixed, grad),
            input_bias=bias_grad(self.input_bias, grad_projected),
            output_bias=bias_grad(self.output_bias, grad),
        )
        return only(cache.real, project(grad_projected, self.input_weight.T)), grads

    @property
    def _scale(self) -> float:
        return math.sqrt(self.heads / len(self.input_weight))

    def _visible(self, time: int, real: Array | None) -> Array | None:
        """Which keys each query may attend to; None if all."""
        earlier = np.arange(time)[:, None] >= np.arange(time) if self.causal else None
        if real is None:
            return earlier
        keys = real[:, None].mT
        return keys if earlier is None else keys & earlier

    def _split_heads(self, x: Array) -> Float[Array, "batch heads time head_dim"]:
        return x.reshape(*x.shape[:2], self.heads, x.shape[2] // self.heads).swapaxes(1, 2)

    def _join_heads(self, x: Array) -> Float[Array, "batch time dim"]:
        return x.swapaxes(1, 2).reshape(len(x), x.shape[2], len(self.input_weight))


TransformerBlock: TypeAlias = Sequential[
    Residual[Sequential[LayerNorm, MultiHeadAttention, Dropout], None],
    Residual[Sequential[LayerNorm, Linear, GELU, Linear, Dropout], None],
]


def transformer_block(
    dim: Annotated[int, Dim("dim")],
    heads: int,
    hidden: int,
    *,
    causal: bool = False,
    dropout: float = 0.0,
    bias: bool = True,
    rng: Seed,
    dtype: DTypeLike = np.float32,
) -> TransformerBlock:
    """Attention, then a GELU network `hidden` wide; each is a residual that starts with a norm."""
    require_count("hidden", hidden)
    rng = np.random.default_rng(rng)
    attention = MultiHeadAttention.init(
        dim, heads, causal=causal, dropout=dropout, bias=bias, rng=rng, dtype=dtype
    )
    attend = sequential(LayerNorm.init(dim, bias=bias, dtype=dtype), attention, Dropout(dropout))
    feed_forward = sequential(
        LayerNorm.init(dim, bias=bias, dtype=dtype),
        Linear.init(dim, hidden, bias=bias, rng=rng, dtype=dtype),
        GELU(),
        Linear.init(hidden, dim, bias=bias, rng=rng, dtype=dtype),
        Dropout(dropout),
    )
    return sequential(Residual(attend), Residual(feed_forward))
