"""The one way in which a layer calls another.

The kit's layers write to no argument and return what they should. Any other is guarded.
"""

from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NoReturn, Protocol, TypeAlias, runtime_checkable

from typednn.core.annotations import Array
from typednn.core.calls import describe_layer, layer_path, method_of, parts_of, running
from typednn.core.dims import PartialShape
from typednn.core.dispatch import setting
from typednn.core.errors import ShapeError
from typednn.core.gradients import PURE
from typednn.core.nodes import is_array, is_layer, offers
from typednn.core.record import BUILT_IN_TYPES
from typednn.core.structure import structure_of
from typednn.core.tree import all_marked, map_arrays
from typednn.core.verify import describe
from typednn.layers.context import Context, as_mask

_Pair: TypeAlias = tuple[Any, Any]
_are_kept = ContextVar("typednn.caches", default=True)


@runtime_checkable
class HasOutputMask(Protocol):
    """A layer that shortens or removes the time axis."""

    def output_mask(self, mask: Array, /) -> Array | None:
        """Return which positions of the output are real, given those of the input."""


def output_mask(layer: object, mask: Array | None) -> Array | None:
    """Which positions of the layer's output are real, given those of its input."""
    mask = as_mask(mask)
    return layer.output_mask(mask) if mask is not None and offers(layer, HasOutputMask) else mask


def forward_part(layer: Any, name: str | int | None, x: Any, ctx: Context) -> _Pair:
    """`layer.forward`, whose random draws are those of the part with this `name`, if it has one."""
    ctx = ctx if name is None else ctx.child(name)
    if type(layer) in BUILT_IN_TYPES:
        return layer.forward(x, ctx)  # type: ignore[no-any-return]
    result = method_of(layer, "forward")(_copied(x), ctx)
    y, cache = _pair(layer, "forward must return (output, cache)", result)
    if ctx.mask is not None and not offers(layer, HasOutputMask):
        require_same_positions(layer, ctx.mask, x, y)
    return y, cache


def backward_part(layer: Any, cache: Any, grad: Any) -> _Pair:
    if type(layer) in BUILT_IN_TYPES:
        return layer.backward(cache, grad)  # type: ignore[no-any-return]
    result = method_of(layer, "backward")(cache, _copied(grad))
    rule = "backward must return (the input's gradient, a layer of gradients)"
    grad_x, grads = _pair(layer, rule, result)
    _require_gradients(layer, grads)
    return grad_x, all_marked(grads, PURE)


def keeping_caches(are_kept: bool) -> setting[bool]:
    """Says whether a gradient is expected. If not, a module's `forward` need not prepare one."""
    return setting(_are_kept, are_kept)


def caches_are_kept() -> bool:
    return _are_kept.get()


def context_after(layer: object, ctx: Context) -> Context:
    """For the layer that takes this one's output."""
    return ctx if ctx.mask is None else ctx.with_mask(output_mask(layer, ctx.mask))


def _require_gradients(layer: object, grads: object) -> None:
    if grads is None:
        _refuse(layer, "backward's second result is self if there is nothing to train", None)
    for step, part in _unchanged(layer, grads, ""):
        holders = [call.owner for call in running() if is_layer(call.owner)]
        if _is_trained(layer, step) and all(_is_trained(holder, "") for holder in holders):
            where = f"{layer_path(layer) or 'model'}{step} ({type(part).__name__})"
            raise TypeError(
                f"{where if step else describe_layer(layer)}: backward returns self, so "
                f"{structure_of(part).trained[0]} would be trained with its own value as its "
                "gradient. Return a new layer that holds the gradient, or mark a constant with "
                'tn.field(role="state").'
            )


def _copied(data: Any) -> Any:
    return map_arrays(lambda x: x.copy(), data)


def _pair(layer: object, rule: str, result: object) -> _Pair:
    """A bare array of two rows would unpack as if it were the pair."""
    if not (isinstance(result, tuple | list) and len(result) == 2):
        _refuse(layer, rule, result)
    return result[0], result[1]


def _unchanged(layer: object, grads: object, path: str) -> Iterator[tuple[str, object]]:
    """The layers, this one or those in it, that stand in the place of their own gradients."""
    if grads is layer:
        yield path, layer
    else:
        for (step, part), (_, part_grads) in zip(parts_of(layer), parts_of(grads)):
            yield from _unchanged(part, part_grads, path + step)


def _is_trained(layer: object, step: str) -> bool:
    return any(f".{path}".startswith(f"{step}.") for path in structure_of(layer).trained)


def require_same_positions(layer: object, mask: Array, x: Any, y: Any) -> None:
    """The mask passes through a layer without `output_mask`, so it must still be about `y`."""
    if not (is_array(x) and is_array(y)):
        return
    # With as many features as steps, the mask would fit an output that has lost its time axis.
    may_lack_time = (
        mask.ndim == y.ndim > 1 and x.shape == (*y.shape, y.shape[-1]) and x.shape[-1] > 1
    )
    if x.shape[: mask.ndim] == mask.shape and (y.shape[: mask.ndim] != mask.shape or may_lack_time):
        raise ShapeError(
            f"{describe_layer(layer)} turns {x.shape} into {y.shape}, so it needs a method "
            f"output_mask(self, mask) to say what becomes of the mask, {mask.shape}"
        )


def _refuse(layer: object, rule: str, found: object) -> NoReturn:
    raise TypeError(f"{describe_layer(layer)}: {rule}, but what it returns is {describe(found)}")


def require_gradient(layer: object, grad: Array, shape: PartialShape) -> None:
    if grad.shape != shape:
        raise ShapeError(
            f"{describe_layer(layer)}.backward: grad has shape {grad.shape}, "
            f"but the output had {shape}"
        )
