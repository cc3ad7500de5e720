"""Dropout (Srivastava et al., 2014)."""

from typednn.core.annotations import Array, Bool, Float
from typednn.core.record import record
from typednn.core.settings import require_range
from typednn.layers.context import Context
from typednn.layers.masks import only
from typednn.layers.protocol import KitLayer


@record
class DropoutCache:
    kept: Bool[Array, "*shape"] | None


@record
class Dropout(KitLayer):
    """In training, zeroes each element with probability `rate`, and scales the rest to make up."""

    rate: float = 0.5

    def __post_init__(self) -> None:
        require_range("rate", self.rate, 0, 1, high_allowed=True)

    def forward(
        self, x: Float[Array, "*shape"], ctx: Context
    ) -> tuple[Float[Array, "*shape"], DropoutCache]:
        kept = draw_kept(x, self.rate, ctx)
        return dropped(x, kept, self.rate), DropoutCache(kept)

    def backward(
        self, cache: DropoutCache, grad: Float[Array, "*shape"]
    ) -> tuple[Float[Array, "*shape"], "Dropout"]:
        return dropped(grad, cache.kept, self.rate), self


def draw_kept(x: Array, rate: float, ctx: Context) -> Array | None:
    """Which elements survive; None if all do."""
    return ctx.uniform(x.shape) >= rate if ctx.training and rate else None


def dropped(x: Array, kept: Array | None, rate: float) -> Array:
    return x if kept is None else only(kept, x) * (1 / (1 - rate) if rate < 1 else 0)
