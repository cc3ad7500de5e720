"""How the time and memory of training grow with the rows and with the steps."""

import mmap
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import typednn as tn
from benchmarks.report import row, table

MIB = 1 << 20


def scaling(options: object) -> None:
    """Time and memory against the number of rows and of steps."""
    table(
        "Ten times the rows (one shuffled epoch, batch 32, float64 data)",
        "model",
        "rows",
        "ms",
        "times as long (at most 11)",
        "MiB beyond the data and its order",
    )
    for sizes, rows in (([2, 64, 3], 100_000), ([2, 64, 3], 1_000_000), ([64, 128, 10], 50_000)):
        _more_rows(sizes, rows)
    table("Memory over 100,000 steps (2-64-3, Adam)", "data", "steps", "MiB traced", "MiB resident")
    _more_steps()


def _case(sizes: list[int], rows: int) -> tuple[tn.TrainState[Any], tn.Array, tn.Array]:
    rng = np.random.default_rng(0)
    state = tn.TrainState.init(tn.mlp(sizes, rng=rng), tn.CrossEntropy(), tn.Adam())
    return state, rng.standard_normal((rows, sizes[0])), rng.integers(sizes[-1], size=rows)


def _more_rows(sizes: list[int], rows: int) -> None:
    def epoch_of(count: int) -> Callable[[], object]:
        state, x, y = _case(sizes, count)
        return lambda: tn.fit(state, x, y, progress=False)

    epochs = {count: epoch_of(count) for count in (rows, 10 * rows)}
    # The two take turns, and the first turn, which compiles, does not count.
    turns = [[_seconds(epoch) for epoch in epochs.values()] for _ in range(8)]
    seconds = np.median(turns[1:], axis=0)
    for (count, epoch), taken in zip(epochs.items(), seconds):
        extra = (_peak_bytes(epoch) - count) / MIB  # the order takes a byte a row
        growth = f"{taken / seconds[0]:.2f}"
        row("-".join(map(str, sizes)), f"{count:,}", f"{taken * 1e3:.1f}", growth, f"{extra:.2f}")


def _seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def _peak_bytes(action: Callable[[], object]) -> int:
    """NumPy reports its arrays to tracemalloc, and the engine's memory is in such arrays."""
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _more_steps() -> None:
    state, x, y = _case([2, 64, 3], 32_000)
    batches = list(zip(np.split(x, 1000), np.split(y, 1000)))
    for name, data in {"arrays": (x, y), "a source": (batches,)}.items():

        def report(now: tn.TrainState[Any], scores: object, name: str = name) -> None:
            if now.step in (10_000, 100_000):
                traced = tracemalloc.get_traced_memory()[0] / MIB
                row(name, f"{int(now.step):,}", f"{traced:.2f}", _resident())

        tn.fit(state, *data, progress=False)
        tracemalloc.start()
        tn.fit(state, *data, epochs=100, callback=report, progress=False)
        tracemalloc.stop()


def _resident() -> str:
    """Only Linux says."""
    pages = Path("/proc/self/statm")
    return (
        f"{int(pages.read_text().split()[1]) * mmap.PAGESIZE / MIB:.1f}" if pages.exists() else ""
    )
