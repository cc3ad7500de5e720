"""One call of a compiled function, from NumPy's arrays to NumPy's."""

from collections.abc import Callable, Sequence

import jax
import numpy as np

from typednn.core.annotations import Array
from typednn.core.freeze import freeze_array
from typednn.engines.jax.devices import Devices, current_devices, fetch
from typednn.engines.jax.program import programs_for
from typednn.engines.jax.settings import numpy_semantics
from typednn.graph.capture import Captured
from typednn.graph.node import Graph


class _Resident:
    """Records cannot change, so those of the latest call stay on the devices for the next."""

    def __init__(self) -> None:
        self._kept: dict[tuple[int, Devices], tuple[Array, jax.Array]] = {}

    def place(self, frozen: list[Array], devices: Devices) -> list[jax.Array]:
        keys, before = [(id(array), devices) for array in frozen], self._kept
        self._kept = now = {
            key: before.get(key) or (array, devices.place([array])[0])
            for key, array in zip(keys, frozen)
        }
        return [now[key][1] for key in keys]


_resident = _Resident()


def compile_function(captured: Captured) -> Callable[[list[Array]], Sequence[Array]]:
    graph, arguments = captured.graph, list(enumerate(captured.arguments.leaves))
    # An array outside any record is taken for a batch. If it is none, that only costs time.
    batched = [i for i, leaf in arguments if not leaf.in_record and leaf.shape]
    scalars = [i for i, leaf in arguments if not leaf.in_record and not leaf.shape]
    frozen = [i for i, leaf in arguments if leaf.in_record]
    inputs = [graph.inputs[i] for i in batched + scalars + frozen]
    program_on = programs_for(Graph(inputs, graph.nodes, graph.outputs))
    kinds = [
        freeze_array if leaf.in_record else _scalar if is_scalar else np.array
        for leaf, is_scalar in zip(captured.results.leaves, captured.scalars)
    ]

    def run(arrays: list[Array]) -> list[Array]:
        devices = current_devices()
        program = program_on(devices)
        with numpy_semantics():
            devices.require_agreement(arrays)
            batches = devices.place([arrays[i] for i in batched], batch_axis=0)
            fixed = devices.place([arrays[i] for i in scalars])
            fixed += _resident.place([arrays[i] for i in frozen], devices)
            outputs, status = program.once([], batches, fixed, devices.all_passed)
        program.checks.raise_if_failed(fetch(status))
        return [kind(fetch(output)) for kind, output in zip(kinds, outputs)]

    return run


def _scalar(array: Array) -> Array:
    return array[()]
