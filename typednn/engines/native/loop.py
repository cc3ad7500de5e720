"""Many steps to one native call, on a state that stays in place between them."""

import weakref
from collections.abc import Sequence

import numpy as np

from typednn.core.annotations import Array
from typednn.core.freeze import aligned_empty, give_away
from typednn.engines.native.addresses import address_of
from typednn.engines.native.program import Program, program_for
from typednn.graph.capture import Captured
from typednn.graph.node import Graph

_SECONDS_A_CALL = 0.05  # Python sees Ctrl-C only between calls

# Each step's program, and which arrays of the state it changes.
_compiled: weakref.WeakKeyDictionary[Captured, tuple[Program, list[int], list[int]]] = (
    weakref.WeakKeyDictionary()
)


def _compile(step: Captured, count: int) -> tuple[Program, list[int], list[int]]:
    graph = step.graph
    changed = [i for i in range(count) if graph.outputs[i] is not graph.inputs[i]]
    constant = sorted(set(range(count)) - set(changed))
    inputs = [graph.inputs[i] for i in changed + constant] + graph.inputs[count:]
    outputs = [graph.outputs[i] for i in changed] + graph.outputs[count:]
    batched = list(range(count, len(inputs)))
    return (
        program_for(Graph(inputs, graph.nodes, outputs), batched, len(changed)),
        changed,
        constant,
    )


class NativeLoop:
    """An array stays the caller's, and frozen, until a step changes it."""

    def __init__(self, state: Sequence[Array]) -> None:
        self._state = list(state)
        self._spare: dict[int, Array] = {}
        self._arena: Array | None = None

    def run(self, step: Captured, batches: Sequence[Array]) -> list[Array]:
        count, steps = len(self._state), len(batches[0])
        if step not in _compiled:
            _compiled[step] = _compile(step, count)
        program, changed, constant = _compiled[step]
        reports = [np.empty((steps, *x.shape), x.dtype) for x in step.graph.outputs[count:]]
        at_once = max(1, int(_SECONDS_A_CALL / max(program.seconds, 1e-9)))
        fixed = [address_of(self._state[i]) for i in constant]
        # What cannot be updated in place goes to and fro between two arrays.
        swapped = [i for i, stays in zip(changed, program.in_place) if not stays]
        for start in range(0, steps, at_once):
            even = {i: address_of(self._own(i)) for i in changed}
            odd = even | {i: address_of(self._spare_for(i)) for i in swapped}
            given = fixed + [address_of(x[start:]) for x in batches]
            results = [address_of(x[start:]) for x in reports]
            tables = [*even.values(), *given, *odd.values(), *results]
            tables += [*odd.values(), *given, *even.values(), *results]
            taken = min(at_once, steps - start)
            self._arena = program.prepare(self._arena)
            program.run(np.array(tables, np.uintp), self._arena, taken)
            for i in swapped if taken % 2 else ():
                self._state[i], self._spare[i] = self._spare[i], self._state[i]
        return reports

    def _own(self, index: int) -> Array:
        array = self._state[index]
        if not array.flags.writeable:
            self._state[index] = aligned_empty(array.shape, array.dtype)
            self._state[index][...] = array
        return self._state[index]

    def _spare_for(self, index: int) -> Array:
        if index not in self._spare:
            self._spare[index] = aligned_empty(self._state[index].shape, self._state[index].dtype)
        return self._spare[index]

    def assign(self, index: int, value: Array) -> None:
        self._own(index)[...] = value

    def arrays(self) -> list[Array]:
        return give_away(self._state)
