"""What a loss is."""

from typing import Any, Protocol, runtime_checkable

from typednn.core.annotations import Array, Float


class LossCache(Protocol):
    @property
    def total_weight(self) -> Float[Array, ""]:
        """What the loss is a mean over: the number of samples, or the sum of their weights."""


@runtime_checkable
class Loss(Protocol):
    """Any record with these two methods.

    A loss for classes may add `accuracy(outputs, targets, weight)`, which returns the share that is
    right and its total weight, for `evaluate` to report.
    """

    def forward(
        self, outputs: Any, targets: Any, /, weight: Array | None = None
    ) -> tuple[Float[Array, ""], LossCache]:
        """Return the mean loss, and a cache of whatever `backward` will need."""

    def backward(self, cache: Any, /) -> object:
        """Return the gradient of the mean loss with respect to the outputs."""
