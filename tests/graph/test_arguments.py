"""Every argument that a rule accepts is honoured: it gives NumPy's result, or is refused."""

import itertools
import warnings

import numpy as np
import pytest

import typednn as tn
from tests.reference import on_each_engine

VALUES = np.array([[200, 200, 3, 120], [0, 77, 101, 1], [55, 0, 250, 9]])
KINDS = ["bool", "uint8", "int16", "int64", "float32", "float64"]
WITH_DTYPE = """
    np.matmul(a, a.T, dtype=t); np.vecdot(a, a, dtype=t); np.add(a, a, dtype=t)
    np.multiply(a, 2, dtype=t); np.divide(a, 3, dtype=t); np.power(a, 2, dtype=t)
    np.sqrt(a, dtype=t); np.square(a, dtype=t); np.maximum(a, 1.5, dtype=t); np.less(a, 9, dtype=t)
    np.floor(a, dtype=t); np.logical_and(a, a, dtype=t); np.hypot(a, a, dtype=t)
    a.sum(0, t); a[:2].prod(0, t); a.mean(1, t); a.var(0, t); a.std(1, t, ddof=1); a.cumsum(0, t)
    a[:2].cumprod(0, t); a.sum(dtype=t, initial=2.5); np.add.reduce(a, 1, t)
    np.logical_or.reduce(a, dtype=t); np.maximum.reduce(a, dtype=t)
    np.concatenate([a, a], dtype=t); np.stack([a, a], dtype=t); np.full_like(a, 2.5, t)
    np.einsum("ij,ij->i", a, a, dtype=t); a.astype(t, casting="safe")
    np.add(a, a, out=np.zeros_like(a, t)); np.matmul(a, a.T, out=np.zeros_like(a, t, shape=(3, 3)))
    np.clip(a, 1, 99, out=np.zeros_like(a, t)); np.clip(a, t(1), t(99)); np.dot(a, t(2))
"""
OTHERS = """
    np.round(a, -1); np.round(a, -3); np.round(a, 1); np.diff(a, 0); np.diff(a, -1); np.diff(a, 9)
    a.ravel("F"); a.flatten("F"); a.reshape(4, 3, order="F"); np.reshape(a, (4, 3), "F")
    a.copy("F").ravel(); a.T.ravel("K"); a.max(initial=99.5); a.min(1, initial=2); a.var(ddof=1.5)
    np.pad(a, 1, "edge", constant_values=3); np.pad(a, 1, constant_values=2.5)
    np.pad(a, (2, 5), "wrap"); np.linalg.norm(a, None, (1, 0))
    np.linalg.norm(a, 1); np.linalg.norm(a, 2); np.linalg.norm(a, 1, 0); np.linalg.norm(a[0], "fro")
    np.linalg.norm(a[None], "fro"); np.linalg.norm(a, keepdims=True)
    np.take(a, [13], mode="wrap"); np.tile(a, 0); np.roll(a, (1, -6), (0, 1)); np.repeat(a, [2], 0)
    np.split(a, [3, 1], 1); np.tensordot(a, a, 0); np.tensordot(a, a, ([1, 0], [1, 0]))
    np.isclose(a, a[::-1], 0.5, 9); np.isclose(a, a, equal_nan=True); np.vecdot(a, a, axis=0)
    np.nan_to_num(a, nan=3); np.clip(a, min=3); np.clip(a, 9, 3); np.tril(a, -1); np.triu(a[0], 1)
    np.add.outer(a, 2); np.add.reduce(a, None, keepdims=True); np.add.reduce(a, initial=None)
    a.sum(where=a > 3); np.argmax(a, keepdims=True); np.count_nonzero(a, (0, 1), keepdims=True)
    np.append(a, 2.5); np.outer(a, 2); np.vdot(a, a); np.squeeze(a[:1], 1); np.where(a, a, 2.5)
"""


def calls(text):
    return [call.strip() for line in text.strip().splitlines() for call in line.split(";")]


def assert_honoured(source, kind, wanted=None):
    function = eval(f"lambda a: {source}", {"np": np, "t": wanted and np.dtype(wanted).type})
    a, case = (VALUES + 0.25 * (kind[0] == "f")).astype(kind), f"{kind} to {wanted}"
    with warnings.catch_warnings(action="ignore"):
        try:
            expected = tn.leaves([function(a)])
        except (TypeError, ValueError):
            with pytest.raises((TypeError, ValueError)):
                tn.jit(function)(a)
            return
        try:
            found = tn.leaves([tn.jit(function)(a)])
        except tn.TraceError:
            return
    for x, y in zip(found.values(), expected.values(), strict=True):
        np.testing.assert_allclose(x, y, 1e-5, strict=True, err_msg=case)


@pytest.mark.parametrize("source", calls(WITH_DTYPE))
def test_a_dtype(source):
    for kind, wanted in itertools.product(KINDS, KINDS):
        assert_honoured(source, kind, wanted)


@pytest.mark.parametrize("source", calls(OTHERS))
def test_other_arguments(source):
    for kind in KINDS:
        assert_honoured(source, kind)


@on_each_engine
def test_a_product_is_worked_out_in_the_dtype_that_is_asked_for(engine):
    product = tn.jit(lambda a: np.matmul(a, a.T, dtype=np.float32), engine=engine)
    assert product(np.full((1, 4), 200, np.uint8)) == 160_000
