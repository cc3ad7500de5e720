import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import typednn as tn
from typednn.engines import cores

SET_UP = """
import os, numpy as np, typednn as tn
from typednn.engines import cores
cores.thread_limit = lambda: 2
rng = np.random.default_rng(0)
x, y = rng.normal(size=(512, 100)).astype("f4"), rng.integers(0, 5, 512)
state = tn.TrainState.init(tn.mlp([100, 128, 5], rng=0), tn.CrossEntropy(), tn.Adam())
first = tn.train_epoch(state, x, y, batch_size=128)
"""


def python(script):
    command = [sys.executable, "-W", "ignore", "-c", SET_UP + textwrap.dedent(script)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def test_callers_in_many_threads_get_the_same_bits(monkeypatch, fresh_caches):
    monkeypatch.setattr(cores, "thread_limit", lambda: 4)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(8, 203, 100)).astype(np.float32), rng.integers(0, 5, (8, 203))
    state = tn.TrainState.init(tn.mlp([100, 128, 5], rng=0), tn.CrossEntropy(), tn.Adam())
    step = tn.jit(tn.train_step)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda i: step(state, x[i % 8], y[i % 8]), range(200)))
    alone = [step(state, x[i], y[i]) for i in range(8)]
    assert found == alone * 25


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_trains_with_helpers_of_its_own():
    process = python("""
        import threading
        if child := os.fork():
            os.waitpid(child, 0)
        print(tn.train_epoch(state, x, y, batch_size=128) == first, threading.active_count())
    """)
    assert process.communicate(timeout=120)[0].split() == ["True", "2"] * 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_stops_an_epoch():
    process = python("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        endless = [np.broadcast_to(a[0], (10**9, *a.shape[1:])) for a in (x, y)]
        try:
            print("started", flush=True)
            tn.train_epoch(state, *endless, batch_size=128, shuffle=False)
        except KeyboardInterrupt:
            print(tn.train_epoch(state, x, y, batch_size=128) == first)
    """)
    try:
        assert process.stdout.readline() == "started\n"
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=120)[0] == "True\n"
    finally:
        process.kill()


def test_omp_num_threads_limits_the_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert cores.thread_limit() == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs CPU affinity")
def test_affinity_limits_the_threads():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert cores.thread_limit() == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(
    ("files", "quotas"),
    [
        ({"cpu.max": "max 100000"}, []),
        ({"cpu.max": "50000 100000"}, [1]),
        ({"pod/cpu.max": "350000 100000", "pod/job/cpu.max": "max 100000"}, [3]),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, [2]),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_container_quotas(tmp_path, files, quotas):
    for name, text in (files | {"membership": "0::/pod/job"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores.cpu_quotas(str(tmp_path), str(tmp_path / "membership")) == quotas
