"""Layers in a row."""

import itertools
from collections.abc import Sequence
from typing import Any, Generic, TypeVarTuple, cast, overload

import numpy as np
from numpy.typing import DTypeLike
from typing_extensions import TypeVar

from typednn.core.calls import layer_path
from typednn.core.errors import ShapeError
from typednn.core.flow import Flow
from typednn.core.record import assemble, label, record
from typednn.layers.activations import ReLU
from typednn.layers.calls import backward_part, context_after, forward_part
from typednn.layers.container import Container, Output
from typednn.layers.context import Context
from typednn.layers.linear import Linear
from typednn.layers.protocol import Layer
from typednn.layers.wiring import wired_parts
from typednn.ops.random import Seed

Layers = TypeVarTuple("Layers")
Activation = TypeVar("Activation", bound=Layer, default=ReLU)


@record
class SequentialCache(Generic[*Layers]):
    caches: tuple[object, ...]


@record
class Sequential(Container, Generic[*Layers]):
    """Each layer's output is the next one's input.

    Once trained on data frames, it has their `columns` by place, such as `{"x": ("age", "size")}`.
    """

    layers: tuple[*Layers]
    columns: dict[str, tuple[str, ...]] | None = label()

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "layers", tuple(wired_parts(self, False)[0]))

    def forward(self, x: Any, ctx: Context) -> tuple[Output, SequentialCache[*Layers]]:
        caches = []
        for index, layer in enumerate(cast(Any, self.layers)):
            try:
                x, cache = forward_part(layer, index, x, ctx)
            except ShapeError as error:
                raise self._with_origin(error, index) from error.__cause__
            caches.append(cache)
            ctx = context_after(layer, ctx)
        return x, SequentialCache(tuple(caches))

    def backward(
        self, cache: SequentialCache[*Layers], grad: Any
    ) -> tuple[Output, "Sequential[*Layers]"]:
        if not isinstance(cache, SequentialCache) or len(cache.caches) != len(self.layers):
            raise TypeError("this cache is another layer's: pass the one that forward returned")
        grads = []
        for layer, layer_cache in zip(cast(Any, self.layers)[::-1], cache.caches[::-1]):
            grad, layer_grads = backward_part(layer, layer_cache, grad)
            grads.append(layer_grads)
        return grad, assemble(type(self), [tuple(grads[::-1])])

    def _with_origin(self, error: ShapeError, index: int) -> ShapeError:
        """Add to `error` which layer made the input that `layers[index]` refused."""
        mismatch = getattr(error, "mismatch", None)
        if mismatch and mismatch.layer is self.layers[index] and mismatch.is_about_input:
            before = assemble(Sequential, [self.layers[:index]])
            origin = before.flow(Flow(), layer_path(self) or "model").origin
            error.args = mismatch.coming_from(origin).error().args
        return error


def sequential(*layers: *Layers) -> Sequential[*Layers]:
    """Chain `layers`. Widths that do not chain are refused now, before any data."""
    return Sequential(layers)


@overload
def mlp(
    sizes: tuple[int, int, int],
    *,
    activation: Activation | None = ...,
    rng: Seed,
    dtype: DTypeLike = ...,
) -> Sequential[Linear, Activation, Linear]: ...
@overload
def mlp(
    sizes: tuple[int, int, int, int],
    *,
    activation: Activation | None = ...,
    rng: Seed,
    dtype: DTypeLike = ...,
) -> Sequential[Linear, Activation, Linear, Activation, Linear]: ...
@overload
def mlp(
    sizes: Sequence[int], *, activation: Activation | None = ..., rng: Seed, dtype: DTypeLike = ...
) -> Sequential[Linear, *tuple[Linear | Activation, ...], Linear]: ...
def mlp(
    sizes: Sequence[int],
    *,
    activation: Layer | None = None,
    rng: Seed,
    dtype: DTypeLike = np.float32,
) -> Any:
    """Linear layers of these widths, with `activation` (ReLU by default) between them.

    Type checkers know the first and the last layer, and all of them if `sizes` is a short tuple.
    """
    if len(sizes) < 2:
        raise ValueError(f"sizes needs an input and an output width, but is {list(sizes)}")
    generator = np.random.default_rng(rng)
    layers: list[Layer] = []
    for width, next_width in itertools.pairwise(sizes):
        layers += [Linear.init(width, next_width, rng=generator, dtype=dtype), activation or ReLU()]
    return sequential(*layers[:-1])
