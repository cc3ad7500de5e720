"""Kills and damaged files. TYPEDNN_THOROUGH=1 runs 200 and 1,000 of them in place of a share."""

import os
import signal
import time

import numpy as np
import pytest

import typednn as tn
from tests.reference import run_python
from tests.training.layers import busy_state

KILLS, DAMAGED = (200, 1000) if os.environ.get("TYPEDNN_THOROUGH") else (20, 200)


def kill_during_saves(kills):
    """Runs in a process of its own, where forking is safe. Prints how many kills cut a write."""
    rng = np.random.default_rng(0)
    states = [
        tn.TrainState.init(tn.mlp([256, 256, 4], rng=seed), tn.MSE(), tn.Adam()) for seed in (0, 1)
    ]
    tn.save("run", states[0])
    start = time.perf_counter()
    tn.save("run", states[0])
    seconds = time.perf_counter() - start
    for _ in range(kills):
        ready, signal_ready = os.pipe()
        if not (child := os.fork()):
            try:
                os.write(signal_ready, b".")
                for count in range(1, 1000):
                    tn.save("run", states[count % 2])
            finally:
                os._exit(1)
        os.read(ready, 1)
        time.sleep(rng.uniform(0, 4 * seconds))
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        os.close(ready)
        os.close(signal_ready)
        assert tn.load("run", tn.TrainState) in states
    print(len(os.listdir()) - 1)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_kill_during_a_save_leaves_a_whole_file(tmp_path):
    script = f"from tests.training.test_damage import *; kill_during_saves({KILLS})"
    cut_writes = int(run_python("-c", script, cwd=tmp_path))
    print(f"{cut_writes} of {KILLS} kills fell within a write")


def damaged(content, rng):
    content = bytearray(content)
    header = 8 + int.from_bytes(content[:8], "little")
    at = rng.integers(rng.choice([8, header, header, len(content)]))
    length = rng.integers(1, 40)
    match rng.integers(7):
        case 0:
            content[at] ^= 1 << rng.integers(8)
        case 1:
            del content[at:]
        case 2:
            del content[at : at + length]
        case 3:
            content[at:at] = rng.bytes(length)
        case 4:
            content[at : at + length] = bytes(length)
        case 5:  # the header stays valid JSON
            digits = [i for i in range(8, header) if chr(content[i]).isdigit()]
            content[rng.choice(digits)] = ord("0") + rng.integers(10)
        case 6:  # a dtype of the same size, or a layer of the same fields
            old, new = [(b"F32", b"I32"), (b"F64", b"C64"), (b"Tanh", b"ReLU")][rng.integers(3)]
            content = content.replace(old, new, 1)
    return bytes(content)


def test_a_damaged_file_never_loads_as_something_else(tmp_path):
    path, state = tmp_path / "run", busy_state()
    tn.save(path, state)
    content, rng = path.read_bytes(), np.random.default_rng(0)
    for _ in range(DAMAGED):
        while (broken := damaged(content, rng)) == content:
            pass
        path.write_bytes(broken)
        with pytest.raises(ValueError, match=r"^cannot load"):
            tn.load(path)
