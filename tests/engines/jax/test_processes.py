"""Real processes under `jax.distributed`, on loopback."""

import os
import signal
import subprocess
import sys
import textwrap
import time

import pytest

import typednn as tn
from tests.reference import ROOT, assert_trees_close

pytestmark = pytest.mark.peers
WAIT = 120
EXAMPLE = str(ROOT / "examples" / "cluster.py")

# Gloo would listen at whatever address this machine's name has.
ON_LOOPBACK = """
import functools
from jaxlib import _jax

gloo = _jax.make_gloo_tcp_collectives
_jax.make_gloo_tcp_collectives = functools.partial(gloo, hostname="127.0.0.1")
"""


@pytest.fixture
def cluster():
    from examples import cluster

    return cluster


@pytest.fixture
def start(tmp_path):
    """Starts Python with these arguments, and ends it and its children after the test."""
    (tmp_path / "sitecustomize.py").write_text(ON_LOOPBACK)
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment |= {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}", "JAX_PLATFORMS": "cpu"}
    environment |= {"JAX_NUM_CPU_DEVICES": "1"}
    started = []

    def start(*arguments, **variables):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        command, env = [sys.executable, *map(str, arguments)], environment | variables
        started.append(subprocess.Popen(command, env=env, cwd=tmp_path, process_group=0, **pipes))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate(timeout=WAIT)


def printed_by(process):
    printed = process.communicate(timeout=WAIT)[0]
    assert process.returncode == 0, printed
    return printed


@pytest.mark.parametrize("victim", [1, 0])
def test_when_one_is_killed_the_other_stops_and_the_run_resumes(cluster, start, tmp_path, victim):
    file = tmp_path / "run"
    options = ["--checkpoint", file, "--timeout", 10]
    joined = [*options, "--epochs", 10**6, "--coordinator", cluster.local_address()]
    workers = [start(EXAMPLE, *joined, "--rank", rank) for rank in (0, 1)]
    deadline = time.monotonic() + WAIT
    while not file.exists():
        assert time.monotonic() < deadline
        assert all(worker.poll() is None for worker in workers)
        time.sleep(0.005)
    workers[victim].kill()
    survivor = workers[1 - victim]
    printed = survivor.communicate(timeout=WAIT)[0]
    assert survivor.returncode != 0
    assert "error" in printed.lower()

    saved = tn.load(file)
    epochs = int(saved.epoch) + 2
    tn.save(tmp_path / "alone", saved)
    assert "2 devices" in printed_by(start(EXAMPLE, *options, "--epochs", epochs))
    assert tn.load(file).epoch == epochs
    assert_trees_close(tn.load(file), cluster.train(epochs, tmp_path / "alone"), 1e-4)


WORKER = """
    import sys

    import numpy as np

    import typednn as tn
    from examples import cluster
    from tests.reference import assert_trees_close, message_of, reference_data, reference_state

    rank = int(sys.argv[2])
    cluster.join(sys.argv[1], 2, rank, timeout=30)
    state, (x, y) = cluster.first_state(), reference_data(75)
    options = {"epochs": 3, "validation": (x, y), "patience": 2}
    found, history = tn.fit(
        state, x, y, **options, checkpoint=f"run{rank}", progress=True, engine="jax"
    )
    expected, scores = tn.fit(state, x, y, **options, engine="numpy")
    assert_trees_close(found, expected)
    np.testing.assert_allclose(list(history.values()), list(scores.values()), 1e-5)
    assert_trees_close(tn.predict(found.model, x, engine="jax"), tn.predict(found.model, x))

    def refusal(error, state, x, y):
        return message_of(error, tn.fit, state, x, y, epochs=9, shuffle=False, engine="jax")

    assert "different data" in refusal(ValueError, state, x + rank, y)
    assert "different model" in refusal(ValueError, reference_state(tn.SGD(1 + rank)), x, y)
    assert "label 7 " in refusal(ValueError, state, x, np.where(np.arange(75) == 30, 7, y))
    assert "diverged" in refusal(tn.DivergedError, reference_state(tn.SGD(1e9)), x, y)
"""


def test_both_get_the_same_results_and_errors_but_one_saves_and_draws(cluster, start, tmp_path):
    arguments = "-c", textwrap.dedent(WORKER), cluster.local_address()
    workers = [start(*arguments, rank, JAX_NUM_CPU_DEVICES="2") for rank in (0, 1)]
    assert ["epoch 3/3" in printed_by(worker) for worker in workers] == [True, False]
    assert [file.name for file in tmp_path.glob("run*")] == ["run0"]
