"""What a layer is, and the two functions that run one."""

import functools
from typing import Any, ClassVar, Protocol, Self, TypeVar, runtime_checkable

import numpy as np

from typednn.core.annotations import DType
from typednn.core.calls import current_hook
from typednn.core.checked import require_cache
from typednn.core.nodes import is_array, is_layer, walk
from typednn.core.structure import structure_of
from typednn.core.tree import map_arrays
from typednn.core.verify import describe
from typednn.layers.calls import backward_part, forward_part, keeping_caches
from typednn.layers.context import Context
from typednn.layers.masks import only, real_elements, with_finite_padding

Cache = TypeVar("Cache")
Output = TypeVar("Output")
Grads = TypeVar("Grads")
Cache_co = TypeVar("Cache_co", covariant=True)
Cache_contra = TypeVar("Cache_contra", contravariant=True)
Array_co = TypeVar("Array_co", covariant=True)
Grads_co = TypeVar("Grads_co", covariant=True)


@runtime_checkable
class Layer(Protocol):
    """Any record with these two methods.

    It may also be a `HasOutputMask`, a `HasMinBatchSize` or a `HasFlow`.
    """

    def forward(self, x: Any, ctx: Context, /) -> tuple[object, object]:
        """Return the output, and a cache of whatever `backward` will need."""

    def backward(self, cache: Any, grad: Any, /) -> tuple[object, Self]:
        """Return the gradient of the input, and a layer of this type that holds the others."""


@runtime_checkable
class HasMinBatchSize(Protocol):
    """A layer that needs several rows at once. A shorter last batch joins the one before it."""

    min_batch_size: ClassVar[int]


class HasForward(Protocol[Array_co, Cache_co]):
    def forward(self, x: Any, ctx: Context, /) -> tuple[Array_co, Cache_co]: ...


class HasBackward(Protocol[Cache_contra, Array_co, Grads_co]):
    def backward(self, cache: Cache_contra, grad: Any, /) -> tuple[Array_co, Grads_co]: ...


def forward(
    layer: HasForward[Output, Cache], x: object, ctx: Context | None = None
) -> tuple[Output, Cache]:
    """Run `layer` on `x`; without a context, in evaluation mode.

    Floating-point inputs and outputs take the dtype of the layer's parameters. Padding becomes
    zero: a NaN there would reach the weights' gradients, even when multiplied by zero.
    """
    if not hasattr(layer, "forward"):
        require_layer("the model", layer)
    y, cache = forward_part(layer, None, *prepared(layer, x, ctx))
    return in_precision(structure_of(layer).precision, y), cache


def prepared(layer: object, x: Any, ctx: Context | None) -> tuple[Any, Context]:
    hook = current_hook()
    ctx = hook.context(x, ctx) if hook else ctx
    if ctx is None:
        ctx = _evaluation()
    elif not isinstance(ctx, Context):
        raise TypeError(f"ctx must be state.context() or a tn.Context, but is {describe(ctx)}")
    if ctx.mask is None or (hook and not hook.clears_padding):
        pass
    elif not is_array(x):
        x = map_arrays(functools.partial(with_finite_padding, ctx.mask), x)
    elif isinstance(x, np.ndarray) and x.dtype.kind == "f":
        x = only(real_elements(layer, ctx, x), x)
    return in_precision(structure_of(layer).precision, x), ctx


class KitLayer:
    """`layer(x, ctx)` is the output of `tn.forward`."""

    def __call__(self: HasForward[Output, object], x: object, ctx: Context | None = None) -> Output:
        with keeping_caches(False):
            return forward(self, x, ctx)[0]


def backward(
    layer: HasBackward[Cache, Output, Grads], cache: Cache, grad: object
) -> tuple[Output, Grads]:
    """The gradients of the input and of the parameters, given that of the output."""
    if cache is None:
        require_cache(layer)
    layout = structure_of(layer)
    grad = in_precision(layout.precision, grad)
    grad_x, grads = backward_part(layer, cache, grad)
    if structure_of(grads).leaves != layout.leaves:  # as after dividing by `np.sqrt(4)`, a float64
        grads = in_precision(layout.precision, grads)
    return in_precision(layout.precision, grad_x), grads


@functools.cache
def _evaluation() -> Context:
    return Context()


def in_precision(dtype: DType | None, data: Any) -> Any:
    if dtype is None or (type(data) is np.ndarray and data.dtype == dtype):
        return data
    return map_arrays(lambda x: x.astype(dtype, copy=False) if x.dtype.kind == "f" else x, data)


def require_layer(name: str, layer: object) -> None:
    if isinstance(layer, type):
        advice = ".init(...)" if hasattr(layer, "init") else "()"
        raise TypeError(f"{name} is a class: did you mean {layer.__name__}{advice}?")
    if is_layer(getattr(layer, "model", None)) and not is_layer(layer):
        raise TypeError(f"{name} is a {type(layer).__name__}: did you mean its .model?")
    if not (is_layer(layer) and hasattr(layer, "backward")):
        raise TypeError(
            f"{name} is of type {type(layer).__name__}, "
            "but a layer is a @tn.record with the methods forward and backward"
        )


def refuse_shared_parameters(model: object) -> None:
    """Two uses of one record would be trained apart, which is never what was meant."""
    first_use: dict[int, str] = {}
    for path, node in walk(model, "model"):
        owns_arrays = hasattr(node, "_field_names") and any(map(is_array, vars(node).values()))
        if owns_arrays and first_use.setdefault(id(node), path) != path:
            raise ValueError(
                f"{first_use[id(node)]} and {path} are the same {type(node).__name__}, and its two "
                "copies would drift apart in training. Call init for each; or, to tie weights, "
                "let one record own them and sum both gradients."
            )
