"""A heavy row counts as that row repeated, at any batch size."""

import numpy as np
import pandas as pd
import pytest

import typednn as tn
from tests.reference import (
    assert_trees_close,
    message_of,
    on_each_engine,
    reference_data,
    reference_state,
)
from tests.training.layers import five_lines

Y = (np.arange(1600) % 100 == 0).astype(int)
X, WEIGHTS = np.zeros((1600, 1), np.float32), np.where(Y, 99.0, 1)


@pytest.mark.parametrize("batch_size", [1, 32, 1600])
@pytest.mark.parametrize("given", ["sample_weight", "class_weight", "source"])
def test_a_rare_heavy_class_is_learnt_as_half(given, batch_size):
    loss = tn.CrossEntropy(class_weight=[1, 99] if given == "class_weight" else None)
    epochs = 8 if given == "source" and batch_size == 1 else 100
    rate = tn.CosineDecay(min(0.5, batch_size / 4000), epochs * 1600 // batch_size)
    state = tn.TrainState.init(tn.mlp([1, 2], rng=0), loss, tn.SGD(rate))
    options = {"sample_weight": WEIGHTS} if given == "sample_weight" else {}
    data = X, Y
    if given == "source":
        parts = [np.split(x, 1600 // batch_size) for x in (X, Y, WEIGHTS)]
        data = ([(x, y, None, weight) for x, y, weight in zip(*parts)],)
    state, _ = tn.fit(state, *data, epochs=epochs, batch_size=batch_size, **options)
    ((negative, positive),) = tn.predict(state.model, X[:1])
    assert 1 / (1 + np.exp(negative - positive)) == pytest.approx(0.5, abs=0.02)


@on_each_engine
def test_accumulate_counts_weights_once(engine):
    (x, y), weights = reference_data(64), np.arange(64.0) ** 2 * (np.arange(64) >= 16)
    options = {"sample_weight": weights, "shuffle": False, "engine": engine}
    state = reference_state(tn.Accumulate(tn.SGD(0.5), 4))
    found, _ = tn.train_epoch(state, x, y, batch_size=16, **options)
    expected, _ = tn.train_step(reference_state(tn.SGD(0.5)), x, y, sample_weight=weights)
    assert_trees_close(found.model, expected.model)


@on_each_engine
def test_equal_weights_are_no_weights(engine):
    data, state = reference_data(70), reference_state()
    found, _ = tn.fit(state, *data, sample_weight=np.full(70, 7.0), engine=engine)
    assert_trees_close(found, tn.fit(state, *data, engine=engine)[0])


def test_a_mask_alone_scales_nothing():
    (x, y), mask = reference_data(64), np.arange(64) % 40 < 9
    expected = reference_state()
    for rows in (slice(32), slice(32, 64)):
        expected, _ = tn.train_step(expected, x[rows], y[rows], mask=mask[rows])
    found, _ = tn.train_epoch(reference_state(), x, y, mask=mask, shuffle=False)
    assert_trees_close(found.model, expected.model)


@on_each_engine
def test_a_source_s_running_mean_outlasts_a_call_and_a_file(engine, tmp_path):
    source = [(*reference_data(8, n), None, np.full(8, n + 1.0)) for n in range(3)]
    tn.save(tmp_path / "run", tn.fit(reference_state(), source, engine=engine)[0])
    found, _ = tn.fit(tn.load(tmp_path / "run"), source, engine=engine)
    assert found == tn.fit(reference_state(), source, epochs=2, engine=engine)[0]


@pytest.mark.parametrize("earlier", [1000.0, 0.001])
def test_other_data_is_not_judged_by_the_weights_of_the_last(earlier):
    def source(weight):
        return [(*reference_data(8, n), None, np.full(8, weight)) for n in range(3)]

    state = tn.fit(reference_state(), source(earlier))[0]
    plain = tn.fit(state, [batch[:2] for batch in source(1)])[0]
    assert_trees_close(tn.fit(state, source(1.0))[0].model, plain.model)


@on_each_engine
def test_class_weights_count_once_in_a_step_that_makes_probabilities(engine):
    def step(state, x, y):
        return five_lines(state, x, (y[:, None] == np.arange(3)).astype(np.float32))

    loss = tn.CrossEntropy(class_weight=[1, 9, 3])
    state, data = tn.TrainState.init(tn.mlp([2, 3], rng=0), loss, tn.SGD(0.1)), reference_data()
    found = tn.fit(state, *data, batch_size=2, step=step, engine=engine)[0]
    assert_trees_close(found, tn.fit(state, *data, batch_size=2)[0])


@pytest.mark.parametrize("given", [1 / pd.Series([1, 1, 1, 0]).value_counts(), {1: 1 / 3, 0: 1}])
def test_class_weights_go_by_their_keys(given):
    assert tn.CrossEntropy(class_weight=given).class_weight.tolist() == [1, 1 / 3]


def test_class_weights_by_name_are_refused():
    assert "'cat'" in message_of(ValueError, tn.CrossEntropy, class_weight={"cat": 2})
