"""Columns go by name."""

import dataclasses

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import typednn as tn
from tests.reference import message_of, on_each_engine, reference_data, reference_state

X, Y = reference_data(64)
in_each_library = pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])


def frame(names, table=pd.DataFrame):
    return table({name: X[:, "ab".find(name)] for name in names})


@in_each_library
@on_each_engine
def test_another_order_is_put_right_after_saving_and_more_training(table, engine, tmp_path):
    tn.save(tmp_path / "run", tn.fit(reference_state(), frame("ab", table), Y, engine=engine)[0])
    state, swapped = tn.load(tmp_path / "run"), frame("ba", table)
    state, _ = tn.train_step(tn.fit(state, X, Y, engine=engine)[0], X, Y)
    model, loss = state.model, state.loss
    assert model.columns == {"x": ("a", "b")}
    np.testing.assert_array_equal(tn.predict(model, swapped), tn.predict(model, X))
    assert tn.evaluate(model, loss, swapped, Y) == tn.evaluate(model, loss, X, Y)
    assert tn.evaluate(model, loss, [(swapped, Y)]) == tn.evaluate(model, loss, X, Y)
    assert tn.fit(state, swapped, Y, engine=engine) == tn.fit(state, X, Y, engine=engine)


@in_each_library
@pytest.mark.parametrize("model", [tn.mlp([2, 3], rng=0), tn.Linear.init(2, 3, rng=0)])
def test_batches_and_validation_are_held_to_the_first_names(model, table):
    state = tn.TrainState.init(model, tn.CrossEntropy(), tn.SGD(0.1))
    first, swapped = (frame("ab", table), Y), (frame("ba", table), Y)
    expected = tn.fit(state, [(X, Y)] * 2, validation=(X, Y))
    assert tn.fit(state, [first, swapped], validation=swapped) == expected
    assert tn.fit(state, [first, swapped], validation=[swapped]) == expected
    assert tn.fit(state, *first, validation=swapped) == tn.fit(state, X, Y, validation=(X, Y))


@in_each_library
def test_other_names_are_refused(table):
    state = tn.TrainState.init(tn.mlp([3, 3], rng=0), tn.CrossEntropy(), tn.SGD(0.1))
    known, other = frame("abc", table), frame("bcd", table)
    problem = "lacks 'a' and adds 'd'"
    assert problem in message_of(ValueError, tn.fit, state, known, Y, validation=(other, Y))
    model = tn.fit(state, known, Y)[0].model
    assert problem in message_of(ValueError, tn.predict, model, other)
    assert tn.predict(dataclasses.replace(model, columns={}), other).shape == (64, 3)


def test_a_row_of_a_frame_and_a_model_that_is_built_on():
    model = tn.fit(reference_state(), frame("ab"), Y)[0].model
    np.testing.assert_array_equal(tn.predict(model, frame("ba").iloc[0]), tn.predict(model, X[0]))
    larger = tn.sequential(tn.Frozen(model), tn.Softmax())
    np.testing.assert_array_equal(tn.predict(larger, frame("ba")), tn.predict(larger, X))


def test_targets_go_by_name_too():
    state = tn.TrainState.init(tn.mlp([2, 2], rng=0), tn.MSE(), tn.SGD(0.1))
    found = tn.fit(state, X, frame("ab"), validation=(X, frame("ba")))
    assert found == tn.fit(state, X, X, validation=(X, X))


def test_weights_and_masks_follow_their_columns():
    model = tn.fit(
        tn.TrainState.init(tn.mlp([2, 2], rng=0), tn.MSE(), tn.SGD(0.1)), X, frame("ab")
    )[0].model
    found = tn.evaluate(model, tn.MSE(), X, frame("ba"), sample_weight=frame("ba").abs())
    assert found == tn.evaluate(model, tn.MSE(), X, X, sample_weight=np.abs(X))


def test_dummies_of_other_numbers_are_refused():
    state = tn.TrainState.init(tn.mlp([3, 3], rng=0), tn.CrossEntropy(), tn.SGD(0.1))
    with pytest.raises(ValueError, match="lacks '0' and adds '3'"):
        tn.fit(state, pd.get_dummies(Y), Y, validation=(pd.get_dummies(Y + 1), Y))
