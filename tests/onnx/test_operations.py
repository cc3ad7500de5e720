"""The tracer's own tables of NumPy functions, exported."""

import random
import re

import numpy as np
import pytest

import typednn as tn
from tests.engines.native.random_graphs import random_program
from tests.graph.test_functions import ARRAYS, SOURCES, UFUNCS, as_function
from tests.onnx.support import Apply, assert_runs_alike, exported


def assert_exports(function, arrays, folder, tolerance=1e-5):
    model, x = Apply(lambda _, *args: function(*args), tuple(arrays)), np.zeros(2)
    assert_runs_alike(exported(model, x, folder)[0], model, x, tolerance)


@pytest.mark.parametrize("source", [x for x in SOURCES if not re.search("solve|cholesky", x)])
def test_function(source, tmp_path):
    assert_exports(as_function(source), ARRAYS.values(), tmp_path)


@pytest.mark.parametrize("name", UFUNCS)
def test_ufunc(name, tmp_path):
    ufunc = getattr(np, name)
    floats = [np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.3, -0.7, 2.5, -3.5, 20, 1e-6]
    rows = {
        "f": np.array(floats, np.float32),
        "d": np.array(floats),
        "l": np.array([0, 1, -1, 5, -7, 70, 2**40 + 1]),
        "L": np.array([0, 1, 5, 2**63 + 1], np.uint64),
        "b": np.array([0, 1, -1, 5, -128], np.int8),
        "?": np.array([False, True]),
    }
    for code, row in rows.items():
        has_loop = any(loop.startswith(code * ufunc.nin + "-") for loop in ufunc.types)
        if has_loop and (code in "fd" or name not in ("power", "reciprocal")):
            assert_exports(ufunc, [row, row[:, None]][: ufunc.nin], tmp_path)


@pytest.mark.parametrize("function", [np.log1p, np.expm1])
def test_small_arguments_keep_their_precision(function, tmp_path):
    x = np.float32([1e-20, -1e-9, 3e-7, 1e-3])
    np.testing.assert_allclose(exported(Apply(function), x, tmp_path)[0](x)[0], function(x), 1e-5)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(seed, tmp_path):
    program, arguments = random_program(random.Random(seed).choice)
    try:
        assert_exports(program, arguments, tmp_path)
    except tn.TraceError as refusal:
        assert "pool2d" in str(refusal) or "conv2d_weight_grad" in str(refusal)
