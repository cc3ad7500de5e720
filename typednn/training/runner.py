"""Taking a state through many batches, on any engine."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, Protocol

import numpy as np

from typednn.core.annotations import Array
from typednn.core.errors import TraceError
from typednn.core.freeze import freeze_scalar
from typednn.core.nodes import is_array
from typednn.core.record import replace
from typednn.core.signature import signature, spelled_out
from typednn.core.structure import Structure, structure_of
from typednn.core.tree import in_native_order, in_order_of
from typednn.engines.choice import Payoff
from typednn.engines.protocol import Engine, Loop, backend, placement, require_engine
from typednn.graph.capture import Captured
from typednn.training import weights
from typednn.training.columns import remembering
from typednn.training.data import Batch, Data
from typednn.training.feeds import Piece
from typednn.training.signals import Signals
from typednn.training.state import Model, TrainState
from typednn.training.step import train_step, weighted_step
from typednn.training.traces import (
    Traces,
    possible_effects,
    raise_if_our_bug,
    rehearse,
    warn_of_numpy,
)

_SECONDS_A_CALL = 0.1  # of work, by `Payoff`, for which a signal may have to wait


class StepFunction(Protocol[Model]):
    """Like `train_step`. It may return the batch's total weight as a third result."""

    def __call__(
        self, state: TrainState[Model], x: Any, y: Any, /
    ) -> tuple[TrainState[Model], Array] | tuple[TrainState[Model], Array, Array]: ...


class Position(NamedTuple):
    """How far an epoch has come."""

    key: Array  # at its start, which settles the order of the data
    steps: int = 0
    loss: float = 0.0  # the sum of weight * loss
    weight: float = 0.0
    plan: object = None  # whatever else settles the batches

    @staticmethod
    def of(state: TrainState[Any]) -> "Position":
        noted: Any = state.partway
        if not noted or (noted["step"], noted["epoch"]) != (state.step, state.epoch):
            return Position(state.key)
        steps, loss, weight = noted["sums"]
        return Position(np.array(noted["key"], np.uint32), steps, loss, weight, noted["plan"])

    def noted_in(self, state: TrainState[Model]) -> TrainState[Model]:
        """As plain numbers, so that the state has the arrays of any other."""
        counts = {"step": int(state.step), "epoch": int(state.epoch)}
        noted = counts | {"key": self.key.tolist(), "sums": self[1:4], "plan": self.plan}
        return replace(state, partway=noted) if self.steps else state

    def after(self, losses: Array, weights: Array) -> "Position":
        """Added in order, so that the sums do not depend on where a run was broken off."""
        loss, weight = self.loss, self.weight
        if len(losses) > 64:
            loss = float(np.append(loss, counted(losses, weights)).cumsum()[-1])
            weight = float(np.append(weight, weights).cumsum(dtype=np.float64)[-1])
        else:  # for a few steps Python is the quicker
            for value, share in zip(losses.tolist(), weights.tolist()):
                if share:
                    loss, weight = loss + value * share, weight + share
        return Position(self.key, self.steps + len(losses), loss, weight, self.plan)


def counted(losses: Array, weights: Array) -> Array:
    """Each step's weight * loss. A batch without weight has no loss, whatever its step says."""
    product: Array = np.multiply(np.where(weights, losses, 0), weights, dtype=np.float64)
    return product


class Runner(Generic[Model]):
    """A step that cannot be compiled runs on NumPy, with one warning."""

    def __init__(
        self,
        state: TrainState[Model],
        step: StepFunction[Model] | None,
        engine: Engine,
        traces: Traces | None = None,
        signals: Signals | None = None,
    ) -> None:
        require_engine(engine)
        self.engine, self.epoch, self.position = engine, int(state.epoch), Position.of(state)
        self.is_sound = True  # unless the engine was stopped among its steps
        self.has_run_python = False  # which may have had effects, and so must not run again
        self._step: Callable[..., Any] = weighted_step if step in (None, train_step) else step
        self._traces, self._signals = traces or Traces(), signals or Signals()
        self._means = weights.MeanWeight(state.weights_seen)
        self._step_steers = False  # whether the step itself changes the key or the epoch count
        self._have_changed: set[Hashable] = set()  # the kinds of batch that changed Python's state
        self._columns: object = {}
        if state.weights_seen is not None or state.partway:  # which are no business of a step
            state = replace(state, weights_seen=None, partway=None)
        self._start_from(in_native_order(state))

    def _start_from(self, state: TrainState[Model]) -> None:
        self._state = state  # a loop, once there is one, runs ahead of it
        self._loop: Loop | None = None
        self._loop_epoch = self.epoch  # the count that the loop has been told of
        self._is_current = True  # whether `_state` has all of the loop's steps

    def state(self) -> TrainState[Model]:
        """The present state, which takes a copy if the engine has stepped it."""
        state, seen = self._bare_state(), self._means.seen
        return state if seen is None else replace(state, weights_seen=seen)

    def _bare_state(self) -> TrainState[Model]:
        if self._loop is not None and not self._is_current:
            with self._signals:
                layout, arrays = structure_of(self._state), self._loop.arrays()
                if self._loop_epoch != self.epoch:
                    arrays[_index(layout, "epoch")] = self._epoch_array()
                self._state, self._is_current = layout.build(arrays), True
        return self._state

    def finish_epoch(self) -> None:
        key = self.position.key
        if self._loop is not None and not self._step_steers:
            self.epoch, self._is_current = self.epoch + 1, False
        else:
            state = self._bare_state()
            self._state = replace(state, epoch=state.epoch + 1)
            key, self.epoch, self._loop_epoch = state.key, int(self._state.epoch), -1
        self.position = Position(key)
        self._means.finish_epoch()

    def run(self, piece: Piece) -> tuple[Array, Array]:
        """Take the piece's first steps, one at least. Returns each one's loss and weight."""
        if piece.data.columns != self._columns:
            self._remember(piece.data)
        mean = self._means.for_steps(self._state, piece)
        if self.engine == "numpy":
            return self._adopt(_take_step(self._step, self._state, *_first_batch(piece, mean)))
        forms = [(array.shape[1:], array.dtype) for array in piece.arrays]
        key = signature(self._step), signature(self._state), piece.data.layout, mean is None, *forms
        captured = self._traces.get(key)
        if captured is None and (reports := self._rehearse(key, piece, mean)):
            return reports
        try:
            captured = captured or self._trace(key, piece, mean)
        except Exception as error:
            refusal = error
        else:
            try:
                return self._run_compiled(captured, piece, mean)
            except TraceError as error:  # from compiling, and so before any step
                refusal, self.is_sound = error, True
        self._start_from(self._bare_state())
        self.engine = "numpy"
        # If the fault is in the step and not in tracing it, this raises the error on real arrays.
        reports = self._adopt(_take_step(self._step, self._state, *_first_batch(piece, mean)))
        raise_if_our_bug(refusal)
        warn_of_numpy(refusal)
        return reports

    def _remember(self, data: Data) -> None:
        self._columns = dict(data.columns)
        if (model := remembering(self._state.model, data.columns)) is not self._state.model:
            state = self._bare_state()
            self._start_from(replace(state, model=replace(state.model, columns=model.columns)))

    def _rehearse(
        self, key: Hashable, piece: Piece, mean: Array | None
    ) -> tuple[Array, Array] | None:
        """The reports of a step that had to run as Python; None if it is safe to trace."""
        effects = possible_effects(_take_step, self._step, self._state, piece.data.outline)
        if effects is None:
            return None
        arguments = self._step, self._bare_state(), *_first_batch(piece, mean)
        result, draw, change = rehearse(effects, _take_step, *arguments)
        if not (draw or change):
            return None
        reports = self._adopt(result)
        # One change may be the filling of a cache.
        if refusal := draw or (key in self._have_changed and change):
            self.engine = "numpy"
            warn_of_numpy(refusal)
        self._have_changed.add(key)
        return reports

    def _adopt(self, result: tuple[TrainState[Model], Array, Array]) -> tuple[Array, Array]:
        """Of a step that ran as Python."""
        losses, weights = np.array([result[1:]], np.float64).T
        with self._signals:
            self._start_from(result[0])
            self._step_steers = self.has_run_python = True
            self._traces.forget()
            self._count(losses, weights)
        return losses, weights

    def _count(self, losses: Array, weights: Array) -> None:
        self.position = self.position.after(losses, weights)
        self._means.commit()

    def _trace(self, key: Hashable, piece: Piece, mean: Array | None) -> Captured:
        zeros = [np.broadcast_to(x.dtype.type(0), x.shape[1:]) for x in piece.arrays]
        example = piece.data.batch(zeros), mean
        return self._traces.add(key, _repeatable_step, self._step, self._state, *example)

    def _run_compiled(
        self, captured: Captured, piece: Piece, mean: Array | None
    ) -> tuple[Array, Array]:
        layout, batches = structure_of(self._state), piece.arrays
        graph = captured.graph
        self._step_steers |= any(
            graph.outputs[index] is not graph.inputs[index]
            for index in (_index(layout, "key"), _index(layout, "epoch"))
        )
        if self._signals.are_caught and not placement(self.engine).wants_long_calls:
            batches = [x[: _steps_a_call(captured)] for x in batches]
        if mean is not None:
            batches = [*batches, np.full(len(batches[0]), mean)]
        if self._loop is None:
            self._loop = backend(self.engine).start_loop(layout.flatten(self._state))
        elif self._loop_epoch != self.epoch:
            self._loop.assign(_index(layout, "epoch"), self._epoch_array())
        self._loop_epoch = self.epoch
        with self._signals:
            self.is_sound = self._is_current = False
            losses, weights = self._loop.run(captured, batches)
            self._count(losses, weights)
            self.is_sound = True
        return losses, weights

    def _epoch_array(self) -> Array:
        return freeze_scalar(self._state.epoch.dtype.type(self.epoch))


@functools.lru_cache(maxsize=64)
def _index(layout: Structure, path: str) -> int:
    return [leaf.path for leaf in layout.leaves].index(path)


@functools.lru_cache(maxsize=8)
def _steps_a_call(step: Captured) -> int:
    return 1 + int(_SECONDS_A_CALL / (1e-9 + Payoff.of(step.graph).in_work))


def _first_batch(piece: Piece, mean: Array | None) -> tuple[Batch, Array | None]:
    return piece.data.batch([array[0] for array in piece.arrays]), mean


def _take_step(
    step: Callable[..., Any], state: TrainState[Model], batch: Batch, mean_weight: Array | None
) -> tuple[TrainState[Model], Array, Array]:
    given = {"mask": batch.mask, "sample_weight": batch.sample_weight}
    told = state if mean_weight is None else weights.weighted_state(state, batch, mean_weight)
    result = step(told, batch.x, batch.y, **{name: v for name, v in given.items() if v is not None})
    if not (
        isinstance(result, tuple) and len(result) in (2, 3) and isinstance(result[0], TrainState)
    ):
        raise TypeError("step must return (state, loss) or (state, loss, total_weight)")
    if len(result) == 2:
        result = *result, weights.total_weight(state.model, state.loss, batch)
    new_state = result[0] if mean_weight is None else weights.plain_state(result[0])
    if signature(new_state) is not signature(state):
        new_state = in_order_of(state, new_state)
    loss, weight = (x if is_array(x) else np.asarray(x, np.float64) for x in result[1:])
    if loss.shape or weight.shape:
        raise TypeError(
            f"step must return one number as its loss, not an array of shape {loss.shape}"
        )
    return new_state, loss, weight


def _repeatable_step(
    step: Callable[..., Any], state: TrainState[Model], batch: Batch, mean_weight: Array | None
) -> tuple[TrainState[Model], Array, Array]:
    result = _take_step(step, state, batch, mean_weight)
    if spelled_out(signature(result[0])) != spelled_out(signature(state)):
        raise TraceError(
            "cannot compile a step that changes the state's shapes, dtypes or settings"
        )
    return result
