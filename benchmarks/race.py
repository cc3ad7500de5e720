"""Timing contestants in turns, once they are seen to do the same work."""

import contextlib
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import typednn as tn
from benchmarks.cases import Case
from benchmarks.contestants import Problem, ours

_SETTLE_SECONDS = 0.15  # for the last contestant's threads to stop spinning


class Result(NamedTuple):
    seconds: float  # the median for one step or one call
    warm_up: float  # how much longer the first pass took, which is mostly compiling
    megabytes: float


def race(
    case: Case, contestants: list[str], rounds: int, *, trains: bool = True
) -> dict[str, Result]:
    problem = Problem(case, list(tn.leaves(ours.build(case)).values()), *case.data())
    with contextlib.ExitStack() as stack:
        file = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "problem"
        file.write_bytes(pickle.dumps(problem))
        workers, first_seconds, expected = {}, {}, None
        for name in contestants:
            command = [sys.executable, "-m", "benchmarks.worker", name, str(file)]
            workers[name] = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            )
            first_seconds[name], found = pickle.load(workers[name].stdout)
            found = found.mean() if trains else found
            expected = found if expected is None else expected
            if np.abs(found - expected).max() > 2e-3 * np.abs(expected).max():
                raise AssertionError(
                    f"{name} disagrees with {contestants[0]} on {case}: {found} against {expected}"
                )
        timings = {name: [] for name in workers}
        for _ in range(rounds):
            for name, worker in workers.items():
                time.sleep(_SETTLE_SECONDS)
                worker.stdin.write(b"\n")
                worker.stdin.flush()
                timings[name].append(pickle.load(worker.stdout))
    results = {}
    for name, rows in timings.items():
        seconds = statistics.median(seconds for seconds, _ in rows)
        results[name] = Result(seconds / case.steps, first_seconds[name] - seconds, rows[-1][1])
    return results
