"""The reference case, and small tools that several folders of tests share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import typednn as tn

ROOT = Path(__file__).parents[1]
JAX = pytest.param("jax", marks=pytest.mark.peers)
on_each_engine = pytest.mark.parametrize("engine", ["numpy", "native", JAX])


def reference_state(optimizer=None, dtype=np.float32):
    model = tn.mlp([2, 64, 3], rng=0, dtype=dtype)
    return tn.TrainState.init(model, tn.CrossEntropy(), optimizer or tn.SGD(0.03))


def reference_data(rows=32, seed=1):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, 2)).astype(np.float32), rng.integers(0, 3, rows)


def ones(*shape):
    return np.ones(shape, np.float32)


def assert_trees_close(found, expected, tolerance=1e-5):
    found, expected = tn.leaves(found), tn.leaves(expected)
    assert list(found) == list(expected)
    for path, array in found.items():
        np.testing.assert_allclose(
            array, expected[path], rtol=tolerance, atol=tolerance, strict=True, err_msg=path
        )


def message_of(error_type, function, *args, **kwargs):
    with pytest.raises(error_type) as caught:
        function(*args, **kwargs)
    return str(caught.value)


def run_python(*arguments, cwd=None, **environment):
    """What a fresh interpreter prints. It imports the same typednn as the tests do."""
    done = subprocess.run(
        [sys.executable, *map(textwrap.dedent, map(str, arguments))],
        env=os.environ | {"PYTHONPATH": str(Path(tn.__file__).parents[1])} | environment,
        cwd=cwd,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
