"""Finding the step and the layer at which a run stopped being finite, by replaying it."""

import contextlib
from typing import Any, Generic, NamedTuple

import numpy as np

from typednn.core.annotations import Array
from typednn.core.nodes import is_layer, path_to, walk
from typednn.core.record import replace
from typednn.core.running import returns_of
from typednn.core.structure import distinct_copy, structure_of
from typednn.core.tree import leaves
from typednn.engines.protocol import Engine
from typednn.training.errors import DivergedError
from typednn.training.feeds import Feed, Piece
from typednn.training.runner import Runner, StepFunction
from typednn.training.state import Model, TrainState


class _Fault(NamedTuple):
    layer: str | None
    text: str


def counted(losses: Array, weights: Array) -> Array:
    """Each step's weight * loss. A batch without weight has no loss, whatever its step says."""
    product: Array = np.multiply(np.where(weights, losses, 0), weights, dtype=np.float64)
    return product


def broken_array(model: object, earlier: object) -> str | None:
    """The path of the first array that has stopped being finite."""
    layout = structure_of(model)
    for leaf, array in zip(layout.leaves, layout.flatten(model)):
        # A model may hold infinities on purpose, as in a fixed attention mask.
        if not _is_finite(array) and _is_finite(leaves(earlier).get(leaf.path, np.zeros(()))):
            return leaf.path
    return None


def _is_finite(array: Array) -> bool:
    return array.dtype.kind != "f" or np.count_nonzero(np.isfinite(array)) == array.size


class Divergence(Generic[Model]):
    """`good` is the state at the start of an epoch before things went wrong."""

    def __init__(
        self, good: TrainState[Model], step: StepFunction[Model] | None, engine: Engine
    ) -> None:
        self._good, self._step, self._engine = good, step, engine

    def explain(
        self, feed: Feed, steps: int, suspect: Piece | None, broken: TrainState[Model]
    ) -> DivergedError:
        """The run was seen to be `broken` `steps` later; `suspect` is the batch with a bad loss."""
        state, batch, step = self._good, suspect, int(self._good.step) + steps - 1
        with np.errstate(all="ignore"):
            with contextlib.suppress(ValueError):  # a source that is spent cannot be replayed
                if found := self._replay(feed, steps):
                    state, batch = found
                    step = int(state.step)
            fault = (batch and self._first_fault(state, batch)) or self._in_update(broken)
        fault = fault or _Fault(None, "the loss is not finite")
        error = DivergedError(
            f"training diverged at step {step}: {fault.text}. The last good state, after "
            f"{int(state.step)} steps, is this error's .state. Try a lower learning rate, "
            "tn.ClipByGlobalNorm, or inputs on a smaller scale."
        )
        error.step, error.layer, error.state, error.history = step, fault.layer, state, {}
        return error

    def _replay(self, feed: Feed, steps: int) -> tuple[TrainState[Model], Piece] | None:
        """The state before the first bad step, and that step's batch."""
        state = self._good
        while True:
            for piece in feed.replay(state.key, int(state.epoch)):
                after = self._attempt(state, piece)
                if after is None:
                    return self._bisect(state, piece)
                state, steps = after, steps - len(piece.arrays[0])
                if steps <= 0:
                    return None
            state = replace(state, epoch=state.epoch + 1)

    def _bisect(self, state: TrainState[Model], piece: Piece) -> tuple[TrainState[Model], Piece]:
        while half := len(piece.arrays[0]) // 2:
            if after := self._attempt(state, piece.steps(slice(half))):
                state, piece = after, piece.steps(slice(half, None))
            else:
                piece = piece.steps(slice(half))
        return state, piece

    def _attempt(self, state: TrainState[Model], piece: Piece) -> TrainState[Model] | None:
        runner = Runner(state, self._step, self._engine)
        losses_are_finite = _is_finite(counted(*runner.run(piece.data, piece.arrays)))
        after = runner.state()
        return after if losses_are_finite and not broken_array(after.model, state.model) else None

    def _first_fault(self, state: TrainState[Model], batch: Piece) -> _Fault | None:
        """Takes the step on NumPy, and looks at what each layer returns."""
        state = distinct_copy(state)
        runner = Runner(state, self._step, "numpy")
        returns = returns_of(lambda: runner.run(batch.data, batch.arrays), "forward", "backward")
        for call, result in returns:
            layer, is_forward = call.arguments[0], call.function == "forward"
            path = path_to(state, layer) if is_layer(layer) else None
            values = result[0] if is_forward and isinstance(result, tuple) else result
            if path and not all(map(_is_finite, leaves(values).values())):
                what = "an output" if is_forward else "a gradient"
                return _blame(path[1:], layer, f"gave {what} that is not finite")
        return self._in_update(runner.state())

    def _in_update(self, broken: TrainState[Any]) -> _Fault | None:
        array = broken_array(broken.model, self._good.model)
        if array is None:
            return None
        path, layer = [
            (path, node)
            for path, node in walk(broken.model, "model")
            if is_layer(node) and f"model.{array}".startswith(f"{path}.")
        ][-1]
        name = f"model.{array}".removeprefix(f"{path}.")
        return _blame(path, layer, f"was updated to a {name} that is not finite")


def _blame(path: str, layer: object, deed: str) -> _Fault:
    return _Fault(path, f"{path} ({type(layer).__name__}) {deed}")
