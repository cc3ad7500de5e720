"""What the tests of layers, losses, optimizers and primitives share."""

import numpy as np

import typednn as tn
from tests.reference import JAX

COMPILED = ["native", JAX]
ENGINES = ["numpy", *COMPILED]


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def lengths_mask(lengths, time):
    return np.arange(time) < np.array(lengths)[:, None]


def there_and_back(layer, x, ctx, grad=None):
    """The output and both gradients; by default, those of the output's sum."""
    y, cache = tn.forward(layer, x, ctx)
    return y, *tn.backward(layer, cache, np.ones_like(y) if grad is None else grad)


def run(engine, layer, x, grad=None, *, training=True, mask=None):
    return tn.jit(there_and_back, engine=engine)(layer, x, tn.Context(training, 0, mask), grad)


def assert_close(found, expected, tolerance=1e-4):
    """The trees hold the same arrays. Unlike NumPy's default, a NaN never passes."""
    found, expected = tn.leaves(found), tn.leaves(expected)
    assert found.keys() == expected.keys()
    for path, array in found.items():
        assert array.shape == expected[path].shape, path
        np.testing.assert_allclose(
            array, expected[path], tolerance, tolerance, equal_nan=False, err_msg=path
        )
