"""Many steps to one call, on a state that stays on the devices between calls."""

import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from typednn.core.annotations import Array
from typednn.core.freeze import freeze_array
from typednn.engines.jax.devices import Devices, current_devices, fetch
from typednn.engines.jax.program import Program, programs_for
from typednn.engines.jax.settings import numpy_semantics
from typednn.graph.capture import Captured
from typednn.graph.node import Graph


class _Step(NamedTuple):
    program_on: Callable[[Devices], Program]
    changed: list[int]  # among the state's arrays
    constant: list[int]


_steps: weakref.WeakKeyDictionary[Captured, _Step] = weakref.WeakKeyDictionary()


def _translate(graph: Graph, count: int) -> _Step:
    changed = [i for i in range(count) if graph.outputs[i] is not graph.inputs[i]]
    constant = [i for i in range(count) if graph.outputs[i] is graph.inputs[i]]
    batches = graph.inputs[count:]
    inputs = [graph.inputs[i] for i in changed] + batches + [graph.inputs[i] for i in constant]
    outputs = [graph.outputs[i] for i in changed] + graph.outputs[count:]
    program_on = programs_for(
        Graph(inputs, graph.nodes, outputs), carries=len(changed), batched=len(batches), loops=True
    )
    return _Step(program_on, changed, constant)


class JaxLoop:
    def __init__(self, state: Sequence[Array]) -> None:
        self._devices = current_devices()
        with numpy_semantics():
            placed = [self._devices.place(array) for array in state]
            self._devices.require_agreement(placed)
        self._state = [x.array for x in placed]
        self._copies = dict(enumerate(state))  # on the host, of arrays that no step has changed

    def run(self, step: Captured, batches: Sequence[Array]) -> list[Array]:
        if step not in _steps:
            _steps[step] = _translate(step.graph, len(self._state))
        program_on, changed, constant = _steps[step]
        state, devices = self._state, self._devices
        with numpy_semantics():
            placed = [devices.place(array, 1) for array in batches]
            devices.require_agreement(placed)
            inputs = [state[i] for i in changed] + [x.array for x in placed]
            outputs = program_on(devices).run(inputs + [state[i] for i in constant])
        for index, array in zip(changed, outputs):
            state[index] = array
            self._copies.pop(index, None)
        return [np.array(fetch(report)) for report in outputs[len(changed) :]]

    def assign(self, index: int, value: Array) -> None:
        self._copies[index] = value = freeze_array(value)
        with numpy_semantics():
            self._state[index] = self._devices.place(value).array

    def arrays(self) -> list[Array]:
        return [
            self._copies[index] if index in self._copies else freeze_array(fetch(array))
            for index, array in enumerate(self._state)
        ]
