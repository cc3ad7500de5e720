"""The loss for answers of yes or no."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from typednn.core.annotations import Array, Bool, Float, Real
from typednn.core.record import field, record
from typednn.losses.mean import as_float, require_shape, shares, weighted, weights_by_class
from typednn.ops.logistic import sigmoid
from typednn.ops.require import require

if TYPE_CHECKING:
    PositiveWeight = Array | Sequence[float] | float
else:
    PositiveWeight = Float[Array, "..."]  # `__post_init__` makes an array of a number or a list


@record
class BinaryCache:
    grad: Float[Array, "*shape"]
    total_weight: Float[Array, ""]


@record
class BinaryCrossEntropy:
    """The mean of -target * log(p) - (1 - target) * log(1 - p), where p = sigmoid(logit).

    `pos_weight`, one number or one for each label on the last axis, scales the first term.
    """

    pos_weight: PositiveWeight | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.pos_weight is not None:
            given: Any = self.pos_weight
            if hasattr(given, "iloc") and given.index.dtype.kind not in "iu":
                given = given.to_numpy()  # as from a frame of labels, in its columns' order
            object.__setattr__(self, "pos_weight", weights_by_class("pos_weight", given))

    def forward(
        self,
        logits: Float[Array, "*shape"],
        targets: Real[Array, "*shape"] | Bool[Array, "*shape"],
        weight: Real[Array, "..."] | Bool[Array, "..."] | None = None,
    ) -> tuple[Float[Array, ""], BinaryCache]:
        require_shape(self, "targets", targets, logits.shape)
        logits = as_float(logits)
        share, total_weight = shares(logits, weight)
        wanted = targets.astype(logits.dtype)
        if weight is not None:  # padding may hold anything
            logits, wanted = np.where(share != 0, logits, 0), np.where(share != 0, wanted, 0)
        require((wanted >= 0) & (wanted <= 1), "target {} is not between 0 and 1", wanted)
        yes, no = share * wanted, share * (1 - wanted)
        if isinstance(self.pos_weight, np.ndarray):
            if self.pos_weight.size != 1:
                require_shape(self, "pos_weight", self.pos_weight, logits.shape[1:][-1:])
            yes = yes * self.pos_weight.astype(logits.dtype).squeeze()
        # -log(sigmoid(x)) = max(-x, 0) + log(1 + exp(-|x|)), which cannot overflow.
        # One test decides the maximum and |x|, so that derived gradients are right at 0 too.
        is_yes = logits >= 0
        size = np.where(is_yes, logits, -logits)
        losses = weighted(size, np.where(is_yes, no, yes))
        loss = (losses + (yes + no) * np.log1p(np.exp(-size))).sum()
        return loss, BinaryCache(no * sigmoid(logits) - yes * sigmoid(-logits), total_weight)

    def backward(self, cache: BinaryCache) -> Float[Array, "*shape"]:
        return cache.grad

    def accuracy(self, logits: Array, targets: Array, weight: Array | None) -> tuple[Array, Array]:
        """The share of answers on the right side of one half, and their total weight."""
        right = ((logits > 0) == (targets > 0.5)).astype(np.float64)
        share, total_weight = shares(right, weight)
        total = right.sum() * share if weight is None else (right * share).sum()
        return total, total_weight
