import numpy as np
import pytest

import typednn as tn
from typednn.engines.native.plan import winograd
from typednn.ops.convolution import conv2d, conv2d_input_grad, conv2d_weight_grad
from typednn.ops.window import Window


@pytest.mark.parametrize(
    ("shape", "outputs", "padding"),
    [
        ((1, 30, 28, 5), 17, ((1, 1), (1, 1))),
        ((3, 15, 17, 16), 3, ((0, 0), (2, 0))),
        ((4, 10, 11, 1), 9, ((3, 1), (0, 4))),
        ((2, 3, 3, 2), 1, ((0, 0), (0, 0))),
    ],
)
def test_whole_numbers_give_exactly_the_direct_result(
    machine, monkeypatch, shape, outputs, padding
):
    monkeypatch.setattr(winograd, "pays", lambda *_: True)
    options = {"window": Window((3, 3), padding=padding), "groups": 1}

    def all_three(x, weight):
        y = conv2d(x, weight, **options)
        grad = y % 5
        grad_x = conv2d_input_grad(grad, weight, input_size=shape[1:3], **options)
        return y, grad_x, conv2d_weight_grad(x, grad, **options)

    rng = np.random.default_rng(0)
    x, weight = (
        rng.integers(-3, 4, s).astype(np.float32) for s in (shape, (3, 3, shape[3], outputs))
    )
    for found, expected in zip(tn.jit(all_three)(x, weight), all_three(x, weight)):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_nan_reaches_only_the_windows_that_hold_it():
    layer = tn.Conv2d.init(32, 32, 3, padding=1, rng=0)
    x = np.random.default_rng(0).standard_normal((2, 14, 14, 32), np.float32)
    x[0, 4, 7, 3] = np.nan
    found, expected = tn.jit(tn.forward)(layer, x)[0], tn.forward(layer, x)[0]
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 30, 28, 5), (3, 15, 17, 16), (2, 3, 4, 2)])
@pytest.mark.parametrize("extreme", [np.inf, -np.inf, 2.0**127])
def test_extreme_pixels_give_the_direct_result(machine, monkeypatch, shape, extreme):
    monkeypatch.setattr(winograd, "pays", lambda *_: True)
    options = {"window": Window((3, 3), padding=((1, 1), (1, 1))), "groups": 1}

    def all_three(x, weight, grad):
        grad_x = conv2d_input_grad(x, weight, input_size=shape[1:3], **options)
        return conv2d(x, weight, **options), grad_x, conv2d_weight_grad(x, grad, **options)

    rng = np.random.default_rng(0)
    x = rng.integers(-3, 4, shape).astype(np.float32)
    x[-1, -1, 1:3, 0] = extreme
    weight = rng.choice(np.float32([0.25, 0.5]), (3, 3, shape[3], shape[3]))
    grad = rng.choice(np.float32([0.25, 0.5]), shape)
    with np.errstate(all="ignore"):
        results = all_three(x, weight, grad)
    for found, expected in zip(tn.jit(all_three)(x, weight, grad), results):
        assert not np.isnan(found).any()
        np.testing.assert_array_equal(found, expected, strict=True)
