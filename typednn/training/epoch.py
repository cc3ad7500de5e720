"""One pass over the data."""

import hashlib
import threading
from collections.abc import Iterator

import numpy as np

from typednn.core.annotations import Array
from typednn.core.settings import require_count
from typednn.core.structure import structure_of
from typednn.engines.protocol import Engine
from typednn.training.data import Batch, Data
from typednn.training.runner import Runner, StepFunction
from typednn.training.state import Model, TrainState

_PIECE_BYTES = 1 << 20  # of data, gathered at a time: it is still in cache when the steps read it
_this_thread = threading.local()


def train_epoch(
    state: TrainState[Model],
    x: object,
    y: object,
    *,
    batch_size: int = 32,
    shuffle: bool = True,
    mask: object = None,
    sample_weight: object = None,
    step: StepFunction[Model] | None = None,
    engine: Engine = "native",
) -> tuple[TrainState[Model], float]:
    """Train on every row once. Returns the new state, and the mean loss over all rows.

    The order depends only on the state's key and epoch count.
    """
    data = Data(Batch(x, y, mask, sample_weight), structure_of(state.model).precision)
    return run_epoch(Runner(state, step, engine), state, data, batch_size, shuffle)


def run_epoch(
    runner: Runner[Model], state: TrainState[Model], data: Data, batch_size: int, shuffle: bool
) -> tuple[TrainState[Model], float]:
    """`state` is the runner's own, as the last epoch returned it."""
    require_count("batch_size", batch_size)
    order = _order(state, data.rows) if shuffle else None
    total_loss = total_weight = 0.0
    for start, steps, size in _pieces(data, int(batch_size), _smallest_batch(state.model)):
        span = slice(start, start + steps * size)
        arrays = data.read(span if order is None else order[span])
        losses, weights = runner.run(data, [x.reshape(steps, size, *x.shape[1:]) for x in arrays])
        weights = weights.astype(np.float64)
        total_loss += float((np.where(weights, losses, 0) * weights).sum())
        total_weight += float(weights.sum())
    return runner.finish_epoch(), total_loss / total_weight if total_weight else 0.0


def _order(state: TrainState[Model], rows: int) -> Array:
    # Setting a generator's state takes a tenth of the time of seeding a new one.
    if not hasattr(_this_thread, "generator"):
        _this_thread.generator = np.random.Generator(np.random.PCG64(0))
    generator: np.random.Generator = _this_thread.generator
    seed = hashlib.blake2s(f"{state.key.tolist()} {state.epoch.item()}".encode()).digest()
    generator.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": int.from_bytes(seed[:16]), "inc": int.from_bytes(seed[16:]) | 1},
        "has_uint32": 0,
        "uinteger": 0,
    }
    return generator.permutation(rows)


def _smallest_batch(model: object) -> int:
    """A layer that needs several rows at once says so with a class attribute, `min_batch_size`."""
    return max(getattr(cls, "min_batch_size", 1) for cls in structure_of(model).classes)


def _pieces(data: Data, batch_size: int, smallest: int) -> Iterator[tuple[int, int, int]]:
    """The first row, the number of batches and their size, for each run of equal batches."""
    full, rest = divmod(data.rows, batch_size)
    if full and 0 < rest < smallest:  # too few rows to stand alone join the batch before them
        full, rest = full - 1, rest + batch_size
    steps = max(1, _PIECE_BYTES // max(1, data.row_bytes * batch_size))
    for first in range(0, full, steps):
        yield first * batch_size, min(steps, full - first), batch_size
    if rest:
        yield full * batch_size, 1, rest
