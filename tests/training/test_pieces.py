"""Working in pieces changes no result."""

import math

import numpy as np
import pytest

import typednn as tn
from tests.reference import JAX
from tests.training.layers import Apply

with_any_engine = pytest.mark.parametrize("engine", [None, "numpy", "native", JAX])
X = np.random.default_rng(0).normal(size=(10_000, 3)).astype(np.float32)
X += np.linspace(0, 9, len(X), dtype=np.float32)[:, None]

ACROSS_ROWS = {
    "mean": lambda x: x - x.mean(axis=0),
    "largest": lambda x: x / np.abs(x).max(),
    "running": lambda x: np.cumsum(x / 1e4, axis=0),
    "reversed": lambda x: x[::-1],
    "rolled": lambda x: x - np.roll(x, 1, axis=0),
    "first": lambda x: x - x[0],
    "count": lambda x: x * 100 / len(x),
    "position": lambda x: x + np.arange(len(x), dtype=np.float32)[:, None],
    "size": lambda x: x if len(x) < 5000 else -x,
    "folded": lambda x: x.T.reshape(len(x), -1),
    "gram": lambda x: x @ (x.T @ x) / 1e6,
    "no rows": lambda x: x.sum(axis=0) / 1e4,
    "untraceable": lambda x: x - np.median(x, axis=0),
}


@with_any_engine
@pytest.mark.filterwarnings("ignore:running on NumPy")
@pytest.mark.parametrize("function", ACROSS_ROWS.values(), ids=ACROSS_ROWS)
def test_predict_is_forward_where_rows_interact(function, engine):
    model = tn.sequential(tn.Linear.init(3, 3, rng=0), Apply(lambda x, ctx: function(x)))
    expected = tn.forward(model, X)[0]
    np.testing.assert_allclose(tn.predict(model, X, engine=engine), expected, 1e-3, 1e-3)
    scores = tn.evaluate(model, tn.MAE(), X, expected, engine=engine) if expected.ndim > 1 else None
    assert scores is None or scores["loss"] < 1e-3


@with_any_engine
def test_predict_takes_a_batch_size(engine):
    found = tn.predict(Apply(lambda x, ctx: x - x.mean(0)), X[:250], batch_size=100, engine=engine)
    expected = np.concatenate([x - x.mean(0) for x in np.split(X[:250], [100, 200])])
    np.testing.assert_allclose(found, expected, atol=1e-5)


@tn.record
class ContrastiveCache:
    outputs: np.ndarray
    total_weight: np.ndarray


@tn.record
class Contrastive:
    def forward(self, outputs, targets):
        value, cache = tn.CrossEntropy().forward(0 * outputs @ outputs.T, np.arange(len(outputs)))
        return value, ContrastiveCache(outputs, cache.total_weight)

    def backward(self, cache):
        return cache.outputs / cache.outputs.size


@pytest.mark.parametrize("engine", ["numpy", "native", JAX])
@pytest.mark.parametrize("width", [4, 512])
def test_a_loss_that_couples_rows_is_validated_in_batches_of_the_training_size(width, engine):
    state = tn.TrainState.init(tn.mlp([3, width, 4], rng=0), Contrastive(), tn.SGD(1e-3))
    x, held_out = X[:64], (X[:4096], X[:4096])
    for data in [(x, x), ([(x[:32], x[:32])],)]:
        _, history = tn.fit(state, *data, batch_size=32, validation=held_out, engine=engine)
        assert history["loss"] == pytest.approx([math.log(32)])
        assert history["val_loss"] == pytest.approx([math.log(32)])


@with_any_engine
@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (None, math.log(100)),
        (99, 0.99 * math.log(99)),
        (50, math.log(50)),
        (80, 0.8 * math.log(80) + 0.2 * math.log(20)),
    ],
)
def test_evaluate_takes_a_batch_size(size, expected, engine):
    options = {"batch_size": size, "engine": engine}
    scores = tn.evaluate(tn.mlp([3, 4], rng=0), Contrastive(), X[:100], X[:100], **options)
    assert scores["loss"] == pytest.approx(expected)
