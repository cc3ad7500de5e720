"""Many steps on a state that stays on the devices between them."""

import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from typednn.core.annotations import Array
from typednn.core.freeze import freeze_array
from typednn.engines.jax.devices import Devices, current_devices, fetch
from typednn.engines.jax.program import Program, programs_for
from typednn.engines.jax.settings import numpy_semantics
from typednn.graph.capture import Captured
from typednn.graph.node import Graph
from typednn.graph.primitives import Windowed

# On a CPU, a step of more multiply-adds than this hides the cost of a call from Python. XLA's own
# loop then gains nothing, and it keeps convolutions from their fast kernels.
_LIGHT_STEP = 200_000_000


class _Step(NamedTuple):
    program_on: Callable[[Devices], Program]
    changed: list[int]  # among the state's arrays
    constant: list[int]
    is_light: bool


_steps: weakref.WeakKeyDictionary[Captured, _Step] = weakref.WeakKeyDictionary()


def _translate(graph: Graph, count: int) -> _Step:
    changed = [i for i in range(count) if graph.outputs[i] is not graph.inputs[i]]
    constant = [i for i in range(count) if graph.outputs[i] is graph.inputs[i]]
    order = [*changed, *range(count, len(graph.inputs)), *constant]
    outputs = [graph.outputs[i] for i in changed] + graph.outputs[count:]
    program_on = programs_for(Graph([graph.inputs[i] for i in order], graph.nodes, outputs))
    is_light = sum(node.arithmetic for node in graph.nodes) < _LIGHT_STEP and not any(
        isinstance(node.op, Windowed) for node in graph.nodes
    )
    return _Step(program_on, changed, constant, is_light)


class JaxLoop:
    def __init__(self, state: Sequence[Array]) -> None:
        self._devices = devices = current_devices()
        with numpy_semantics():
            devices.require_agreement(state)
            self._state = devices.place(state)
        self._copies = dict(enumerate(state))  # on the host, of arrays that no step has changed

    def run(self, step: Captured, batches: Sequence[Array]) -> list[Array]:
        if step not in _steps:
            _steps[step] = _translate(step.graph, len(self._state))
        program_on, changed, constant, is_light = _steps[step]
        devices, program = self._devices, program_on(self._devices)
        carries, fixed = ([self._state[i] for i in chosen] for chosen in (changed, constant))
        at_once = is_light or not devices.are_cpus
        function, calls = (program.repeat, [batches]) if at_once else (program.once, zip(*batches))
        reports: list[list[jax.Array]] = []
        with numpy_semantics():
            devices.require_agreement(batches)
            status = devices.all_passed
            for arrays in calls:  # nothing here waits for the devices
                placed = devices.place(arrays, batch_axis=int(at_once))
                outputs, status = function(carries, placed, fixed, status)
                carries = outputs[: len(changed)]
                reports.append(outputs[len(changed) :])
        for index, array in zip(changed, carries):
            self._state[index] = array
            self._copies.pop(index, None)
        program.checks.raise_if_failed(fetch(status))
        join = np.concatenate if at_once else np.stack
        return [join([fetch(part) for part in report]) for report in zip(*reports)]

    def assign(self, index: int, value: Array) -> None:
        self._copies[index] = value = freeze_array(value)
        with numpy_semantics():
            (self._state[index],) = self._devices.place([value])

    def arrays(self) -> list[Array]:
        return [
            self._copies[index] if index in self._copies else freeze_array(fetch(array))
            for index, array in enumerate(self._state)
        ]
