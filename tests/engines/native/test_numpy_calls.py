"""A primitive without a kernel runs in NumPy, in the midst of machine code."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import typednn as tn
from tests.graph.test_primitives import EXAMPLES, X
from tests.reference import assert_trees_close
from tests.training.layers import Apply
from typednn.engines.native.plan import lower
from typednn.graph.primitives import Sort

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("shape", [(1, 1), (7, 5), (301, 37)])
def test_among_kernels_and_in_a_scan(machine, shape):
    def function(x, w):
        rows = np.sort(x @ w, axis=1) * 2 + np.sort(x.T, axis=1).T
        last, each = tn.ops.scan(lambda c, row: (np.sort(c - row), np.sort(w[0]) + c), x[0], rows)
        return rows.sum(0), last, each, np.sort(x > 0, None)

    x, w = (RNG.integers(-3, 4, s).astype(float) for s in (shape, shape[1:] * 2))
    assert_trees_close(tn.jit(function)(x, w), function(x, w), 0)


def test_a_step_with_it_is_compiled(machine):
    sort = Apply(lambda x, ctx: np.sort(x, axis=1))
    model = tn.sequential(tn.Linear.init(20, 64, rng=0), sort, tn.Linear.init(64, 3, rng=1))
    state = tn.TrainState.init(model, tn.CrossEntropy(), tn.SGD(0.01))
    x, y = RNG.normal(size=(900, 20)), RNG.integers(0, 3, 900)
    found, expected = (
        tn.fit(state, x, y, epochs=2, batch_size=200, engine=engine)[0]
        for engine in ("native", "numpy")
    )
    assert_trees_close(found, expected)


@pytest.mark.parametrize("name", ["einsum", "erf", "max", "scatter", "pad", "conv2d", "positions"])
def test_any_primitive_can_do_without_its_kernel(name, monkeypatch, fresh_caches):
    monkeypatch.delitem(lower._RULES, name)
    assert_trees_close([tn.jit(EXAMPLES[name])(X)], [EXAMPLES[name](X)])


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_what_numpy_raises_reaches_the_caller(machine, monkeypatch, error):
    def fail(*_):
        raise error("from inside")

    function, x = tn.jit(lambda x: np.sort(x @ x.T) + 1), RNG.normal(size=(200, 50))
    with monkeypatch.context() as patch, pytest.raises(error, match="from inside"):
        patch.setattr(Sort, "run", fail)
        function(x)
    np.testing.assert_allclose(function(x), np.sort(x @ x.T) + 1, atol=1e-10)


def test_from_many_threads(machine):
    function, xs = tn.jit(lambda x: np.sort(x * 2) + 1), RNG.normal(size=(40, 64, 90))
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(function, xs)), np.sort(xs * 2) + 1)
