"""What a loss is."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias, runtime_checkable

from typednn.core.annotations import Array, Float

# Of the outputs and the targets: one value a row or position, or one number.
LossFunction: TypeAlias = Callable[[Any, Any], Any]


class LossCache(Protocol):
    @property
    def total_weight(self) -> Float[Array, ""]:
        """What the loss is a mean over: the number of samples, or the sum of their weights."""


@runtime_checkable
class Loss(Protocol):
    """Any record with these two methods.

    It may also be a `HasAccuracy` or a `HasTotalWeight`.
    """

    def forward(
        self, outputs: Any, targets: Any, /, weight: Array | None = None
    ) -> tuple[Float[Array, ""], LossCache]:
        """Return the mean loss, and a cache of whatever `backward` will need."""

    def backward(self, cache: Any, /) -> object:
        """Return the gradient of the mean loss with respect to the outputs."""


@runtime_checkable
class HasAccuracy(Protocol):
    """A loss for classes, for which `evaluate` and validation report the accuracy too."""

    def accuracy(self, outputs: Any, targets: Any, weight: Array | None, /) -> tuple[Array, Array]:
        """Return the share that is right, and the total weight that it is a share of."""


@runtime_checkable
class HasTotalWeight(Protocol):
    """A loss in which the targets decide what counts, as when some labels are ignored."""

    def total_weight(self, targets: Any, weight: Array | None, /) -> Array:
        """Return what `forward` would put in its cache, without the outputs."""
