"""Natural slips get an error that names them."""

import numpy as np
import pytest

import typednn as tn

X, Y = tn.datasets.spiral(20)
MODEL = tn.mlp([2, 3], rng=0)
STATE = tn.TrainState.init(MODEL, tn.CrossEntropy(), tn.SGD(0.1))


@tn.record
class Weightless:
    def forward(self, outputs, targets, weight=None):
        return np.mean(outputs**2), outputs

    def backward(self, outputs):
        return 2 * outputs / outputs.size


@pytest.mark.parametrize("train", [tn.train_step, tn.train_epoch, tn.fit])
def test_a_model_is_not_a_state(train):
    with pytest.raises(TypeError, match=r"pass tn\.TrainState\.init"):
        train(MODEL, X, Y)


def test_validation_is_not_a_fraction():
    with pytest.raises(ValueError, match=r"validation must be \(x, y\)"):
        tn.fit(STATE, X, Y, validation=0.2)


@pytest.mark.parametrize(
    ("loss", "advice"), [(tn.CrossEntropy, "did you mean"), (Weightless(), "total_weight")]
)
def test_what_is_not_quite_a_loss_is_named(loss, advice):
    with pytest.raises(TypeError, match=advice):
        tn.evaluate(MODEL, loss, X, Y)
