from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import typednn as tn
from typednn.datasets import sine, spiral, split, xor


def test_spiral_arms_go_from_radius_0_to_1_and_angle_4k_to_4k_plus_4():
    x, y = spiral()
    assert (x.shape, x.dtype, np.bincount(y).tolist()) == ((3000, 2), np.float32, [1000] * 3)
    radius = np.tile(np.linspace(0, 1, 1000), 3)
    np.testing.assert_allclose(np.hypot(*x.T), radius, atol=1e-6)
    off_arm = np.angle((x[:, 1] + 1j * x[:, 0]) * np.exp(-4j * (y + radius)))[radius > 0]
    assert (off_arm.mean(), off_arm.std()) == pytest.approx((0, 0.2), abs=0.01)


def test_xor_is_one_where_the_signs_differ():
    x, y = xor()
    assert (y == (x.prod(axis=1) < 0)).all()
    assert Counter(map(tuple, np.sign(x))).most_common(1)[0][1] == 100


def test_sine_covers_two_periods_with_noise():
    x, y = sine()
    assert (x.shape, y.shape, y.dtype) == ((600, 1), (600, 1), np.float32)
    assert np.ptp(x) == pytest.approx(4 * np.pi)
    assert (y - np.sin(x)).std() == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("make", [spiral, xor, sine])
def test_the_seed_settles_the_data(make):
    first = np.column_stack(make(rng=1))
    assert (first == np.column_stack(make(rng=np.random.default_rng(1)))).all()
    assert (first != np.column_stack(make(rng=2))).any()
    with pytest.raises(ValueError, match="points must be"):
        make(0)


@pytest.mark.parametrize("labels", [("A", "B"), (0, 1), (False, True)])
@pytest.mark.parametrize("seed", range(3))
def test_sorted_classes_each_give_their_share(labels, seed):
    _, (_, held) = split(np.arange(100), np.repeat(labels, [80, 20]), 0.2, rng=seed)
    assert Counter(held.tolist()) == dict(zip(labels, [16, 4]))


@pytest.mark.parametrize("y", [np.arange(50) % 7, np.arange(50), np.arange(50.0), np.eye(50)])
def test_every_row_lands_on_one_side_with_its_target(y):
    (rows, targets), (held_rows, held_targets) = split(np.arange(50), y, 0.3)
    assert len(held_rows) == 15
    assert sorted([*rows, *held_rows]) == list(range(50))
    assert (targets == y[rows]).all()
    assert (held_targets == y[held_rows]).all()


def test_one_hot_rows_are_stratified_on_request():
    y = np.eye(2)[np.repeat([0, 1], [80, 20])]
    assert split(y, y, stratify=True)[1][1].sum(axis=0).tolist() == [16, 4]


def test_a_split_that_makes_no_sense_is_refused():
    with pytest.raises(tn.ShapeError, match="same number of rows"):
        split(np.arange(5), np.arange(4))
    with pytest.raises(ValueError, match="leaves one side empty"):
        split(np.arange(5), np.arange(5), 0.01)
    with pytest.raises(ValueError, match="fraction must be"):
        split(np.arange(5), np.arange(5), 20)


@pytest.mark.parametrize("shape", [(100,), (100, 1)])
@pytest.mark.parametrize("seed", range(4))
def test_whole_floats_and_columns_are_labels_too(shape, seed):
    y = np.repeat([0.0, 1.0], [80, 20]).reshape(shape)
    assert split(y, y, rng=seed)[1][1].sum() == 4


def test_rare_values_are_held_out_as_often_as_common_ones():
    y = np.concatenate([np.arange(400) // 4, np.arange(100, 500)])
    is_rare = split(y, y)[1][1] >= 100
    assert is_rare.sum() == 80


@tn.record
class Pair:
    first: np.ndarray
    second: np.ndarray


@pytest.mark.parametrize("join", [Pair, lambda a, b: (a, b), lambda a, b: {"a": a, "b": b}])
@pytest.mark.parametrize("rows", [2, 10])
def test_several_arrays_are_split_by_the_same_rows(join, rows):
    y = np.arange(rows)
    for x, kept in split(join(y + 1, y + 2), y, 0.5):
        assert type(x) is type(join(y, y))
        assert np.array_equal(list(tn.leaves(x).values()), [kept + 1, kept + 2])


@pytest.mark.parametrize(
    "kind", [pd.DataFrame, pl.DataFrame, pa.table, sparse.csr_array, sparse.coo_matrix]
)
def test_a_table_comes_back_as_the_same_kind(kind):
    x, y = tn.datasets.spiral(10)
    is_sparse = kind.__module__.startswith("scipy")
    table = kind(x if is_sparse else {"a": x[:, 0], "b": x[:, 1]})
    found = tn.datasets.split(table, pd.Series(y, index=np.arange(30)[::-1]))
    for (part, labels), expected in zip(found, tn.datasets.split(x, y)):
        assert (type(part), type(labels)) == (type(table), pd.Series)
        np.testing.assert_array_equal(part.toarray() if is_sparse else part, expected[0])
        np.testing.assert_array_equal(labels, expected[1])
