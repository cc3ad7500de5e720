"""One contestant in a process of its own. It times one round for each line that it is sent."""

import importlib
import pickle
import re
import sys
import time
from pathlib import Path

import numpy as np

ROUND_SECONDS = 0.15


def peak_megabytes() -> float:
    """Linux only; `getrusage` would count the parent's memory too."""
    status = Path("/proc/self/status")
    return (
        int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) / 1024
        if status.exists()
        else np.nan
    )


def main(contestant: str, problem_file: str) -> None:
    replies, sys.stdout = sys.stdout.buffer, sys.stderr

    def reply(value: object) -> None:
        pickle.dump(value, replies)
        replies.flush()

    module, function = contestant.split(".")
    prepare = getattr(importlib.import_module(f"benchmarks.contestants.{module}"), function)
    with open(problem_file, "rb") as file:
        run = prepare(pickle.load(file))
    start = time.perf_counter()
    first = run()
    reply((time.perf_counter() - start, np.asarray(first)))
    for _ in sys.stdin:
        start, repeats, count = time.perf_counter(), 0, 1
        while (seconds := time.perf_counter() - start) < ROUND_SECONDS:
            for _ in range(count):
                run()
            repeats += count
            count = repeats if seconds < ROUND_SECONDS / 8 else count
        reply((seconds / repeats, peak_megabytes()))


if __name__ == "__main__":
    main(*sys.argv[1:])
