"""Finding the step and the layer at which a run stopped being finite, by replaying it."""

import contextlib
import warnings
from typing import Any, Generic, NamedTuple

import numpy as np

from typednn.core.annotations import Array
from typednn.core.calls import Call, observing
from typednn.core.nodes import is_layer, walk
from typednn.core.record import replace
from typednn.core.structure import structure_of
from typednn.core.tree import leaves
from typednn.engines.protocol import Engine
from typednn.training.errors import DivergedError
from typednn.training.feeds import Feed, Piece, skipping
from typednn.training.idle import is_unchanged
from typednn.training.runner import Position, Runner, StepFunction
from typednn.training.state import Model, TrainState

_ADVICE = "Try a lower learning rate, tn.ClipByGlobalNorm, or inputs on a smaller scale."


class _Fault(NamedTuple):
    layer: str | None
    text: str
    is_overflow: bool = False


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
    """`good` is a state from before things went wrong, and `start` its place in its epoch."""

    def __init__(
        self,
        good: TrainState[Model],
        start: Position,
        step: StepFunction[Model] | None,
        engine: Engine,
    ) -> None:
        self._good, self._start, self._step, self._engine = good, start, step, engine

    def explain(
        self, feed: Feed, steps: int, suspect: Piece | None, broken: TrainState[Model]
    ) -> DivergedError:
        """The run was seen to be `broken` `steps` later; `suspect` is the batch with a bad loss."""
        state, batch, step = self._good, suspect, int(self._good.step) + steps - 1
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            with contextlib.suppress(ValueError):  # a source that is spent cannot be replayed
                if found := self._replay(feed, steps):
                    state, batch = found
                    step = int(state.step)
            fault = (batch and self._first_fault(state, batch)) or self._in_update(broken)
            fault = fault or _Fault(None, "the loss is not finite")
            advice = _ADVICE if fault.is_overflow else self._advice(state, step)
        error = DivergedError(
            f"training diverged at step {step}: {fault.text}. The last good state, after "
            f"{int(state.step)} steps, is this error's .state. {advice}"
        )
        error.step, error.layer, error.state, error.history = step, fault.layer, state, {}
        error.follows_update = advice == _ADVICE
        return error

    def _advice(self, state: TrainState[Model], step: int) -> str:
        """Unless an update overflows, only earlier ones can be to blame."""
        if step and (
            step != state.step or not is_unchanged(self._good.model, state.model) or self._good.step
        ):
            return _ADVICE
        held = [path for path, x in leaves(state.model).items() if not _is_finite(x)]
        if held:
            return f"No update came before it, and model.{held[0]} was not finite from the start."
        return "No update came before it: look at that code, and at the scale of the data."

    def _replay(self, feed: Feed, steps: int) -> tuple[TrainState[Model], Piece] | None:
        """The state before the first bad step, and that step's batch."""
        state, (key, taken, *_) = self._good, self._start
        while True:
            for piece in skipping(feed.replay(key, int(state.epoch)), taken):
                after = self._attempt(state, piece)
                if after is None:
                    return self._bisect(state, piece)
                state, steps = after, steps - piece.length
                if steps <= 0:
                    return None
            runner = Runner(state, self._step, "numpy")
            runner.finish_epoch()
            state, key, taken = runner.state(), state.key, 0

    def _bisect(self, state: TrainState[Model], piece: Piece) -> tuple[TrainState[Model], Piece]:
        while half := piece.length // 2:
            if after := self._attempt(state, piece.steps(slice(half))):
                state, piece = after, piece.steps(slice(half, None))
            else:
                piece = piece.steps(slice(half))
        return state, piece

    def _attempt(self, state: TrainState[Model], piece: Piece) -> TrainState[Model] | None:
        runner = Runner(replace(state, partway=None), self._step, self._engine)
        while runner.position.steps < piece.length:
            runner.run(piece.steps(slice(runner.position.steps, None)))
        after = runner.state()
        is_finite = np.isfinite(runner.position.loss)
        return after if is_finite and not broken_array(after.model, state.model) else None

    def _first_fault(self, state: TrainState[Model], batch: Piece) -> _Fault | None:
        """Takes the step on NumPy, and looks at what each layer returns."""
        layout = structure_of(state)
        state = layout.build(layout.flatten(state))  # so that no layer stands at two places
        runner = Runner(state, self._step, "numpy")
        faults: list[_Fault] = []

        def inspect(call: Call, result: Any) -> None:
            if faults or not (
                is_layer(call.owner) and (call.is_forward or call.method == "backward")
            ):
                return
            values = call.output(result) if call.is_forward else result
            if not all(map(_is_finite, leaves(values).values())) and (path := call.path_in(state)):
                what = "an output" if call.is_forward else "a gradient"
                faults.append(_blame(path[1:], call.owner, f"gave {what} that is not finite"))

        with observing(inspect):
            runner.run(batch)
        return faults[0] if faults else self._in_update(runner.state())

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
        fault = _blame(path, layer, f"was updated to a {name} that is not finite")
        return fault._replace(is_overflow=bool(np.isinf(leaves(broken.model)[array]).any()))


def _blame(path: str, layer: object, deed: str) -> _Fault:
    return _Fault(path, f"{path} ({type(layer).__name__}) {deed}")
