"""The primitives against their definitions. Windows are tested through the layers' table."""

import math

import numpy as np
import pytest

import typednn as tn
from tests.layers.support import ENGINES, assert_close, normal
from typednn.ops.random import make_key

pytestmark = pytest.mark.parametrize("engine", ENGINES)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_is_accurate_to_rounding(engine, dtype):
    sizes = np.concatenate([np.linspace(0, 7, 20_001), np.logspace(-30, 38, 500), [np.inf]])
    x = np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)
    y = tn.jit(tn.ops.erf, engine=engine)(x)
    assert y.dtype == dtype
    expected = np.array([math.erf(value) for value in x.tolist()])
    np.testing.assert_allclose(y, expected, rtol=4 * np.finfo(dtype).eps)
    assert np.array_equal(y[np.abs(x) > 6], np.sign(x[np.abs(x) > 6]))


@pytest.mark.parametrize("row", [(), (3,), (2, 2)])
def test_scatter_add(engine, row):
    ids, values = np.array([3, 0, 3, -1, 4]), normal(5, *row)
    expected = np.zeros((5, *row), np.float32)
    np.add.at(expected, ids, values)
    scatter_add = tn.jit(tn.ops.scatter_add, engine=engine)
    assert_close(scatter_add(ids, values, 5), expected, 1e-6)
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        scatter_add(ids, values, 4)


@pytest.mark.parametrize("reverse", [False, True])
def test_scan(engine, reverse):
    def running_totals(x):
        return tn.ops.scan(lambda total, row: (total + row,) * 2, 0 * x[0], x, reverse=reverse)

    x, order = normal(6, 2), slice(None, None, -1 if reverse else 1)
    expected = x.sum(axis=0), x[order].cumsum(axis=0)[order]
    assert_close(tn.jit(running_totals, engine=engine)(x), expected, 1e-6)


def test_scan_refuses_a_carry_that_changes_and_inputs_that_differ_in_length(engine):
    scan = tn.jit(lambda *args: tn.ops.scan(lambda c, x: (c + x[0], None), *args), engine=engine)
    with pytest.raises(tn.ShapeError, match="must keep its carry"):
        scan(normal(1), (normal(3, 2),))
    with pytest.raises(tn.ShapeError, match="one length"):
        scan(normal(2), (normal(3, 2), normal(4, 2)))


def test_random_bits_are_even_and_the_same_everywhere(engine):
    bits = tn.jit(tn.ops.random_bits, engine=engine)(make_key(0), (200, 100))
    assert np.array_equal(bits, tn.ops.random_bits(make_key(0), (20_000,)).reshape(200, 100))
    other = tn.ops.random_bits(make_key(1), (200, 100))
    for sample in (bits, bits ^ other, bits[:, 1:] ^ bits[:, :-1]):
        shares = (sample.reshape(-1, 1) >> np.arange(32, dtype=np.uint32) & 1).mean(axis=0)
        assert np.abs(shares - 0.5).max() < 0.015


def test_require_names_the_first_failure(engine):
    check = tn.jit(lambda x: tn.require(x < 3, "{} is too large", x), engine=engine)
    check(np.array([0, 1, 2]))
    with pytest.raises(ValueError, match=r"^7 is too large"):
        check(np.array([0, 7, 9]))


@pytest.mark.parametrize("size", [1, 5, 3000])
def test_a_scan_may_replace_its_carry_without_reading_it(size, engine):
    def last_rows(x):
        carries = np.zeros_like(x[0]), np.ones_like(x[0])
        outside = tn.ops.scan(lambda _, row: (x[0], None), carries[0], x)[0]
        return outside, tn.ops.scan(lambda _, row: ((row, row * 2), None), carries, x)[0]

    x = np.arange(2.0, 2 + 4 * size).reshape(4, size)
    np.testing.assert_equal(tn.jit(last_rows, engine=engine)(x), (x[0], (x[3], x[3] * 2)))
