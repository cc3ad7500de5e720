"""What an optimizer is."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

from typednn.core.annotations import Array, Float, Int

# A model's trainable arrays, by their paths in `tn.leaves`.
Parameters: TypeAlias = Mapping[str, Array]


class Step(NamedTuple):
    """What an optimizer may know of a step besides its gradients."""

    index: Int[Array, ""]  # type: ignore[assignment]  # the number of earlier steps
    weight: Float[Array, ""] | None  # the batch's total weight, if the step gave it
    decayed: frozenset[str]  # the paths that weight decay applies to


@runtime_checkable
class Optimizer(Protocol):
    """Any record with these two methods. Its state is any tree of arrays."""

    def init(self, params: Parameters, /) -> object:
        """Return the state before the first step."""

    def update(
        self, params: Parameters, grads: Parameters, state: Any, step: Step, /
    ) -> tuple[Parameters, object]:
        """Return the new parameters and the new state."""
