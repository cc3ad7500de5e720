"""Layers made of other layers: side by side, around a shortcut, or held still."""

import functools
import itertools
import operator
from typing import Any, Generic, TypeVarTuple, cast

import numpy as np
from typing_extensions import TypeVar

from typednn.core.annotations import Array, Shape
from typednn.core.calls import describe_layer
from typednn.core.gradients import marked
from typednn.core.record import assemble, field, record, replace
from typednn.core.tree import map_leaves
from typednn.layers.calls import backward_part, forward_part, require_gradient
from typednn.layers.container import Container, Output
from typednn.layers.context import Context
from typednn.layers.protocol import Layer

Branches = TypeVarTuple("Branches")
Inner = TypeVar("Inner", bound=Layer, covariant=True)
Shortcut = TypeVar("Shortcut", bound=Layer | None, default=None, covariant=True)


@record
class ResidualCache:
    layer: object
    shortcut: object


@record
class Residual(Container, Generic[Inner, Shortcut]):
    """y = layer(x) + x, or layer(x) + shortcut(x) where the layer changes the shape."""

    layer: Inner
    shortcut: Shortcut = None  # type: ignore[assignment]

    def forward(self, x: Any, ctx: Context) -> tuple[Array, ResidualCache]:
        change, cache = forward_part(self.layer, "layer", x, ctx)
        shortcut_cache = None
        if self.shortcut is not None:
            x, shortcut_cache = forward_part(self.shortcut, "shortcut", x, ctx)
        if change.shape != x.shape:
            rest = None if self.shortcut is None else x.shape
            self._merged(describe_layer(self), x.shape, [change.shape, rest])
        return change + x, ResidualCache(cache, shortcut_cache)

    def backward(
        self, cache: ResidualCache, grad: Any
    ) -> tuple[Output, "Residual[Inner, Shortcut]"]:
        grad_x, layer_grads = backward_part(self.layer, cache.layer, grad)
        shortcut_grads = None
        if self.shortcut is not None:
            grad, shortcut_grads = backward_part(self.shortcut, cache.shortcut, grad)
        grads = assemble(type(self), [layer_grads, shortcut_grads])
        return map_leaves(operator.add, grad_x, grad), grads


@record
class ConcatCache:
    caches: tuple[object, ...]
    shapes: tuple[Shape, ...]


@record
class Concat(Container, Generic[*Branches]):
    """Every branch gets the input, and their outputs are joined along the last axis."""

    branches: tuple[*Branches]

    def __post_init__(self) -> None:
        if not self.branches:
            raise ValueError("branches must hold at least one layer")
        super().__post_init__()

    def forward(self, x: Any, ctx: Context) -> tuple[Array, ConcatCache]:
        outputs, caches = zip(
            *(
                forward_part(branch, index, x, ctx)
                for index, branch in enumerate(cast(Any, self.branches))
            )
        )
        shapes = tuple(output.shape for output in outputs)
        if len({shape[:-1] for shape in shapes}) > 1:
            self._merged(describe_layer(self), (), shapes)
        return np.concatenate(outputs, axis=-1), ConcatCache(caches, shapes)

    def backward(self, cache: ConcatCache, grad: Array) -> tuple[Output, "Concat[*Branches]"]:
        *starts, width = itertools.accumulate(shape[-1] for shape in cache.shapes)
        require_gradient(self, grad, (*cache.shapes[0][:-1], width))
        parts = zip(
            cast(Any, self.branches), cache.caches, np.split(grad, starts, axis=-1), strict=True
        )
        grads_x, grads = zip(*(backward_part(branch, kept, part) for branch, kept, part in parts))
        grad_x = map_leaves(lambda *terms: functools.reduce(operator.add, terms), *grads_x)
        return grad_x, assemble(type(self), [grads])


def concat(*branches: *Branches) -> Concat[*Branches]:
    """Run `branches` side by side on one input, and join their features."""
    return Concat(branches)


@record
class FrozenCache:
    layer: object


@record
class Frozen(Container, Generic[Inner]):
    """Runs `layer` in evaluation mode and hides it from optimizers. Gradients pass through it."""

    layer: Inner = field(role="state")

    def forward(self, x: Any, ctx: Context) -> tuple[Output, FrozenCache]:
        y, cache = forward_part(self.layer, None, x, replace(ctx, training=False))
        return y, FrozenCache(cache)

    def backward(self, cache: FrozenCache, grad: Any) -> tuple[Output, "Frozen[Inner]"]:
        # State takes its next value from the gradients, and this state's is its present one.
        grad_x = backward_part(self.layer, cache.layer, grad)[0]
        return grad_x, marked(self)
