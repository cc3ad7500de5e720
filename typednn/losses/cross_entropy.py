"""The loss for choosing one class of several."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from typednn.core.annotations import Array, Bool, DType, Float, Int, Real
from typednn.core.record import field, label, record
from typednn.core.settings import require_range
from typednn.losses.mean import (
    as_float,
    per_weight,
    require_shape,
    spread,
    weighted,
    weights_by_class,
)
from typednn.ops.require import require

if TYPE_CHECKING:
    ClassWeight = Array | Sequence[float] | Mapping[int, float]
else:
    ClassWeight = Float[Array, "classes"]  # `__post_init__` makes an array of a list

_LARGEST = {info.bits // 8: info.max for info in map(np.finfo, "efgd")}  # by size in bytes
_ROUNDING = 0.02  # in the sum of probabilities that were written with two decimals


@record
class CrossEntropyCache:
    excess: Float[Array, "*batch classes"]  # probs - onehot, each row times its weight
    total_weight: Float[Array, ""]


@record
class CrossEntropy:
    """The mean of -log softmax(logits)[label], or its expectation under given probabilities.

    Labels equal to `ignore_index` count for nothing. The options mean what they do in PyTorch, but
    classes are the last axis.
    """

    class_weight: ClassWeight | None = field(default=None, kw_only=True)
    ignore_index: int = field(default=-100, kw_only=True)
    label_smoothing: float = field(default=0.0, kw_only=True)
    # Set within a step of `fit` on labels, in case the step makes probabilities of them.
    divides_as_for_labels: bool | None = label()

    def __post_init__(self) -> None:
        require_range("label_smoothing", self.label_smoothing, 0, 1, high_allowed=True)
        if self.class_weight is not None:
            weights = weights_by_class("class_weight", self.class_weight)
            object.__setattr__(self, "class_weight", weights)

    def forward(
        self,
        logits: Float[Array, "*batch classes"],
        targets: Int[Array, "*batch"] | Float[Array, "*batch classes"],
        weight: Real[Array, "..."] | Bool[Array, "..."] | None = None,
    ) -> tuple[Float[Array, ""], CrossEntropyCache]:
        # A contrastive loss has as many classes as rows, and a last batch may have one.
        if logits.shape[-1] == 1 and (logits.shape, targets.shape) != ((1, 1), (1,)):
            raise ValueError(
                "CrossEntropy needs a logit for each class, but the model gives one, so the loss "
                "would always be 0. For one logit, use tn.BinaryCrossEntropy()."
            )
        logits = as_float(logits)
        wanted, row_weight, total_weight = self._weigh(targets, weight, logits)
        if weight is not None:
            logits = np.where(row_weight != 0, logits, 0)  # padding may hold anything
        # The three limits keep inf - inf and 0 / 0 out of rows with infinite logits.
        largest = _LARGEST[logits.itemsize]
        logits = np.minimum(logits, largest)
        shifted = logits - np.maximum.reduce(logits, axis=-1, keepdims=True, initial=-largest)
        exp = np.exp(shifted)
        total = np.add.reduce(exp, axis=-1, keepdims=True, initial=1e-20)
        surprise = np.log(total) - shifted
        loss = per_weight(weighted(surprise, wanted).sum(), total_weight)
        return loss, CrossEntropyCache(exp * (row_weight / total) - wanted, total_weight)

    def backward(self, cache: CrossEntropyCache) -> Float[Array, "*batch classes"]:
        return per_weight(cache.excess, cache.total_weight[()])

    def accuracy(self, logits: Array, targets: Array, weight: Array | None) -> tuple[Array, Array]:
        """The share of positions whose likeliest class is right, and their total weight."""
        labels = targets.argmax(axis=-1) if targets.dtype.kind == "f" else targets
        counts = self._counts(labels, weight)
        return per_weight(
            (counts * (logits.argmax(axis=-1) == labels)).sum(), counts.sum()
        ), counts.sum()

    def total_weight(self, targets: Array, weight: Array | None) -> Array:
        """What `forward` would give, for a step that does not report it."""
        if targets.dtype.kind == "f":
            counts = self._counts(np.full(targets.shape[:-1], self.ignore_index + 1), weight)
        else:
            counts = self._counts(targets, weight)
            if isinstance(self.class_weight, np.ndarray):
                # A label out of range is left for `forward` to name.
                labels = np.clip(targets, 0, len(self.class_weight) - 1)
                counts = counts * np.take(self.class_weight, labels)
        total: Array = counts.sum()
        return total

    def _counts(self, labels: Array, weight: Array | None) -> Array:
        counts: Array = (labels != self.ignore_index).astype(np.float64)
        return counts if weight is None else counts * spread(weight, labels.shape, counts.dtype)

    def _weigh(
        self, targets: Array, weight: Array | None, logits: Array
    ) -> tuple[Array, Array, Array]:
        """How much each log-probability counts, each row's sum of that, and the batch's weight."""
        shape, dtype = logits.shape, logits.dtype
        are_labels = targets.dtype.kind != "f"
        require_shape(self, "targets", targets, shape[:-1] if are_labels else shape)
        if weight is not None:
            weight = spread(weight, shape[:-1], dtype)[..., None]
        if are_labels:
            wanted, row_weight = self._one_hot(targets[..., None], weight, shape[-1], dtype)
            total_weight = row_weight.sum()
        else:
            wanted = weighted(targets.astype(dtype), weight)
            require(wanted >= 0, "targets are probabilities, so cannot hold {}", targets)
            row_weight = wanted.sum(axis=-1, keepdims=True)
            weight = np.ones((*shape[:-1], 1), dtype) if weight is None else weight
            require(
                np.abs(row_weight - weight) <= _ROUNDING * weight,
                "targets are probabilities, but a row of them adds up to {}. Pass labels as "
                "integers without a class axis; for several labels a row, use BinaryCrossEntropy.",
                per_weight(row_weight, weight),
            )
            total_weight = weight.sum()

        plain = wanted
        if self.label_smoothing:
            wanted = wanted + self.label_smoothing * (row_weight / shape[-1] - wanted)
        if isinstance(self.class_weight, np.ndarray):
            require_shape(self, "class_weight", self.class_weight, shape[-1:])
            class_weight = self.class_weight.astype(dtype)
            wanted = wanted * class_weight
            row_weight = wanted.sum(axis=-1, keepdims=True)
            if are_labels or self.divides_as_for_labels:
                total_weight = (plain * class_weight).sum()
        return wanted, row_weight, total_weight

    def _one_hot(
        self, labels: Array, weight: Array | None, classes: int, dtype: DType
    ) -> tuple[Array, Array]:
        """One-hot rows times their weights, and those weights."""
        counts = labels != self.ignore_index
        if weight is not None:
            counts &= weight != 0
        # As unsigned numbers, negative labels are out of range too.
        require(
            (labels.astype(np.uint64) < classes) >= counts,
            f"label {{}} is out of range: {classes} classes take 0 to {classes - 1}",
            labels,
        )
        row_weight = counts.astype(dtype) if weight is None else counts * weight
        return (labels == np.arange(classes)).astype(dtype) * row_weight, row_weight
