"""What the tests of derived gradients share."""

import numpy as np

import typednn as tn


def weighted_sum(tree):
    """One number to which each element matters in its own way."""
    floats = [x for x in tn.leaves(tree).values() if x.dtype.kind == "f"]
    terms = [(x * np.cos(1.0 + np.arange(x.size)).reshape(x.shape)).sum() for x in floats]
    return sum(terms, np.float64(0))


def assert_matches_differences(function, arrays, engine="numpy", tolerance=1e-6):
    """`function` takes a list of float64 arrays, and gives one number."""
    grads = tn.jit(tn.grad(function), engine=engine)(arrays)
    rng = np.random.default_rng(0)
    for _ in range(2):
        way = [rng.normal(size=x.shape) for x in arrays]
        up, down = (function([x + h * d for x, d in zip(arrays, way)]) for h in (1e-6, -1e-6))
        slope = sum((grad * d).sum() for grad, d in zip(grads, way))
        np.testing.assert_allclose(slope, (up - down) / 2e-6, tolerance, tolerance, equal_nan=False)


def assert_two_orders_match(function, arrays, engine="numpy"):
    def first(arrays):
        return weighted_sum(function(*arrays))

    assert_matches_differences(first, arrays, engine)
    assert_matches_differences(lambda x: weighted_sum(tn.grad(first)(x)), arrays, engine, 1e-5)
