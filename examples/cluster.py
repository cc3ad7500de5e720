"""One model, trained by several processes that each take a share of every batch.

Needs JAX. On one machine, `python examples/cluster.py --processes 2` starts them all. On many,
run this on each, with `--rank` counting from 0 and the address of the machine whose rank is 0:

    python examples/cluster.py --processes 8 --coordinator HOST:1234 --rank 3

With `--checkpoint FILE`, which every machine must see, the same command resumes a run.
"""

import argparse
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

import typednn as tn


def first_state() -> tn.TrainState:
    rng = np.random.default_rng(0)  # the same seed in every process
    model = tn.sequential(
        *(tn.Linear.init(2, 64, bias=False, rng=rng), tn.BatchNorm.init(64), tn.ReLU()),
        *(tn.Linear.init(64, 64, rng=rng), tn.ReLU(), tn.Dropout(0.1)),
        tn.Linear.init(64, 3, rng=rng),
    )
    return tn.TrainState.init(model, tn.CrossEntropy(), tn.SGD(0.05, momentum=0.9))


def train(epochs: int, checkpoint: Path | None = None) -> tn.TrainState:
    """Up to `epochs` in all. Only `engine` differs from a run in one process."""
    (x, y), held_out = tn.datasets.split(*tn.datasets.spiral(rng=0), 0.25, rng=0)
    resumes = checkpoint is not None and checkpoint.exists()
    state = tn.load(checkpoint, tn.TrainState) if resumes else first_state()
    remaining = max(0, epochs - int(state.epoch))
    state, _ = tn.fit(state, x, y, epochs=remaining, checkpoint=checkpoint, engine="jax")
    scores = tn.evaluate(state.model, state.loss, *held_out, engine="jax")
    if jax.process_index() == 0:
        print(f"{jax.device_count()} devices, held-out accuracy {scores['accuracy']:.4f}")
    return state


def join(coordinator: str, processes: int, rank: int, timeout: int) -> None:
    jax.distributed.initialize(
        coordinator,
        processes,
        rank,
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=timeout,
        shutdown_timeout_seconds=timeout,
    )


def local_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def start_all(processes: int) -> int:
    """Run this command once for each rank. Returns 0 if all succeed."""
    command = [sys.executable, *sys.argv, "--coordinator", local_address(), "--rank"]
    workers = [subprocess.Popen([*command, str(rank)]) for rank in range(processes)]
    return max(abs(worker.wait()) for worker in workers)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--coordinator", metavar="HOST:PORT")
    parser.add_argument("--rank", type=int)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--timeout", type=int, default=30, help="seconds to wait for a lost worker")
    options = parser.parse_args()
    if (options.coordinator is None) != (options.rank is None):
        parser.error("--coordinator and --rank go together")
    if options.rank is None:
        return start_all(options.processes)
    join(options.coordinator, options.processes, options.rank, options.timeout)
    train(options.epochs, options.checkpoint)
    return 0


if __name__ == "__main__":
    sys.exit(main())
