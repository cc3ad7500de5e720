"""Layers made of other layers: side by side, around a shortcut, or held still."""

import functools
import itertools
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, TypeVarTuple

import numpy as np

from typednn.core import dims
from typednn.core.annotations import Array, Shape
from typednn.core.checked import checked
from typednn.core.errors import ShapeError
from typednn.core.flow import Flow, flow_through
from typednn.core.gradients import marked
from typednn.core.record import assemble, field, record, replace
from typednn.core.running import describe_layer
from typednn.core.tree import map_leaves
from typednn.layers.context import Context
from typednn.layers.protocol import (
    Layer,
    backward_apart,
    forward_apart,
    output_mask,
    refuse_shared_parameters,
    require_layer,
)
from typednn.layers.shapes import common_shape, joined_shape, require_gradient
from typednn.layers.wiring import TwoWay, in_either, wired

Branches = TypeVarTuple("Branches")
Inner = TypeVar("Inner", bound=Layer, covariant=True)
if TYPE_CHECKING:
    Output = Array  # as for `Sequential`; at run time, also a tuple or a record of arrays
    import typing_extensions

    Shortcut = typing_extensions.TypeVar(
        "Shortcut", bound=Layer | None, default=None, covariant=True
    )
else:
    Output = Any
    Shortcut = TypeVar("Shortcut")  # defaults need Python 3.13


@record
class ResidualCache:
    layer: object
    shortcut: object


@record
class Residual(Generic[Inner, Shortcut]):
    """y = layer(x) + x, or layer(x) + shortcut(x) where the layer changes the shape."""

    layer: Inner
    shortcut: Shortcut = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        require_layer("layer", self.layer)
        if self.shortcut is not None:
            require_layer("shortcut", self.shortcut)
        refuse_shared_parameters(self)

    @checked
    def forward(self, x: Any, ctx: Context) -> tuple[Array, ResidualCache]:
        change, cache = forward_apart(self.layer, x, ctx.child("layer"))
        shortcut_cache = None
        if self.shortcut is not None:
            x, shortcut_cache = forward_apart(self.shortcut, x, ctx.child("shortcut"))
        if change.shape != x.shape:
            raise self._cannot_add(describe_layer(self), change.shape, x.shape)
        return change + x, ResidualCache(cache, shortcut_cache)

    @checked
    def backward(
        self, cache: ResidualCache, grad: Any
    ) -> tuple[Output, "Residual[Inner, Shortcut]"]:
        grad_x, layer_grads = backward_apart(self.layer, cache.layer, grad)
        shortcut_grads = None
        if self.shortcut is not None:
            grad, shortcut_grads = backward_apart(self.shortcut, cache.shortcut, grad)
        grads = assemble(type(self), [layer_grads, shortcut_grads])
        return map_leaves(operator.add, grad_x, grad), grads

    def output_mask(self, mask: Array) -> Array | None:
        return real_in_all((self.layer, self.shortcut), mask)

    def wired(self, two_way: TwoWay) -> tuple[Self, TwoWay]:
        layer, in_change = wired(self.layer, two_way)
        shortcut, in_rest = (
            (None, two_way) if self.shortcut is None else wired(self.shortcut, two_way)
        )
        return replace(self, layer=layer, shortcut=shortcut), in_either(in_change, in_rest)

    def flow(self, flow: Flow, path: str) -> Flow:
        where = f"{path} ({type(self).__name__})"
        change = flow_through(self.layer, flow, f"{path}.layer").shape
        if self.shortcut is not None:
            flow = flow_through(self.shortcut, flow, f"{path}.shortcut")
        shape = common_shape(change, flow.shape)
        if shape is None:
            raise self._cannot_add(where, change, flow.shape)
        if self.shortcut is None and shape != flow.shape:
            try:  # the sum has told us more about the input
                flow_through(self.layer, Flow(shape), f"{path}.layer")
            except ShapeError as error:
                raise self._cannot_add(where, change, None) from error
        return Flow(shape, where)

    def check_shapes(self) -> None:
        self.flow(Flow(), "model")

    def _cannot_add(
        self, where: str, change: dims.PartialShape, other: dims.PartialShape | None
    ) -> ShapeError:
        name = "its input" if self.shortcut is None else "the shortcut's output"
        return ShapeError(
            f"{where}: the layer's output, {dims.show(change)}, cannot be added to {name}, "
            f"{'which has another shape' if other is None else dims.show(other)}. "
            "Pass a shortcut= that changes the shape in the same way."
        )


@record
class ConcatCache:
    caches: tuple[object, ...]
    shapes: tuple[Shape, ...]


@record
class Concat(Generic[*Branches]):
    """Every branch gets the input, and their outputs are joined along the last axis."""

    branches: tuple[*Branches]

    def __post_init__(self) -> None:
        if not self.branches:
            raise ValueError("branches must hold at least one layer")
        for index, branch in enumerate(self._branches):
            require_layer(f"branches[{index}]", branch)
        refuse_shared_parameters(self)

    @checked
    def forward(self, x: Any, ctx: Context) -> tuple[Array, ConcatCache]:
        outputs, caches = zip(
            *(
                forward_apart(branch, x, ctx.child(index))
                for index, branch in enumerate(self._branches)
            )
        )
        shapes = tuple(output.shape for output in outputs)
        if len({shape[:-1] for shape in shapes}) > 1:
            joined_shape(describe_layer(self), shapes)
        return np.concatenate(outputs, axis=-1), ConcatCache(caches, shapes)

    @checked
    def backward(self, cache: ConcatCache, grad: Array) -> tuple[Output, "Concat[*Branches]"]:
        *starts, width = itertools.accumulate(shape[-1] for shape in cache.shapes)
        require_gradient(self, grad, (*cache.shapes[0][:-1], width))
        parts = zip(self._branches, cache.caches, np.split(grad, starts, axis=-1), strict=True)
        grads_x, grads = zip(*(backward_apart(branch, kept, part) for branch, kept, part in parts))
        grad_x = map_leaves(lambda *terms: functools.reduce(operator.add, terms), *grads_x)
        return grad_x, assemble(type(self), [grads])

    def output_mask(self, mask: Array) -> Array | None:
        return real_in_all(self._branches, mask)

    def wired(self, two_way: TwoWay) -> tuple[Self, TwoWay]:
        return replace(self, branches=tuple(wired(b, two_way)[0] for b in self._branches)), False

    def flow(self, flow: Flow, path: str) -> Flow:
        where = f"{path} ({type(self).__name__})"
        shapes = [
            flow_through(branch, flow, f"{path}.branches[{index}]").shape
            for index, branch in enumerate(self._branches)
        ]
        return Flow(joined_shape(where, shapes), where)

    def check_shapes(self) -> None:
        self.flow(Flow(), "model")

    @property
    def _branches(self) -> tuple[Layer, ...]:
        branches: Any = self.branches
        return branches  # type: ignore[no-any-return]


def concat(*branches: *Branches) -> Concat[*Branches]:
    """Run `branches` side by side on one input, and join their features."""
    return Concat(branches)


@record
class FrozenCache:
    layer: object


@record
class Frozen(Generic[Inner]):
    """Runs `layer` in evaluation mode and hides it from optimizers. Gradients pass through it."""

    layer: Inner = field(role="state")

    def __post_init__(self) -> None:
        require_layer("layer", self.layer)

    @checked
    def forward(self, x: Any, ctx: Context) -> tuple[Output, FrozenCache]:
        y, cache = forward_apart(self.layer, x, replace(ctx, training=False))
        return y, FrozenCache(cache)

    @checked
    def backward(self, cache: FrozenCache, grad: Any) -> tuple[Output, "Frozen[Inner]"]:
        # State takes its next value from the gradients, and this state's is its present one.
        grad_x = backward_apart(self.layer, cache.layer, grad)[0]
        return grad_x, marked(self)

    def output_mask(self, mask: Array) -> Array | None:
        return output_mask(self.layer, mask)

    def wired(self, two_way: TwoWay) -> tuple[Self, TwoWay]:
        layer, two_way = wired(self.layer, two_way)
        return replace(self, layer=layer), two_way

    def flow(self, flow: Flow, path: str) -> Flow:
        return flow_through(self.layer, flow, f"{path}.layer")


def real_in_all(branches: Iterable[object], mask: Array) -> Array | None:
    """The positions that are real in the output of every branch."""
    masks = [found for branch in branches if (found := output_mask(branch, mask)) is not None]
    return functools.reduce(operator.and_, masks) if masks else None
