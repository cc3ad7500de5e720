"""Reading a sequence both ways, and taking what is known at its end."""

from typing import Generic, TypeAlias, TypeVar

import numpy as np

from typednn.core.annotations import Array, Bool, Float, Shape
from typednn.core.calls import describe_layer
from typednn.core.errors import ShapeError
from typednn.core.record import assemble, field, record
from typednn.layers.calls import backward_part, forward_part, require_gradient
from typednn.layers.container import Container
from typednn.layers.context import Context
from typednn.layers.masks import only, real_positions, real_rows
from typednn.layers.protocol import KitLayer, Layer

Forwards = TypeVar("Forwards", bound=Layer, covariant=True)
Backwards = TypeVar("Backwards", bound=Layer, covariant=True)

# Whether features are the halves of a `Bidirectional`; None if a user's layer leaves that open.
TwoWay: TypeAlias = bool | None

IN_DOUBT = (
    "cannot see through a layer of your own whether its features are still the two halves of a "
    "Bidirectional: pass LastStep(bidirectional=True) if they are, or bidirectional=False"
)


@record
class BidirectionalCache:
    forwards: object
    backwards: object
    shape: Shape  # of the output


@record
class Bidirectional(Container, Generic[Forwards, Backwards]):
    """`forwards` reads each sequence from its start and `backwards` from its end.

    Each step's output is that of `forwards` there, followed by that of `backwards`.
    """

    forwards: Forwards
    backwards: Backwards

    def forward(
        self, x: Float[Array, "batch time in"], ctx: Context
    ) -> tuple[Float[Array, "batch time out"], BidirectionalCache]:
        real = real_positions(self, ctx, x.shape[:2])
        mirrored = ctx.with_mask(None if real is None else real[:, ::-1, 0])
        ahead, cache = forward_part(self.forwards, "forwards", x, ctx)
        behind, mirrored_cache = forward_part(self.backwards, "backwards", x[:, ::-1], mirrored)
        y = np.concatenate([ahead, behind[:, ::-1]], axis=-1)
        return y, BidirectionalCache(cache, mirrored_cache, y.shape)

    def backward(
        self, cache: BidirectionalCache, grad: Float[Array, "batch time out"]
    ) -> tuple[Float[Array, "batch time in"], "Bidirectional[Forwards, Backwards]"]:
        require_gradient(self, grad, cache.shape)
        grad_ahead, grad_behind = np.split(grad, 2, axis=-1)
        ahead, forwards = backward_part(self.forwards, cache.forwards, grad_ahead)
        behind, backwards = backward_part(self.backwards, cache.backwards, grad_behind[:, ::-1])
        return ahead + behind[:, ::-1], assemble(type(self), [forwards, backwards])


@record
class LastStepCache:
    shape: Shape  # of the input
    chosen: Bool[Array, "#batch time #dim"]


@record
class LastStep(KitLayer):
    """Each sequence's last real step.

    If `bidirectional`, the second half of the features comes from the first real step instead, as
    that is where reading backwards ends. Left at None, it is so after a `Bidirectional` layer.
    """

    bidirectional: bool | None = field(default=None, kw_only=True)
    follows_bidirectional: TwoWay = field(default=False, kw_only=True)  # set by `sequential`

    def forward(
        self, x: Float[Array, "batch time dim"], ctx: Context
    ) -> tuple[Float[Array, "batch dim"], LastStepCache]:
        _, time, dim = x.shape
        steps, real = np.arange(time)[None, :, None], real_positions(self, ctx, x.shape[:2])
        wanted = only(real, steps, -1).max(axis=1, keepdims=True)
        if self.is_in_doubt:
            raise ValueError(f"{describe_layer(self)} {IN_DOUBT}")
        if self.follows_bidirectional if self.bidirectional is None else self.bidirectional:
            if dim % 2:
                raise ShapeError(f"{describe_layer(self)}: {dim} features are not two halves")
            first = only(real, steps, time).min(axis=1, keepdims=True)
            wanted = np.where(np.arange(dim) < dim // 2, wanted, first)
        chosen = steps == wanted
        return only(chosen, x).sum(axis=1), LastStepCache(x.shape, chosen)

    def backward(
        self, cache: LastStepCache, grad: Float[Array, "batch dim"]
    ) -> tuple[Float[Array, "batch time dim"], "LastStep"]:
        require_gradient(self, grad, cache.shape[::2])
        return only(cache.chosen, grad[:, None]), self

    @property
    def is_in_doubt(self) -> bool:
        return self.bidirectional is None and self.follows_bidirectional is None

    def output_mask(self, mask: Array) -> Array:
        return real_rows(mask)
