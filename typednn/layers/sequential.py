"""Layers in a row."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, TypeVarTuple, overload

import numpy as np
from numpy.typing import DTypeLike

from typednn.core.annotations import Array
from typednn.core.checked import require_cache
from typednn.core.errors import ShapeError
from typednn.core.flow import Flow, flow_through
from typednn.core.record import BUILT_IN_TYPES, assemble, label, record, replace
from typednn.core.running import layer_path
from typednn.layers.activations import ReLU
from typednn.layers.context import Context
from typednn.layers.linear import Linear
from typednn.layers.protocol import Layer, output_mask, refuse_shared_parameters, require_layer
from typednn.layers.results import both_gradients, output_and_cache
from typednn.layers.wiring import TwoWay, wired
from typednn.ops.random import Seed

Layers = TypeVarTuple("Layers")
if TYPE_CHECKING:
    import typing_extensions

    Activation = typing_extensions.TypeVar("Activation", bound=Layer, default=ReLU)
else:
    Activation = TypeVar("Activation")  # defaults need Python 3.13


@record
class SequentialCache(Generic[*Layers]):
    caches: tuple[object, ...]


@record
class Sequential(Generic[*Layers]):
    """Each layer's output is the next one's input.

    Once trained on data frames, it has their `columns` by place, such as `{"x": ("age", "size")}`.
    """

    layers: tuple[*Layers]
    columns: dict[str, tuple[str, ...]] | None = label()

    def __post_init__(self) -> None:
        for index, layer in enumerate(self._layers):
            require_layer(f"layers[{index}]", layer)
        refuse_shared_parameters(self)
        object.__setattr__(self, "layers", self._wired_layers(False)[0])

    def forward(self, x: Any, ctx: Context) -> tuple[Array, SequentialCache[*Layers]]:
        caches = []
        for index, layer in enumerate(self._layers):
            try:
                result: Any = layer.forward(x, ctx.child(index))
            except ShapeError as error:
                raise self._with_origin(error, index) from error.__cause__
            is_ours = type(layer) in BUILT_IN_TYPES
            x, cache = result if is_ours else output_and_cache(layer, x, ctx, result)
            caches.append(cache)
            if ctx.mask is not None:
                ctx = ctx.with_mask(output_mask(layer, ctx.mask))
        return x, SequentialCache(tuple(caches))

    def backward(
        self, cache: SequentialCache[*Layers], grad: Any
    ) -> tuple[Array, "Sequential[*Layers]"]:
        if not isinstance(cache, SequentialCache) or len(cache.caches) != len(self.layers):
            self._refuse_cache(cache)
        grads = []
        for layer, layer_cache in zip(self._layers[::-1], cache.caches[::-1]):
            result = layer.backward(layer_cache, grad)
            is_ours = type(layer) in BUILT_IN_TYPES
            grad, layer_grads = result if is_ours else both_gradients(layer, result)
            grads.append(layer_grads)
        return grad, assemble(type(self), [tuple(grads[::-1])])

    def output_mask(self, mask: Array | None) -> Array | None:
        for layer in self._layers:
            mask = output_mask(layer, mask)
        return mask

    def wired(self, two_way: TwoWay) -> tuple[Self, TwoWay]:
        layers, two_way = self._wired_layers(two_way)
        return replace(self, layers=layers), two_way

    def flow(self, flow: Flow, path: str) -> Flow:
        for index, layer in enumerate(self._layers):
            flow = flow_through(layer, flow, f"{path}.layers[{index}]")
        return flow

    def check_shapes(self) -> None:
        self.flow(Flow(), "model")

    @property
    def _layers(self) -> tuple[Layer, ...]:
        layers: Any = self.layers
        return layers  # type: ignore[no-any-return]

    def _wired_layers(self, two_way: TwoWay) -> tuple[tuple[Layer, ...], TwoWay]:
        layers = []
        for layer in self._layers:
            layer, two_way = wired(layer, two_way)
            layers.append(layer)
        return tuple(layers), two_way

    def _with_origin(self, error: ShapeError, index: int) -> ShapeError:
        """Add to `error` which layer made the input that `layers[index]` refused."""
        mismatch = getattr(error, "mismatch", None)
        if mismatch and mismatch.layer is self.layers[index] and mismatch.is_about_input:
            before = assemble(Sequential, [self.layers[:index]])
            origin = before.flow(Flow(), layer_path(self) or "model").origin
            error.args = mismatch.coming_from(origin).error().args
        return error

    def _refuse_cache(self, cache: object) -> None:
        if cache is None:
            require_cache(self)
        raise TypeError("this cache is another layer's: pass the one that forward returned")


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
