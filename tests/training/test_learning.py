"""Held-out results, each the median of five seeds."""

import runpy

import numpy as np

import typednn as tn
from tests.reference import ROOT


def held_out(score, data, sizes, loss, optimizer, activation=None, **options):
    scores = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        training, held = tn.datasets.split(*data(rng=rng), 0.2, rng=rng)
        model = tn.mlp(sizes, activation=activation or tn.ReLU(), rng=rng)
        state, _ = tn.fit(
            tn.TrainState.init(model, loss, optimizer, seed=seed), *training, **options
        )
        scores.append(tn.evaluate(state.model, loss, *held)[score])
    return np.median(scores)


def test_spiral():
    task = tn.datasets.spiral, [2, 64, 64, 3], tn.CrossEntropy(), tn.SGD(0.03)
    assert held_out("accuracy", *task, batch_size=64, epochs=400) >= 0.99


def test_xor():
    task = tn.datasets.xor, [2, 8, 2], tn.CrossEntropy(), tn.Adam(0.01)
    assert held_out("accuracy", *task, epochs=50) == 1


def test_sine():
    task = tn.datasets.sine, [1, 32, 32, 1], tn.MSE(), tn.Adam(0.01), tn.Tanh()
    assert held_out("loss", *task, epochs=200) < 0.02


def test_the_digits_example():
    train = runpy.run_path(str(ROOT / "examples" / "digits.py"))["train"]
    assert np.median([train(seed) for seed in range(5)]) >= 0.96
