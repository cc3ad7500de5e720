"""A plain function as a loss."""

import inspect
from typing import Any

import numpy as np

from typednn.core.annotations import Array, Float, Shape
from typednn.core.errors import ShapeError
from typednn.core.nodes import is_array, is_layer
from typednn.core.record import record
from typednn.core.report import reshape_advice
from typednn.core.tree import leaves, map_arrays
from typednn.core.verify import describe
from typednn.derive.recording import DerivedCache, gradients, recorded
from typednn.derive.scope import for_a_function, marking_only
from typednn.graph.node import Graph
from typednn.graph.primitives import Elementwise
from typednn.layers.calls import caches_are_kept
from typednn.losses.mean import as_float, shares, weighted
from typednn.losses.protocol import Loss


@record
class FunctionLossCache:
    derived: object  # or the arguments, if no gradient was expected
    total_weight: Float[Array, ""]


@record
class FunctionLoss:
    """The mean of `function(outputs, targets)`: one value a row or position, or one number."""

    function: object

    def __call__(self, outputs: Any, targets: Any) -> Any:
        return self.function(outputs, targets)  # type: ignore[operator]

    def forward(
        self, outputs: Any, targets: Any, weight: Array | None = None
    ) -> tuple[Float[Array, ""], FunctionLossCache]:
        if not (caches_are_kept() or _may_cross(outputs, targets)):
            mean, total = self._mean(outputs, targets, weight)
            return mean, FunctionLossCache((outputs, targets, weight), total)
        return self._recorded(outputs, targets, weight)

    def backward(self, cache: FunctionLossCache) -> Any:
        derived: Any = cache.derived
        if not isinstance(derived, DerivedCache):
            derived = self._recorded(*derived)[1].derived
        with marking_only():
            seed = np.ones((), derived.steps.results.leaves[0].dtype)
            return gradients(derived.steps, derived.values, [seed])[0]

    def _recorded(self, outputs: Any, *rest: Any) -> tuple[Array, FunctionLossCache]:
        with for_a_function():
            (mean, total), trail = recorded(lambda outputs: self._mean(outputs, *rest), outputs)
        if _may_cross(outputs, rest[0]):
            self._refuse_crossing(trail.steps.graph, outputs.shape, rest[0].shape)
        return mean, FunctionLossCache(DerivedCache(*trail), total)

    def _refuse_crossing(self, graph: Graph, outputs: Shape, targets: Shape) -> None:
        """A mean would hide that every output has met every target."""
        constants = set(graph.inputs[1:])
        for node in graph.nodes:
            found = {(arg.shape, arg in constants) for arg in node.args}
            if isinstance(node.op, Elementwise) and found >= {(outputs, False), (targets, True)}:
                problem = (
                    f"the loss {_name(self.function)} broadcasts outputs of shape {outputs} "
                    f"against targets of shape {targets}, and so compares all pairs"
                )
                raise ShapeError("\n".join([problem, *reshape_advice("y", targets, outputs)]))

    def _mean(self, outputs: Any, targets: Any, weight: Array | None) -> tuple[Array, Array]:
        name, shapes = _name(self.function), [x.shape for x in leaves(outputs).values()]
        if weight is not None:
            targets = map_arrays(lambda y: _without_junk(y, weight), targets)
        with np.errstate(all="ignore" if weight is not None else None):
            values: Any = self(outputs, targets)
        values = np.float64(values) if type(values) is float else values
        if not is_array(values):
            raise TypeError(f"the loss {name} must return an array, but gives {describe(values)}")
        values = as_float(values)
        if not values.ndim and weight is None:
            return values, np.asarray(shapes[0][0] if shapes[0] else 1, values.dtype)
        if weight is not None and values.shape[: weight.ndim] != weight.shape:
            raise ShapeError(
                f"the loss {name} gives shape {values.shape}, so masks and weights of shape "
                f"{weight.shape} cannot count: return one value for each of those, not their mean"
            )
        if all(values.shape != shape[: values.ndim] for shape in shapes):
            raise ShapeError(
                f"the loss {name} gives shape {values.shape} for outputs of shape "
                f"{' and '.join(map(str, shapes))}: it must give one value a row or position. "
                "Have the outputs and the targets been broadcast against each other?"
            )
        # With the outputs' own shape, its last axis holds features, as for MSE.
        has_features = values.shape in shapes and getattr(weight, "ndim", 0) < values.ndim
        values = values if has_features else values[..., None]
        share, total = shares(values, weight)
        return (values * share if weight is None else weighted(values, share)).sum(), total


def _may_cross(outputs: Any, targets: Any) -> bool:
    """As (n, 1) and (n,) do."""
    if not (is_array(outputs) and is_array(targets)):
        return False
    short, long = sorted([outputs.shape, targets.shape], key=len)
    return bool(long == (*short, 1) and targets.size > 1)


def _without_junk(targets: Array, weight: Array) -> Array:
    """Padding may hold a label that is out of range, or NaN."""
    if targets.shape[: weight.ndim] != weight.shape or targets.dtype.kind == "b":
        return targets
    counts = weight.reshape(weight.shape + (1,) * (targets.ndim - weight.ndim)) != 0
    if targets.dtype.kind == "f":
        counts = counts | np.isfinite(targets)
    return np.where(counts, targets, 0)


def _name(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def as_loss(loss: Any) -> Any:
    """A function becomes a loss. Anything else stays, for its user to accept or refuse."""
    is_function = callable(loss) and not (inspect.isclass(loss) or is_layer(loss))
    return FunctionLoss(loss) if is_function and not isinstance(loss, Loss) else loss
