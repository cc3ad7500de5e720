"""One step of training."""

from typing import cast

from typednn.core.annotations import Array, Bool, Float
from typednn.core.errors import ShapeError
from typednn.layers.calls import output_mask
from typednn.layers.protocol import backward, forward
from typednn.losses.protocol import Loss, LossCache
from typednn.training.soundness import declared_weight, untrained_loss
from typednn.training.state import Model, TrainState, apply_gradients, require_state


def train_step(
    state: TrainState[Model],
    x: object,
    y: object,
    *,
    mask: Bool[Array, "..."] | None = None,
    sample_weight: Array | None = None,
) -> tuple[TrainState[Model], Float[Array, ""]]:
    """Train on one batch. Returns a new state, and the loss before the update."""
    return weighted_step(state, x, y, mask=mask, sample_weight=sample_weight)[:2]


def weighted_step(
    state: TrainState[Model],
    x: object,
    y: object,
    *,
    mask: Bool[Array, "..."] | None = None,
    sample_weight: Array | None = None,
) -> tuple[TrainState[Model], Float[Array, ""], Float[Array, ""]]:
    """`train_step`, with the batch's total weight as a third result."""
    require_state(state)
    if field := declared_weight(state.loss):
        raise untrained_loss(field)
    outputs, cache = forward(state.model, x, state.context(mask))
    loss, loss_cache = score(state.model, state.loss, outputs, y, mask, sample_weight)
    grad = state.loss.backward(loss_cache)
    _, grads = backward(state.model, cache, grad)
    new_state = apply_gradients(state, cast(Model, grads), weight=loss_cache.total_weight)
    return new_state, loss, loss_cache.total_weight


def score(
    model: object,
    loss: Loss,
    outputs: object,
    targets: object,
    mask: Array | None,
    sample_weight: Array | None,
) -> tuple[Float[Array, ""], LossCache]:
    """`loss.forward`, with padding given no weight."""
    weight = position_weight(model, mask, sample_weight)
    if weight is None:
        value, cache = loss.forward(outputs, targets)
    else:
        value, cache = loss.forward(outputs, targets, weight=weight)
    if not hasattr(cache, "total_weight"):
        raise TypeError(
            f"{type(loss).__name__}.forward must return a cache with a field total_weight: "
            "the number of samples, or the sum of their weights"
        )
    return value, cache


def position_weight(model: object, mask: Array | None, sample_weight: Array | None) -> Array | None:
    """The weight of each of the model's outputs: its sample's, or zero for padding."""
    mask = output_mask(model, mask)
    if mask is None or sample_weight is None:
        return sample_weight if mask is None else mask
    if sample_weight.shape != mask.shape[: sample_weight.ndim]:
        raise ShapeError(
            f"sample_weight has shape {sample_weight.shape}, "
            f"but must match the leading axes of the outputs' mask, {mask.shape}"
        )
    column = sample_weight.reshape(sample_weight.shape + (1,) * (mask.ndim - sample_weight.ndim))
    weight: Array = column * mask
    return weight
