import random

import numpy as np
import pytest

import typednn as tn
from tests.engines.native.random_graphs import random_program
from tests.engines.native.test_calls import scan_that_fails_twice
from tests.engines.native.test_operations import BINARY, FLOATS, INTEGERS, ON_INTEGERS, extremes
from tests.reference import message_of
from typednn.graph.primitives import Elementwise, names_of
from typednn.ops import pooling
from typednn.ops.window import Window

pytestmark = pytest.mark.peers
# The hyperbolic functions are the least exact.
ROUNDING = {"float32": 1e-5, "float64": 1e-13}
UFUNCS = sorted({*names_of(Elementwise)} - {"erf", "invert", "where", "cast"})
UNARY = [op for op in UFUNCS if getattr(np, op).nin == 1]


def both(function, *arguments):
    with np.errstate(all="ignore"):
        return tn.jit(function, engine="jax")(*arguments), function(*arguments)


def assert_same(function, *arguments):
    for found, expected in zip(*both(function, *arguments), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def compare(names, *arrays):
    results = both(lambda *arrays: [getattr(np, name)(*arrays) for name in names], *arrays)
    for name, found, expected in zip(names, *results):
        if expected.dtype.kind != "f":
            np.testing.assert_array_equal(found, expected, name, strict=True)
            continue
        info = np.finfo(expected.dtype)  # XLA takes subnormal numbers for zero
        np.testing.assert_allclose(
            found, expected, ROUNDING[expected.dtype.name], info.tiny, err_msg=name, strict=True
        )


def normal_extremes(dtype):
    values = extremes(dtype)
    return values[(values == 0) | ~(np.abs(values) < np.finfo(dtype).tiny)]


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_give_exactly_what_numpy_does(seed):
    program, arguments = random_program(random.Random(seed).choice)
    assert_same(program, *arguments)


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_one_float(dtype):
    rng = np.random.default_rng(0)
    usual = rng.normal(size=1000) * 10 ** rng.uniform(-6, 2.5, 1000)
    compare(UNARY, np.concatenate([normal_extremes(dtype), usual], dtype=dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_two_floats(dtype):
    compare(BINARY, normal_extremes(dtype)[:, None], normal_extremes(dtype))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_divide_as_in_numpy(dtype):
    values = np.array([0, 1, 2, 7, 8, 31, 64, 100, -1, -2, -7]).astype(dtype)
    values = np.append(values, np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype))
    compare(ON_INTEGERS, values[:, None], values)


def test_long_float32_sums_do_not_drift():
    def sums(x, ids):
        return x.sum(axis=0), tn.ops.scatter_add(ids, x, 3)[0]

    found, _ = both(sums, np.full((300_001, 3), 0.1, np.float32), np.zeros(300_001, int))
    np.testing.assert_allclose(found, 30_000.1, rtol=2e-6)


def test_a_product_that_is_used_twice_is_rounded_once():
    def gap_to_maximum(x):
        scaled = x * np.float32(0.3)
        return scaled - scaled.max()

    assert both(gap_to_maximum, np.array([1e30, 3e37], np.float32))[0].max() == 0


def test_division_is_exact_and_a_mask_does_not_hide_nan():
    x = np.append(np.arange(200, dtype=np.float32), np.float32([np.nan, -np.inf]))
    assert_same(lambda x: (x / 41, x / x[41], 1 / x[1:], x * (x > 0), (x > 0)[:, None] * x), x)


def test_the_root_of_a_square_is_exact():
    assert_same(np.sqrt, np.arange(4096, dtype=np.float32) ** 2)


def test_empty_arrays():
    def function(x, w, ids):
        gathered = w[ids], tn.ops.scatter_add(ids, x, 2)
        return x @ w, x.T @ x, x.sum(axis=0), np.concatenate([x, w.T]), *gathered

    assert_same(function, np.zeros((0, 3)), np.ones((3, 2)), np.zeros(0, int))


@pytest.mark.parametrize("dilation", [(1, 1), (1, 2)])
def test_a_maximum_passes_its_gradient_to_the_first_real_pixel(dilation):
    def function(x):
        window = Window((1, 3), (1, 2), ((0, 0), (1, 1)), dilation)
        y = pooling.max_pool2d(x, window=window)
        return y, pooling.max_pool2d_grad(x, y, np.ones_like(y), window=window)

    rows = np.array([[1, 2, 2, 2, 2, 0], [-np.inf] * 6, [1, np.nan, 2, 3, 0, 0]])
    assert_same(function, rows[:, None, :, None])


@pytest.mark.parametrize("bad", [5, -6, 2**40])
@pytest.mark.parametrize(
    "function",
    [
        lambda table, ids: table[ids],
        lambda table, ids: np.take_along_axis(table, ids[:, None], 0),
        lambda table, ids: tn.ops.scatter_add(ids, np.ones((40, 3)), 5) + table,
    ],
)
def test_a_bad_index_is_not_clamped(function, bad):
    table, ids = np.ones((5, 3)), np.zeros(40, np.int64)
    ids[[17, 39]] = bad, 77
    found = message_of(IndexError, tn.jit(function, engine="jax"), table, ids)
    assert found == message_of(IndexError, function, table, ids)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.uint64, bool])
def test_the_first_failed_check_is_reported_with_its_value(dtype):
    def function(x, ok):
        tn.require(ok | (x == x), "never")
        tn.require(ok, "bad value {}", x)
        tn.require(ok, "later")

    x, ok = (np.arange(-9, 21).reshape(10, 3)).astype(dtype), np.ones((10, 3), bool)
    ok[[1, 9], [1, 0]] = False
    assert message_of(ValueError, tn.jit(function, engine="jax"), x, ok) == f"bad value {x[1, 1]!s}"


def test_a_check_in_a_scan_reports_the_earliest_step():
    function, x = scan_that_fails_twice()
    assert message_of(ValueError, tn.jit(function, engine="jax"), x) == "negative: -2.0"
