import numpy as np
import pytest

import typednn as tn
from tests.reference import assert_trees_close
from typednn.engines.native.plan import panels


@pytest.fixture
def copies(monkeypatch):
    """The axes along which operands were copied. Small bands reach every kind of tail."""
    axes, in_parts = set(), panels._in_parts

    def noted(kernel, axis, *rest):
        axes.add(axis)
        return in_parts(kernel, axis, *rest)

    monkeypatch.setattr(panels, "_in_parts", noted)
    monkeypatch.setattr(panels, "_FEWEST_READS", 2)
    monkeypatch.setattr(panels, "_TILES_A_BAND", 7)
    return axes


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_products_from_copied_parts_are_exact(machine, copies, dtype):
    def products(a, b):
        return np.maximum(a.T @ b, 0) + b[0], a[::-1].T @ b[:, 3:]

    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, (2100, n)).astype(dtype) for n in (301, 411))
    for found, expected in zip(tn.jit(products)(a, b), products(a, b)):
        np.testing.assert_array_equal(found, expected, strict=True)
    assert copies == {0, 1}


def test_weights_that_are_read_through_copies_are_updated_after(machine, copies):
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((900, 530)), rng.integers(0, 3, 900)
    model = tn.mlp([530, 520, 510, 3], rng=0, dtype=np.float64)
    state = tn.TrainState.init(model, tn.CrossEntropy(), tn.SGD(0.1, momentum=0.9))
    found, expected = (
        tn.train_epoch(state, x, y, batch_size=300, engine=engine)[0]
        for engine in ("native", "numpy")
    )
    assert_trees_close(found, expected, 1e-10)
    assert copies
