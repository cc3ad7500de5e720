import numpy as np
import pytest

from typednn.training.order import Order

KEY = np.uint32([1, 2])


def order(rows, epoch=0, pieces=1):
    source = Order(KEY, epoch, rows, 32)
    return np.concatenate([source.take(len(x)) for x in np.array_split(np.arange(rows), pieces)])


@pytest.mark.parametrize("rows", [1, 65_535, 65_536, 200_003])
def test_each_row_comes_once_however_the_order_is_read(rows):
    assert np.array_equal(np.sort(order(rows)), np.arange(rows))
    assert np.array_equal(order(rows), order(rows, pieces=37))


def test_batches_of_a_large_sorted_data_set_are_as_mixed_as_independent_draws():
    rows = 320_000
    first, second = order(rows), order(rows, epoch=1)
    means = (first / rows).reshape(-1, 32).mean(axis=1)
    assert means.var() == pytest.approx(1 / 12 / 32, rel=0.05)
    assert abs(np.corrcoef(np.argsort(first), np.argsort(second))[0, 1]) < 0.02
