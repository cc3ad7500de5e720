"""What scikit-learn's perceptrons minimise, and a step on it."""

from typing import Any

import numpy as np

from typednn.core.annotations import Array, Float
from typednn.core.record import record
from typednn.core.structure import structure_of
from typednn.core.tree import with_arrays
from typednn.layers.protocol import backward, forward
from typednn.losses.binary import BinaryCrossEntropy
from typednn.losses.cross_entropy import CrossEntropy
from typednn.losses.mean import per_weight, shares, weighted
from typednn.losses.protocol import Loss
from typednn.losses.regression import MSE
from typednn.sklearn.network import Network
from typednn.training.state import TrainState, apply_gradients


@record
class PoissonCache:
    grad: Float[Array, "batch outputs"]
    total_weight: Float[Array, ""]


@record
class Poisson:
    """Half the mean Poisson deviance, of outputs that are the logarithms of rates."""

    def forward(
        self, outputs: Array, counts: Array, weight: Array | None = None
    ) -> tuple[Array, PoissonCache]:
        share, total_weight = shares(outputs, weight)
        excess = np.exp(outputs) - counts
        deviance = counts * (np.log(counts + (counts == 0)) - outputs) + excess
        return weighted(deviance, share).sum(), PoissonCache(weighted(excess, share), total_weight)

    def backward(self, cache: PoissonCache) -> Array:
        return cache.grad


@record
class Objective:
    """A loss of ours on scikit-learn's scale, which sums over outputs where ours takes the mean.

    `alpha` is an array, so another value never recompiles.
    """

    loss: Loss
    loss_scale: float
    grad_scale: float
    alpha: Float[Array, ""]

    @staticmethod
    def of(out_activation: str, outputs: int, alpha: float) -> "Objective":
        loss, loss_scale, grad_scale = _SCALED[out_activation](outputs)
        return Objective(loss, float(loss_scale), float(grad_scale), np.asarray(alpha, np.float64))

    def forward(
        self, outputs: Array, targets: Array, weight: Array | None = None
    ) -> tuple[Array, Any]:
        loss, cache = self.loss.forward(outputs, targets, weight=weight)
        return self.loss_scale * loss, cache

    def backward(self, cache: Any) -> Any:
        grad: Any = self.loss.backward(cache)
        return self.grad_scale * grad


# The squared error is reported as a mean over outputs, though its gradient is that of their sum.
_SCALED: dict[str, Any] = {
    "softmax": lambda outputs: (CrossEntropy(), 1, 1),
    "logistic": lambda outputs: (BinaryCrossEntropy(), outputs, outputs),
    "identity": lambda outputs: (MSE(), 0.5, outputs / 2),
    "exp": lambda outputs: (Poisson(), outputs, outputs),
}


def penalized_step(
    state: TrainState[Network],
    x: Any,
    y: Array,
    mask: Array | None = None,
    sample_weight: Array | None = None,
) -> tuple[TrainState[Network], Array, Array]:
    """`train_step`, with alpha / 2 * |weights|² / (the batch's total weight) added to the loss.

    In an epoch's mean loss a batch counts by its rows in `mask`, whatever they weigh.
    """
    objective: Any = state.loss
    outputs, cache = forward(state.model, x, state.context())
    weight = (
        sample_weight if mask is None else mask if sample_weight is None else sample_weight * mask
    )
    loss, loss_cache = objective.forward(outputs, y, weight)
    _, grads = backward(state.model, cache, objective.backward(loss_cache))

    total = loss_cache.total_weight
    decay = per_weight(objective.alpha * (total > 0), total).astype(outputs.dtype)
    layout = structure_of(state.model)
    gradients = layout.flatten(grads)
    for index, (leaf, array) in enumerate(zip(layout.leaves, layout.flatten(state.model))):
        if leaf.role == "weight":
            loss = loss + decay / 2 * np.vdot(array, array)
            gradients[index] = gradients[index] + decay * array
    rows = np.asarray(len(y)) if mask is None else mask.sum()
    return apply_gradients(state, with_arrays(grads, gradients)), loss, rows
