"""Guards on what a layer returns, for mistakes that would otherwise pass in silence."""

from typing import Any, NoReturn

from typednn.core.annotations import Array
from typednn.core.errors import ShapeError
from typednn.core.gradients import PURE
from typednn.core.nodes import is_array, is_layer
from typednn.core.running import calls_named, describe_layer
from typednn.core.structure import structure_of
from typednn.core.tree import all_marked
from typednn.core.verify import describe
from typednn.layers.context import Context


def output_and_cache(layer: object, x: object, ctx: Context, result: Any) -> tuple[Any, Any]:
    """A bare array of two rows would unpack as if it were the pair."""
    if not (isinstance(result, tuple | list) and len(result) == 2):
        _refuse(layer, "forward must return (output, cache)", result)
    if ctx.mask is not None:
        _require_same_positions(layer, ctx.mask, x, result[0])
    return result[0], result[1]


def both_gradients(layer: object, result: Any) -> tuple[Any, Any]:
    if not (isinstance(result, tuple | list) and len(result) == 2):
        _refuse(layer, "backward must return (the input's gradient, a layer of gradients)", result)
    if result[1] is None:
        _refuse(layer, "backward's second result is self if there is nothing to train", None)
    if result[1] is layer and (trained := structure_of(layer).trained) and not _is_frozen():
        raise TypeError(
            f"{describe_layer(layer)}: backward returns self, so {trained[0]} would be trained "
            "with its own value as its gradient. Return a new layer that holds the gradient, or "
            'mark a constant with tn.field(role="state").'
        )
    return result[0], all_marked(result[1], PURE)


def _is_frozen() -> bool:
    """Whether the running layer is inside one that trains nothing."""
    holders = [call.arguments[0] for call in calls_named("backward")]
    return any(is_layer(holder) and not structure_of(holder).trained for holder in holders)


def _require_same_positions(layer: object, mask: Array, x: Any, y: Any) -> None:
    """The mask passes through a layer without `output_mask`, so it must still be about `y`."""
    if hasattr(layer, "output_mask") or not (is_array(x) and is_array(y)):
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
