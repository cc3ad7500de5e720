"""Many steps on a state that stays in place between them."""

from collections.abc import Sequence

import numpy as np

from typednn.core.annotations import Array
from typednn.core.freeze import give_away
from typednn.core.pool import Pool
from typednn.engines.blas.step import step_for
from typednn.graph.capture import Captured


class BlasLoop:
    def __init__(self, state: Sequence[Array]) -> None:
        self._state, self._pool = list(state), Pool()

    def run(self, step: Captured, batches: Sequence[Array]) -> list[Array]:
        count, steps = len(self._state), len(batches[0])
        take_step = step_for(step, count)
        reports = [np.empty((steps, *x.shape), x.dtype) for x in step.graph.outputs[count:]]
        for index in range(steps):
            results = take_step(self._pool, *self._state, *[x[index] for x in batches])
            self._state = results[:count]
            for report, result in zip(reports, results[count:]):
                report[index] = result
        self._state = list(map(np.asarray, self._state))  # and not NumPy's scalars
        return reports

    def assign(self, index: int, value: Array) -> None:
        self._state[index] = value

    def arrays(self) -> list[Array]:
        return give_away(self._state)
