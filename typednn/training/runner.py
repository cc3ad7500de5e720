"""Taking a state through many batches, on any engine."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, Generic, Protocol

import numpy as np

from typednn.core.annotations import Array
from typednn.core.errors import TraceError
from typednn.core.freeze import freeze_scalar
from typednn.core.memo import Memo
from typednn.core.nodes import is_array
from typednn.core.record import replace
from typednn.core.running import frames, is_our_code
from typednn.core.signature import signature, spelled_out
from typednn.core.structure import Structure, structure_of
from typednn.engines.cache import traced
from typednn.engines.protocol import Engine, Loop, backend, require_engine, this_process
from typednn.graph.capture import Captured
from typednn.training.data import Batch, Data
from typednn.training.state import Model, TrainState
from typednn.training.step import position_weight, train_step, weighted_step


class StepFunction(Protocol[Model]):
    """Like `train_step`. It may return the batch's total weight as a third result."""

    def __call__(
        self, state: TrainState[Model], x: Any, y: Any, /
    ) -> tuple[TrainState[Model], Array] | tuple[TrainState[Model], Array, Array]: ...


def is_lead_process(engine: Engine) -> bool:
    """Whether this process writes checkpoints and draws the bar."""
    return this_process(engine).rank == 0


class Runner(Generic[Model]):
    """A step that cannot be compiled runs on NumPy, with one warning."""

    def __init__(
        self, state: TrainState[Model], step: StepFunction[Model] | None, engine: Engine
    ) -> None:
        require_engine(engine)
        self.engine = engine
        self._step: Callable[..., Any] = weighted_step if step in (None, train_step) else step
        self._layout = structure_of(state)
        self._state = state  # a loop, once there is one, runs ahead of it
        self.key, self.epoch = state.key, int(state.epoch)  # which settle the order of the data
        self._loop: Loop | None = None
        self._loop_epoch = self.epoch  # the count that the loop has been told of
        self._is_current = True  # whether `_state` has all of the loop's steps
        self._step_steers = False  # whether the step itself changes the key or the epoch count
        self._traces: Memo[object, Captured] = Memo(128)

    def state(self) -> TrainState[Model]:
        """The present state, which takes a copy if the engine has stepped it."""
        if self._loop is not None and not self._is_current:
            arrays = self._loop.arrays()
            if self._loop_epoch != self.epoch:
                arrays[_index(self._layout, "epoch")] = self._epoch_array()
            self._state, self._is_current = self._layout.build(arrays), True
        return self._state

    def finish_epoch(self) -> None:
        if self._loop is not None and not self._step_steers:
            self.epoch, self._is_current = self.epoch + 1, False
            return
        state = self.state()
        self._state = replace(state, epoch=state.epoch + 1)
        self.key, self.epoch, self._loop_epoch = state.key, int(self._state.epoch), -1

    def run(self, data: Data, batches: list[Array]) -> tuple[Array, Array]:
        """Train on arrays of shape (steps, batch, ...). Returns each step's loss and weight."""
        if self.engine == "numpy":
            return self._run_on_numpy(data, batches)
        if self._loop is not None and self._loop_epoch != self.epoch:
            self._loop.assign(_index(self._layout, "epoch"), self._epoch_array())
            self._loop_epoch = self.epoch
        try:
            captured = self._trace(data, batches)
        except Exception as error:
            refusal = error
        else:
            if self._loop is None:
                self._loop = backend(self.engine).start_loop(self._layout.flatten(self._state))
            self._is_current = False
            losses, weights = self._loop.run(captured, batches)
            return losses, weights
        self._state, self._loop, self.engine = self.state(), None, "numpy"
        # If the fault is in the step and not in tracing it, this raises the error on real arrays.
        reports = self._run_on_numpy(data, batches)
        warn_of_numpy(refusal)
        return reports

    def _epoch_array(self) -> Array:
        return freeze_scalar(self._state.epoch.dtype.type(self.epoch))

    def _run_on_numpy(self, data: Data, batches: list[Array]) -> tuple[Array, Array]:
        reports = []
        for batch in zip(*batches):
            self._state, *report = _take_step(self._step, self._state, data.batch(list(batch)))
            reports.append(report)
        losses, weights = np.array(reports, np.float64).T
        return losses, weights

    def _trace(self, data: Data, batches: list[Array]) -> Captured:
        key = data.layout, *[(array.shape[1:], array.dtype) for array in batches]
        captured = self._traces.get(key)
        if captured is None or (captured.outside and not captured.outside.is_unchanged()):
            example = data.batch([np.broadcast_to(x.dtype.type(0), x.shape[1:]) for x in batches])
            captured = traced(_repeatable_step, self._step, self._state, example)
            self._traces.remember(key, captured)
            inputs, outputs = captured.graph.inputs, captured.graph.outputs
            for index in (_index(self._layout, "key"), _index(self._layout, "epoch")):
                self._step_steers |= outputs[index] is not inputs[index]
        return captured


@functools.lru_cache(maxsize=64)
def _index(layout: Structure, path: str) -> int:
    return [leaf.path for leaf in layout.leaves].index(path)


def _take_step(
    step: Callable[..., Any], state: TrainState[Model], batch: Batch
) -> tuple[TrainState[Model], Array, Array]:
    given = {"mask": batch.mask, "sample_weight": batch.sample_weight}
    result = step(
        state, batch.x, batch.y, **{name: v for name, v in given.items() if v is not None}
    )
    if not (
        isinstance(result, tuple) and len(result) in (2, 3) and isinstance(result[0], TrainState)
    ):
        raise TypeError("step must return (state, loss) or (state, loss, total_weight)")
    new_state, loss, weight = result if len(result) == 3 else (*result, _total_weight(state, batch))
    loss, weight = (x if is_array(x) else np.asarray(x, np.float64) for x in (loss, weight))
    if loss.shape or weight.shape:
        raise TypeError(
            f"step must return one number as its loss, not an array of shape {loss.shape}"
        )
    return new_state, loss, weight


def _repeatable_step(
    step: Callable[..., Any], state: TrainState[Model], batch: Batch
) -> tuple[TrainState[Model], Array, Array]:
    result = _take_step(step, state, batch)
    if spelled_out(signature(result[0])) != spelled_out(signature(state)):
        raise TraceError(
            "cannot compile a step that changes the state's shapes, dtypes or settings"
        )
    return result


def _total_weight(state: TrainState[Model], batch: Batch) -> Any:
    """The weight of a batch whose step does not say."""
    weight = position_weight(state.model, batch.mask, batch.sample_weight)
    if hasattr(state.loss, "total_weight") and is_array(batch.y):
        return state.loss.total_weight(batch.y, weight)
    return structure_of(batch).leaves[0].shape[0] if weight is None else weight.sum()


def warn_of_numpy(refusal: Exception) -> None:
    depth = [is_our_code(frame.f_code) for frame in list(frames())].index(False)
    warnings.warn(
        f"running on NumPy, which is slower: {refusal}", RuntimeWarning, stacklevel=depth + 1
    )
