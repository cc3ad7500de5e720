"""The shuffled order of an epoch's rows, which depends only on a key and the epoch count."""

import hashlib
import threading
from collections.abc import Iterator

import numpy as np

from typednn.core.annotations import Array

_RUN = 8
_WINDOW_ROWS, _WINDOW_BATCHES = 1 << 15, 128
_this_thread = threading.local()


class Order:
    """A small data set is shuffled outright.

    In a large one, reading single rows from all over would miss the cache, or seek on a disk, at
    every row. So runs of 8 rows are dealt at random into windows, and each window is shuffled.
    """

    def __init__(self, key: Array, epoch: int, rows: int, batch_size: int) -> None:
        seed = hashlib.blake2s(f"{key.tolist()} {epoch}".encode()).digest()
        windows = rows // max(_WINDOW_ROWS, _WINDOW_BATCHES * batch_size)
        if windows < 2:
            self._ready = _shared_generator(seed).permutation(rows)
        else:
            self._windows = _windows(np.random.default_rng(int.from_bytes(seed)), rows, windows)
            self._ready = next(self._windows)

    def take(self, count: int) -> Array:
        """The next `count` rows."""
        while len(self._ready) < count:
            self._ready = np.concatenate([self._ready, next(self._windows)])
        rows, self._ready = self._ready[:count], self._ready[count:]
        return rows


def _windows(generator: "np.random.Generator", rows: int, count: int) -> Iterator[Array]:
    for runs in np.array_split(generator.permutation(-(-rows // _RUN)), count):
        window = (_RUN * runs + np.arange(_RUN)[:, None]).ravel()
        window = window[window < rows]
        generator.shuffle(window)
        yield window


def _shared_generator(seed: bytes) -> "np.random.Generator":
    """Setting a generator's state takes a tenth of the time of seeding a new one."""
    if not hasattr(_this_thread, "generator"):
        _this_thread.generator = np.random.Generator(np.random.PCG64(0))
    generator: np.random.Generator = _this_thread.generator
    generator.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": int.from_bytes(seed[:16]), "inc": int.from_bytes(seed[16:]) | 1},
        "has_uint32": 0,
        "uinteger": 0,
    }
    return generator
