"""Which engine takes which of a fit's epochs.

Costs are reckoned and not timed, so that the same calls always give the same bits.
"""

import math
from typing import Any, NamedTuple

from typednn.engines.cores import may_run_new_code, thread_limit
from typednn.engines.protocol import BLAS, Engine
from typednn.layers.dropout import Dropout
from typednn.layers.linear import Linear
from typednn.layers.normalization import BatchNorm
from typednn.sklearn.network import Network
from typednn.sklearn.sparse import SparseLinear, is_thin

_WORTH_TRACING = 0.05  # seconds, over all of an estimator's calls on so many rows
_LIKELY_FITS = 5  # that share compiled code, as in cross-validation
_WIDE = 256  # units, from which a layer takes more kernels


class Stage(NamedTuple):
    engine: Engine
    epochs: int
    filling: int = 0  # masked rows that make the last batch as long as the others


class Costs:
    """In seconds. An epoch of scikit-learn's is products and gathering rows, which every engine
    does about as quickly; and Python's calls and element-wise passes, which they shorten."""

    def __init__(self, model: Network, x: Any, batch_size: int, solver: str) -> None:
        matrices = [each.weight for each in model.layers if isinstance(each, Linear | SparseLinear)]
        (rows, features), threads = x.shape, thread_limit()
        weights, units = sum(w.size for w in matrices), sum(w.shape[1] for w in matrices)
        size, thin = matrices[0].itemsize / 8, is_thin(x, "native")
        self._has_norm = any(isinstance(layer, BatchNorm) for layer in model.layers)
        has_more = self._has_norm or any(isinstance(layer, Dropout) for layer in model.layers)

        entries, first = x.nnz / rows if thin else features, matrices[0]
        first_products = entries * first.shape[1] * (8 * threads if thin else 0.7)
        gathered = entries + matrices[-1].shape[1]
        products = weights - first.size + first_products
        self._row = size * (1.3e-10 / threads * products + 1.5e-9 * gathered)
        steps, state = math.ceil(rows / batch_size), size * weights * (2 if solver == "adam" else 1)
        calls = steps * (2e-4 + 5e-5 * len(matrices))
        passes = 4e-9 * (steps * state + rows * units * (3 if has_more else 1))
        self.epoch = rows * self._row + calls + passes
        # What an epoch saves against scikit-learn's. Native code copies the state after each one,
        # and lays sparse rows out anew.
        self._blas_lead = 0.5 * (calls + passes)
        laying_out = thin * rows * (1.5e-8 * entries + 2e-9 * first.shape[1])
        self._native_lead = 0.9 * calls + 0.8 * passes - 1e-9 * state - laying_out
        kernels = sum(1 + (max(matrix.shape) >= _WIDE) for matrix in matrices)
        self._compiling = (0.15 + 0.11 * kernels) * (0.5 + 1 / threads)
        self._missing = -rows % batch_size

    def stages(self, count: int, sure: float, earlier: float) -> list[Stage]:
        """For `count` epochs, of which `sure` will run, after calls that came to `earlier` seconds.

        The whole step is compiled only where that cannot leave a fit of a second or more behind
        scikit-learn's: at once if it is soon repaid, or else when the lead so far covers it.
        """
        if earlier + count * self.epoch < _WORTH_TRACING or not may_run_new_code():
            return [Stage("numpy", count)]
        before = earlier / self.epoch  # as many again are likely to follow
        gain, compiling = self._native_lead - self._blas_lead, self._compiling
        filling = self._missing
        if filling and (self._has_norm or count * filling * self._row > compiling / 3):
            filling, compiling = 0, compiling * 4 / 3
        compiling_and_filling = compiling + min(count, 1 / self.epoch) * filling * self._row

        if self._native_lead / self.epoch >= compiling_and_filling:
            waiting, fits = 0, _LIKELY_FITS
        elif min(sure, count) * self._native_lead >= 1.5 * compiling:
            waiting, fits = 0, 1
        else:
            waiting, fits = max(0, math.ceil(1.5 * compiling / self._blas_lead - before)), 1
        if waiting >= count or fits * max(count - waiting, before) * gain < compiling:
            return [Stage(BLAS, count)]
        return [Stage(BLAS, waiting)] * bool(waiting) + [Stage("native", count - waiting, filling)]
