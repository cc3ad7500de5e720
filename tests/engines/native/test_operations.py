import math

import numpy as np
import pytest

import typednn as tn

UNARY = """negative absolute sqrt exp expm1 log log1p log2 tanh sin cos tan arcsin arctan sinh
arccosh floor ceil rint trunc sign square reciprocal isnan isinf isfinite signbit""".split()  # noqa: SIM905
BINARY = """add subtract multiply divide maximum minimum fmax power arctan2 copysign remainder
floor_divide less greater_equal equal not_equal""".split()  # noqa: SIM905
ON_INTEGERS = """add subtract multiply floor_divide remainder maximum minimum less equal bitwise_and
bitwise_xor left_shift right_shift divide""".split()  # noqa: SIM905
FLOATS = [np.float32, np.float64]
INTEGERS = [np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64]


def extremes(dtype):
    info = np.finfo(dtype)
    edges = np.log(np.array([info.max, info.tiny, info.smallest_subnormal], np.float64))
    sizes = [0, info.smallest_subnormal, info.tiny / 3, info.tiny, 1e-20, info.eps, 1e-4, 0.5, 1]
    sizes += [
        2.5,
        3,
        20,
        1e10,
        info.max,
        np.inf,
        np.nan,
        *(abs(edges) - 0.01),
        *(abs(edges) + 0.01),
    ]
    return np.array([*sizes, *np.negative(sizes)], dtype)


def assert_within_rounding(found, expected, name):
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(found, expected, name, strict=True)
        return
    info = np.finfo(expected.dtype)
    tolerance = {"rtol": 4 * info.eps, "atol": 2 * info.smallest_subnormal}
    np.testing.assert_allclose(found, expected, **tolerance, err_msg=name, strict=True)


def compare(names, *arrays):
    def every(*arrays):
        return [getattr(np, name)(*arrays) for name in names]

    with np.errstate(all="ignore"):
        for name, found, expected in zip(names, tn.jit(every)(*arrays), every(*arrays)):
            assert_within_rounding(found, expected, name)


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_one_float_hold_at_the_extremes_and_between(machine, dtype):
    rng = np.random.default_rng(0)
    usual = rng.normal(size=4000) * 10 ** rng.uniform(-6, 2.5, 4000)
    compare(UNARY, np.concatenate([extremes(dtype), usual, 1 + usual * 1e-3], dtype=dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_two_floats_hold_at_the_extremes(machine, dtype):
    compare(BINARY, extremes(dtype)[:, None], extremes(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_erf(machine, dtype):
    x = np.concatenate([extremes(dtype), np.linspace(-6, 6, 5001)], dtype=dtype)
    expected = np.array([math.erf(value) for value in x], dtype)
    found = tn.jit(tn.ops.erf)(x)
    assert_within_rounding(found, expected, "erf")
    assert np.nanmax(np.abs(found)) == 1


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_divide_as_in_numpy(dtype):
    info = np.iinfo(dtype)
    values = np.array([0, 1, 2, 7, 8, 31, 64, 100, -1, -2, -7]).astype(dtype)
    values = np.concatenate([values, np.array([info.min, info.max], dtype)])
    compare(ON_INTEGERS, values[:, None], values)


@pytest.mark.parametrize("source", [bool, *INTEGERS, *FLOATS])
def test_every_cast(source):
    def casts(x):
        return [x.astype(dtype) for dtype in (bool, *INTEGERS, *FLOATS)]

    x = np.array([0, 0.6, 1, 2.9, 100.5, 127]).astype(source)
    x = x if x.dtype.kind in "fb" else np.concatenate([x, ~x])
    for found, expected in zip(tn.jit(casts)(x), casts(x)):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("shape", [(3_000_001,), (300_001, 3), (100_003, 17)])
def test_long_float32_sums_do_not_drift(shape):
    x = np.full(shape, 0.1, np.float32)
    total, product = tn.jit(lambda x: (x.sum(axis=0), np.einsum("i...,i...->...", x, x)))(x)
    np.testing.assert_allclose(total, shape[0] * 0.1, rtol=1e-6)
    np.testing.assert_allclose(product, shape[0] * 0.01, rtol=2e-5)


def test_many_values_scattered_to_one_row_do_not_drift():
    ids, values = np.zeros(100_000, int), np.full((100_000, 2), 0.1, np.float32)
    np.testing.assert_allclose(tn.jit(tn.ops.scatter_add)(ids, values, 3)[0], 1e4, rtol=1e-6)


def test_a_product_that_is_used_twice_is_rounded_once():
    def gap_to_maximum(x):
        scaled = x * np.float32(0.3)
        return scaled - scaled.max()

    assert tn.jit(gap_to_maximum)(np.array([1e30, 3e37], np.float32)).max() == 0


def test_empty_arrays():
    def function(x, w):
        return x @ w, x.T @ x, x.sum(axis=0), np.exp(x), np.concatenate([x, w.T])

    arguments = np.zeros((0, 3), np.float32), np.ones((3, 2), np.float32)
    for found, expected in zip(tn.jit(function)(*arguments), function(*arguments)):
        np.testing.assert_array_equal(found, expected, strict=True)
