import numpy as np
import pytest

import typednn as tn
from tests.layers.support import normal


@tn.record
class Affine:
    """`flaw` names a mistake to make."""

    gain: np.ndarray
    shift: np.ndarray
    flaw: str = ""

    def forward(self, x, ctx):
        return x * self.gain + self.shift, x

    def backward(self, x, grad):
        gain, shift = (grad * x).sum(axis=0), grad.sum(axis=0)
        if self.flaw == "slightly":
            gain = gain * 1.001
        if self.flaw == "last element":
            shift[-1] = 0
        if self.flaw == "nan":
            shift[0] = np.nan
        if self.flaw == "shape":
            shift = shift[None]
        return grad if self.flaw == "forgets gain" else grad * self.gain, Affine(gain, shift)


@tn.record
class Product:
    is_right: bool

    def forward(self, x, ctx):
        return (x[0] * x[1], x[0]), x

    def backward(self, x, grad):
        return (grad[0] * x[1] + grad[1], grad[0] * x[0 if self.is_right else 1]), self


def affine(flaw=""):
    return Affine(np.ones(500, np.float32), np.zeros(500, np.float32), flaw)


@pytest.mark.parametrize(
    ("flaw", "message"),
    [
        ("slightly", r"layers\[1\].gain is .* at \[\d+\], but finite differences give"),
        ("last element", r"layers\[1\].shift is "),
        ("nan", r"layers\[1\].shift is not finite"),
        ("shape", r"layers\[1\].shift has shape \(1, 500\)"),
        ("forgets gain", "the input is "),
    ],
)
def test_only_the_wrong_gradient_is_named(flaw, message):
    with pytest.raises(AssertionError, match=message) as caught:
        tn.check_gradients(tn.sequential(tn.Tanh(), affine(flaw)), normal(3, 500))
    assert str(caught.value).count("the gradient of") == 1


def test_right_gradients_pass_even_on_kinks_and_ties():
    tn.check_gradients(affine(), normal(3, 500))
    tn.check_gradients(tn.mlp([3, 2, 2, 2], rng=0), np.zeros((4, 3)))
    tn.check_gradients(tn.MaxPool2d(2), np.ones((1, 4, 4, 1)))


def test_inputs_and_outputs_may_be_trees():
    x = normal(3), normal(3, seed=1)
    tn.check_gradients(Product(True), x)
    with pytest.raises(AssertionError, match=r"Product: the gradient of the input \[1\]"):
        tn.check_gradients(Product(False), x)


def test_a_loss_is_checked_too():
    @tn.record
    class Halved(tn.MSE):
        def backward(self, cache):
            return tn.MSE.backward(self, cache) / 2

    with pytest.raises(AssertionError, match="Halved: the gradient of the input"):
        tn.check_gradients(Halved(), normal(3, 2), targets=normal(3, 2, seed=1))
