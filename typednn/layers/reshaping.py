"""Layers that give each sample another shape."""

import math
from typing import Self

from typednn.core import dims
from typednn.core.annotations import Array, Bool, Float, Shape, Shaped
from typednn.core.calls import describe_layer
from typednn.core.errors import ShapeError
from typednn.core.flow import Flow
from typednn.core.record import record
from typednn.core.settings import require_count
from typednn.layers.calls import require_gradient
from typednn.layers.context import Context
from typednn.layers.masks import only, real_elements, real_rows
from typednn.layers.protocol import KitLayer


@record
class ReshapeCache:
    before: Shape
    after: Shape
    real: Bool[Array, "..."] | None = None


class _Reshaping(KitLayer):
    def backward(
        self, cache: ReshapeCache, grad: Float[Array, "batch ..."]
    ) -> tuple[Float[Array, "batch ..."], Self]:
        require_gradient(self, grad, cache.after)
        return only(cache.real, grad.reshape(cache.before)), self


@record
class Flatten(_Reshaping):
    """Each sample as one row, in which padding is zero."""

    def forward(
        self, x: Shaped[Array, "batch *sample"], ctx: Context
    ) -> tuple[Shaped[Array, "batch features"], ReshapeCache]:
        real = real_elements(self, ctx, x)
        y = only(real, x).reshape(len(x), math.prod(x.shape[1:]))
        return y, ReshapeCache(x.shape, y.shape, real)

    def output_mask(self, mask: Array) -> Array:
        return real_rows(mask)

    def flow(self, flow: Flow, path: str) -> Flow:
        return Flow(_batch_and_size(flow.shape), f"{path} (Flatten)")


@record
class Reshape(_Reshaping):
    """Gives each sample this `shape`, which leaves out the batch axis and may hold one -1."""

    shape: Shape

    def __post_init__(self) -> None:
        sizes = self.shape if isinstance(self.shape, tuple | list) else (self.shape,)
        for size in sizes:
            if size != -1 or sizes.count(-1) > 1:
                require_count("each size in shape, apart from one -1,", size)
        object.__setattr__(self, "shape", tuple(map(int, sizes)))

    def forward(
        self, x: Shaped[Array, "batch *sample"], ctx: Context
    ) -> tuple[Shaped[Array, "batch ..."], ReshapeCache]:
        if (shape := self._filled(math.prod(x.shape[1:]))) is None:
            raise self._misfit(describe_layer(self), x.shape)
        y = x.reshape(len(x), *shape)
        if ctx.mask is not None and ctx.mask.shape != y.shape[: ctx.mask.ndim]:
            raise ShapeError(
                f"{describe_layer(self)}: {y.shape} would mix real positions with padding, "
                f"as the mask has shape {ctx.mask.shape}. Keep its axes, or use Flatten."
            )
        return y, ReshapeCache(x.shape, y.shape)

    def flow(self, flow: Flow, path: str) -> Flow:
        where = f"{path} (Reshape)"
        batch, size = _batch_and_size(flow.shape)
        if size is None:
            return Flow((batch, *(None if n == -1 else n for n in self.shape)), where)
        if (shape := self._filled(size)) is None:
            raise self._misfit(where, flow.shape)
        return Flow((batch, *shape), where)

    def _filled(self, size: int) -> Shape | None:
        """`shape` with its -1 worked out, if it can hold `size` elements."""
        shape = tuple(size // abs(math.prod(self.shape)) if n == -1 else n for n in self.shape)
        return shape if math.prod(shape) == size else None

    def _misfit(self, where: str, shape: dims.PartialShape) -> ShapeError:
        return ShapeError(
            f"{where}: the samples of x, {dims.show(shape)}, cannot take the shape {self.shape}"
        )


def _batch_and_size(shape: dims.PartialShape) -> tuple[dims.Size, int | None]:
    if not shape or shape[0] is ...:
        return None, None
    known = [size for size in shape[1:] if isinstance(size, int)]
    return shape[0], math.prod(known) if len(known) == len(shape) - 1 else None
