"""Every function that the tracer covers, compiled, against NumPy itself."""

import re

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from numpy.lib.stride_tricks import sliding_window_view

import typednn as tn
from tests.layers.support import COMPILED
from typednn.graph.primitives import Elementwise, names_of
from typednn.graph.rules.elementwise import COMPOSED
from typednn.graph.tracer import METHODS, Tracer

RNG = np.random.default_rng(0)
ARRAYS = {
    "x": RNG.normal(size=(3, 4)).astype(np.float32),
    "y": RNG.normal(size=(3, 4)).astype(np.float32),
    "w": RNG.normal(size=(4, 5)).astype(np.float32),
    "t": RNG.normal(size=(2, 3, 4)).astype(np.float32),
    "v": RNG.normal(size=4).astype(np.float32),
    "d": RNG.normal(size=(3, 4)),
    "s": np.float32(1.5),
    "z": np.array(2.0),
    "e": np.zeros((0, 4), np.float32),
    "n": RNG.integers(-9, 10, (3, 4)),
    "u": RNG.integers(0, 256, (3, 4), np.uint8),
    "i": np.array([2, -1, 2]),
    "k": np.array(1, np.int32),
    "m": RNG.random((3, 4)) < 0.5,
    "odd": np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1], np.float32),
}

# A case is an expression, or statements and then an expression.
CASES = {
    "operators": """
        x + y, x - v, 2 * x, 1 / x, -x, +x, abs(x), x // y, x % y
        x**2, x**3, x**-1, x**0, abs(x) ** 0.5, abs(x) ** -0.5, abs(x) ** y, 2**x, n**2, u**1
        x < y, x <= 0, x == x, x != y, x > v, 0 >= x
        n & 3, n | u, n ^ 5, ~n, u << 1, n >> 2, n // 4, n % 4, n / 2, -u, u + u, u * 3
        m & m[0], m | m[0], m ^ True, ~m, m + m, m * m, m * x, m + 1
        u == 300, u > -1, n < 2**40, u < n, n.astype(np.uint64) > -1
        n.astype(np.uint64) == n, n < u.astype(np.uint64), n.astype(np.uint64) >= np.arange(-2, 2)
        m**2, m**3, m.any() ** 2, np.power(m, 2), np.take(x, m), np.take(x, [True, False], 1)
    """,
    "promotion": """
        x + d, x * s, x * z, x * np.sqrt(4), x + n, x + u, x / m.sum(), u + 1.5, x * np.float32(2)
        x + [1, 2, 3, 4], x * np.arange(4), s * 2, z + 1, k + 1, np.sqrt(n), np.exp(k)
        np.add(x, y, dtype=np.float64), x.astype(np.result_type(x, d)), np.astype(x, np.float64)
        x.astype(int), n.astype(np.float32), x.astype(bool), m.astype(np.uint8), n.astype(np.uint8)
    """,
    "elements": """
        np.where(m, x, 0), np.where(x > 0, 1, -1), np.where(n, d, v), np.where(m, 0.5, u)
        np.clip(x, -1, 1), x.clip(0), x.clip(max=v), np.clip(n, -1.5, 2), np.clip(u, -1, 300)
        np.round(x), x.round(1), np.around(d * 100, -1), np.round(n), np.round(n, -1)
        np.nan_to_num(odd), np.nan_to_num(odd, nan=1, posinf=2, neginf=3), np.nan_to_num(n)
        np.nan_to_num(s), np.clip(2.0, x, y), np.isclose(x, x + y / 1e5), np.isclose(odd, odd)
        np.multiply.outer(v, x), np.floor(n), np.sign(n), np.maximum(m, m[0]), np.isnan(n)
    """,
    "reductions": """
        x.sum(), np.sum(t, (0, -1), keepdims=True), t.sum(1), u.sum(), m.sum(0), x.sum(dtype=float)
        x.prod(1), np.prod(n[0]), x.max(), np.min(t, 1), np.amax(n, 0), np.amin(u), x.min(-1)
        np.max(x, 1, initial=0.5), e.max(0, initial=-1), e.sum(0), e.prod(), e.any(), e.all(0)
        x.sum(1, initial=2), np.add.reduce(n, initial=3), x.prod(initial=2), e.sum(0, initial=1)
        x.argmax(), np.argmax(t, 1), x.argmin(0), np.argmin(x, -1, keepdims=True), m.argmax(1)
        odd.max(), odd.min(), odd.sum(), odd.argmax(), odd[1:].argmin()
        m.any(), np.any(n, 0), m.all(1), np.all(x, keepdims=True), np.count_nonzero(n, 1)
        x.mean(), np.mean(t, (0, 1)), n.mean(0), m.mean(), x.mean(1, keepdims=True), s.sum()
        x.var(), np.var(t, -1, ddof=1), x.std(0), np.std(n), t.std((0, 2), keepdims=True)
        np.linalg.norm(x), np.linalg.norm(x, axis=1, keepdims=True), np.linalg.norm(v, 1)
        np.linalg.norm(x, np.inf, 0), np.linalg.norm(n, "fro"), np.linalg.norm(v, 2)
        np.cumsum(x), t.cumsum(1), np.cumsum(m, -1), np.cumsum(e, 0), np.diff(x), np.diff(m, 2, 0)
        np.sort(x), np.sort(t, 1), np.sort(n, None), np.sort(m, 0), np.sort(odd[::-1]), np.sort(e)
        np.sort(x.T, 0, "stable")[1:] * 2, np.sort(u, stable=True), np.sort(s, None), np.sort(d)
        np.cumprod(x, 1), n[0].cumprod(), np.append(x, y, 0), np.append(v, s)
        np.add.reduce(x), np.maximum.reduce(x, 1), np.logical_or.reduce(m, axis=None)
    """,
    "ordering": """
        np.argsort(x), t.argsort(1), np.argsort(n, None, stable=True), np.argsort(~m, stable=True)
        np.partition(x, 1)[:, 1], np.argpartition(t, -1, 1)[:, -1], np.argsort(odd, stable=True)
        np.searchsorted(np.sort(v), x), np.sort(n[0]).searchsorted(n, "right")
        np.searchsorted(np.sort(odd), odd), np.searchsorted(np.sort(odd), odd, side="right")
        np.bincount(i % 3, minlength=4), np.bincount(i % 3, x[:, 0], 3), np.searchsorted([0], v)
        a = x.copy(); np.maximum.at(a, i, y); b = v.copy(); np.minimum.at(b, i, d[:, 0]); a, b
        np.select([m, x > 0], [x, y]), np.select([m], [n], 1.5), np.unstack(t, axis=1)
        np.average(x), np.average(x, 1, v * v), np.average(t, (1, 2), y * y, keepdims=True)
    """,
    "matrices": """
        np.diag(v), np.diag(v, -2), np.diag(x, 1), np.diagonal(t, -1, 2, 0), x.diagonal(9)
        np.trace(x), t.trace(1, 1, 2), np.trace(m)
        a = d @ d.T + np.eye(3); np.linalg.solve(a, d), np.linalg.solve(a, i), np.linalg.inv(a)
        a = d @ d.T + np.eye(3); np.linalg.cholesky(a), np.linalg.cholesky(a, upper=True)
        tuple(np.linalg.slogdet(d[:, 1:])), np.linalg.det(t[..., 1:]), np.linalg.solve(d[:, 1:], t)
    """,
    "products": """
        x @ w, t @ w, v @ w, x @ v, v @ v, t @ t.mT, x.T @ d, n @ n.T, m @ m.T, e @ w, e.T @ e
        np.matmul(t[:, None], t.mT), np.linalg.matmul(x, w), np.ones((2, 3)) @ x
        np.dot(x, w), x.dot(v), np.dot(x, 2.0), np.dot(x, t.mT), np.vdot(x, y), np.outer(v, x)
        np.vecdot(x, v), np.linalg.vecdot(x, y), np.tensordot(t, x), np.tensordot(t, w, (2, 0))
        np.einsum("ij,jk", x, w), np.einsum("bij,ij->b", t, x), np.einsum("...j,jk->...k", t, w)
        np.einsum("ij->ji", x), np.einsum("ij->", x), np.einsum("ij,ij,jk->ki", x, y, w)
        np.einsum("ij,ij->ij", x, y[:1]), np.einsum("i,j", v, v), np.einsum("ba,c->a", x, v)
    """,
    "shapes": """
        x.reshape(2, -1), np.reshape(t, (6, 4)), x.T.reshape(12), x.ravel(), np.ravel(t.T)
        x.flatten(), x[None].squeeze(), np.squeeze(x[:1], 0), np.expand_dims(x, (0, -1))
        np.atleast_1d(s), np.atleast_2d(v), x * np.ndim(t) + np.size(t, 1) + np.shape(t)[0]
        t.T, t.transpose(1, 0, 2), np.transpose(t, (2, 0, 1)), t.swapaxes(0, 1), s.T, x * len(t)
        np.swapaxes(t, -1, 0), np.moveaxis(t, 0, -1), np.matrix_transpose(t), np.copy(x), x.copy()
        np.flip(t), np.flip(x, 1), np.roll(x, 1), np.roll(t, (1, -5), (0, 2)), list(x)
        np.broadcast_to(v, (2, 3, 4)), np.broadcast_arrays(x, v, s), np.tril(x), np.triu(t, 1)
        np.zeros_like(x), np.ones_like(n, float), np.full_like(x, s), np.full_like(n, 2.5)
        np.zeros_like(x, shape=(2,)), np.empty_like(x).shape, np.ones_like(s)
        np.concatenate([x, d]), np.concatenate((x, e)), np.concatenate([x, np.ones((3, 1))], -1)
        np.concatenate([x, t], None), np.stack([x, y], 1), np.stack([s, s]), np.hstack([x, y])
        np.hstack([v, s]), np.vstack([x, v]), np.column_stack([x, i])
        np.split(x, 2, 1), np.split(t, [1, 1, 9], -1), np.array_split(v, 3)
        np.pad(x, 1), np.pad(x, ((0, 1), (2, 0)), constant_values=-np.inf), np.pad(m, (1, 0))
        np.pad(x, 2, "edge"), np.pad(x, 1, "reflect"), np.pad(v, 5, "wrap")
        np.repeat(x, 2), x.repeat(3, 0), np.repeat(x, [1, 0, 2], 0), np.tile(v, (2, 3))
        sliding_window_view(x, 2, 1), sliding_window_view(x, (2, 3)), np.tile(x, 2)
    """,
    "reading": """
        x[0], x[-1, 2], x[1:], x[::-1, 1::2], x[..., None], t[:, None, -1], x[5:], z[()], z[...]
        x[i], x[:, i], x[k], x[k, k], x[i, i], t[:, i, i], t[k, :, i], t[..., [0, 3]], x[[]]
        x[np.arange(3), i], t[0, i, None], t[[0, 1], :, [1, 2]], x[i[:, None], i], t[None, 1, :, i]
        x[np.array([True, False, True])], x[np.eye(3, 4, dtype=bool)], x[u % 3]
        np.take(x, i), x.take(i, 1), np.take(x, 2, axis=0), np.take_along_axis(x, i[:, None], 1)
        np.take_along_axis(t, t.argmax(1, keepdims=True), 1)
        np.take_along_axis(np.eye(3), i[None], 0)
    """,
    "writing": """
        a = x.copy(); a += y; a *= 2; a -= d; a /= 3; a
        a = x * 1; b = a; a += 1; b
        a = x.sum(); b = a; a += 1; a, b
        a = x * 1; np.exp(a, out=a); np.maximum(x, a, out=a); a
        a = np.zeros_like(x); a[0] = v; a[1:, :2] = 7; a[..., -1] = i; a[::2, ::-2] = s; a
        a = x.copy(); a[:, 1] += 1; a[1:] *= y[1:]; a[...] -= 1; a
        a = x.copy(); a[1:] = a[:-1]; a
        a = x.copy(); a[np.arange(3), i] -= 1; a
        a = x.copy(); a[i] = y; a[k, k] = 0; a
        a = x.copy(); a[m] = 0; a[m[:, 0]] = v; a[np.eye(3, 4, dtype=bool)] = 5; a
        a = x.copy(); np.clip(a, 0, 1, out=a); b = y.copy(); b.fill(s); a, b
        a = n.copy(); a[0] = x[0] * 3; a
        a = np.zeros_like(x); np.add.at(a, i, y); np.add.at(a, (i, i), 1); a
        a = x.copy(); np.put_along_axis(a, i[:, None], 9, 1); a
        a = x.copy(); b = a[i]; c = a.flatten(); f = a.astype(a.dtype); a += 1; a, b, c, f
        a = x.copy(); b = a[0, 0]; a[0] = 0; b
    """,
}
SOURCES = [line.strip() for lines in CASES.values() for line in lines.strip().splitlines()]


def as_function(source):
    *statements, result = source.split("; ")
    scope = {"np": np, "sliding_window_view": sliding_window_view}
    exec(f"def case({', '.join(ARRAYS)}): {'; '.join([*statements, 'return ' + result])}", scope)
    return scope["case"]


def assert_compiles_to_the_same(function, *arguments, engine="native"):
    with np.errstate(all="ignore"):
        expected = function(*arguments)
    found = tn.jit(function, engine=engine)(*arguments)
    assert type(found) is type(expected)
    found, expected = tn.leaves(found), tn.leaves(expected)
    assert list(found) == list(expected)
    for path, array in expected.items():
        assert type(found[path]) is type(array), path
        is_double = all(x.dtype != np.float32 for x in tn.leaves((array, arguments)).values())
        tolerance = 0 if array.dtype.kind != "f" else 1e-13 if is_double else 2e-6
        np.testing.assert_allclose(
            found[path], array, rtol=tolerance, atol=tolerance, strict=True, err_msg=path
        )


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("engine", COMPILED)
def test_function(source, engine):
    assert_compiles_to_the_same(as_function(source), *ARRAYS.values(), engine=engine)


UFUNCS = sorted({*names_of(Elementwise), *COMPOSED} - {"erf", "where", "cast"})


@pytest.mark.parametrize("name", UFUNCS)
@pytest.mark.parametrize("engine", COMPILED)
def test_ufunc(name, engine):
    ufunc = getattr(np, name)
    if any(loop.startswith("f") for loop in ufunc.types):
        values = [np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.3, -0.7, 2.5, -3.5, 20, 1e-6]
        dtypes = np.float32, np.float64
    else:
        values, dtypes = [0, 1, 2, 5, 7], (np.uint8, np.int64)
    for dtype in dtypes:
        row = np.array(values, dtype)
        assert_compiles_to_the_same(ufunc, *[row, row[:, None]][: ufunc.nin], engine=engine)


def test_the_table_has_a_case_for_every_rule():
    words = set(re.findall(r"\w+", " ".join(SOURCES)))
    names = {rule.__name__ for rule in Tracer.rules if not isinstance(rule, str)} | METHODS
    assert names <= words


def test_a_symbolic_array_answers_questions_as_a_real_one_does():
    def questions(x):
        kinds = [isinstance(a, kind) for a in (x, x.sum()) for kind in (np.ndarray, np.floating)]
        return kinds, x.shape, x.ndim, x.size, x.dtype, x.itemsize, len(x), hasattr(x, "forward")

    assert tn.jit(questions)(ARRAYS["x"]) == questions(ARRAYS["x"])


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("x + w", ValueError),
        ("x @ y", ValueError),
        ("x.reshape(5)", ValueError),
        ("x.sum(2)", np.exceptions.AxisError),
        ("e.max()", ValueError),
        ("np.concatenate([x, w])", ValueError),
        ("np.einsum('ij,ij', x, w)", ValueError),
        ("x[3]", IndexError),
        ("x[0, 0, 0]", IndexError),
        ("x[x]", IndexError),
        ("x[i + 1]", IndexError),
        ("x[:, i - 4]", IndexError),
        ("np.take_along_axis(x, n, 1)", IndexError),
        ("a = x.copy(); a[i + 1] = 0; a", IndexError),
        ("a = x.copy(); a[0] = y; a", ValueError),
        ("a = n.copy(); a += x; a", TypeError),
        ("a = v.copy(); a += x; a", ValueError),
        ("u + 300", OverflowError),
        ("m - m", TypeError),
        ("x & y", TypeError),
    ],
)
def test_what_numpy_rejects_is_rejected_alike(source, error):
    for function in (as_function(source), tn.jit(as_function(source))):
        with pytest.raises(error) as caught:
            function(*ARRAYS.values())
        assert caught.type is not tn.TraceError


ITEMS = [0, -1, None, ..., slice(None), slice(1, None), slice(None, None, -2), [1, 0], "i", "k"]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(ITEMS), max_size=4).filter(lambda items: items.count(...) < 2))
def test_any_key_reads_and_writes_as_in_numpy(items):
    def function(x, named):
        key = tuple(named[item] if isinstance(item, str) else item for item in items)
        written, added = x.copy(), x.copy()
        written[key] = -x[key]
        added[key] += 1
        return x[key], written, added

    x = np.arange(72.0).reshape(2, 3, 4, 3)
    assert_compiles_to_the_same(function, x, {"i": np.array([[1], [-2]]), "k": np.array(1)})
