"""State, randomness, freezing and masks, as the training loops see them."""

import dataclasses

import numpy as np
import pytest

import typednn as tn
from tests.layers.support import ENGINES, assert_close, lengths_mask, normal

pytestmark = pytest.mark.parametrize("engine", ENGINES)


def stepped(engine, model, optimizer, x, y, **options):
    state = tn.TrainState.init(model, tn.MSE(), optimizer)
    return tn.jit(tn.train_step, engine=engine)(state, x, y, **options)[0].model


def test_running_statistics_move_and_optimizers_leave_them_alone(engine):
    x = np.array([[0], [2]], np.float32)
    layer = stepped(engine, tn.BatchNorm.init(1), tn.AdamW(0.5, weight_decay=0.5), x, x)
    assert_close((layer.running_mean, layer.running_var), (np.array([0.1]), np.array([1.1])), 1e-6)
    assert_close(tn.predict(layer, x), (x - 0.1) / np.sqrt(1.1) * layer.weight + layer.bias)


def test_a_lone_row_joins_the_batch_before_it(engine):
    x = normal(5, 3)
    state = tn.TrainState.init(tn.sequential(tn.BatchNorm.init(3)), tn.MSE(), tn.SGD(0.1))
    found, _ = tn.train_epoch(state, x, x, batch_size=2, shuffle=False, engine=engine)
    expected, _ = tn.train_step(tn.train_step(state, x[:2], x[:2])[0], x[2:], x[2:])
    assert_close(found.model, expected.model)
    with pytest.raises(ValueError, match=r"layers\[0\] \(BatchNorm\): training needs at least 2"):
        tn.jit(tn.train_step, engine=engine)(state, x[:1], x[:1])


def test_one_real_row_leaves_running_statistics_as_they_were(engine):
    x, mask = normal(3, 2), np.array([False, True, False])
    layer = stepped(engine, tn.BatchNorm.init(2), tn.SGD(0), x, x, mask=mask)
    assert layer == tn.BatchNorm.init(2)


def test_each_dropout_and_each_step_has_its_own_mask(engine):
    model, x = tn.concat(tn.Dropout(0.5), tn.Dropout(0.5)), np.ones((1, 64), np.float32)
    first = tn.TrainState.init(model, tn.MSE(), tn.SGD(0.1))
    second, _ = tn.train_step(first, x, np.ones((1, 128)))
    draw = tn.jit(lambda state: tn.forward(state.model, x, state.context())[0], engine=engine)
    masks = np.concatenate([draw(first), draw(second)]).reshape(4, 64)
    assert len(np.unique(masks, axis=0)) == 4
    assert np.array_equal(draw(first).reshape(2, 64), masks[:2])


def test_a_frozen_layer_is_out_of_updates_decay_and_the_clipping_norm(engine):
    inner = tn.sequential(tn.Linear.init(3, 3, rng=1), tn.BatchNorm.init(3), tn.Dropout(0.9))
    model, x, y = (
        tn.sequential(tn.Linear.init(2, 3, rng=0), tn.Frozen(inner)),
        normal(8, 2),
        normal(8, 3),
    )
    decayed = stepped(engine, model, tn.AdamW(0.1, weight_decay=1), x, y)
    assert decayed.layers[1] == model.layers[1]

    clipped = stepped(engine, model, tn.ClipByGlobalNorm(tn.SGD(1), 0.25), x, y)
    moves = tn.leaves(tn.map_leaves(np.subtract, clipped, model)).values()
    assert np.sqrt(sum((move**2).sum() for move in moves)) == pytest.approx(0.25, rel=1e-5)
    assert_close(tn.forward(model, x, tn.Context(True, 0))[0], tn.predict(model, x), 0)


def test_a_new_head_does_not_fit_the_old_optimizer_state(engine):
    state = tn.TrainState.init(tn.mlp([2, 4, 3], rng=0), tn.MSE(), tn.Adam())
    state, _ = tn.train_epoch(state, normal(8, 2), normal(8, 3), engine=engine)
    model = tn.sequential(*state.model.layers[:-1], tn.Linear.init(4, 5, rng=0))
    with pytest.raises(tn.ShapeError, match=r"optimizer's state does not fit.*layers\[2\].weight"):
        dataclasses.replace(state, model=model)


@pytest.mark.parametrize("pooled", [True, False], ids=["by sequence", "by step"])
def test_padding_is_not_mistaken_for_classes(engine, pooled):
    """Time and the number of classes are both 4, so a stale mask would fit the logits."""
    model = tn.sequential(
        tn.GRU.init(2, 5, rng=0),
        *[tn.LastStep()] * pooled,
        tn.BatchNorm.init(5),
        tn.Linear.init(5, 4, rng=0),
    )
    x, y = normal(6, 2, 2), np.arange(12).reshape(6, 2) % 4
    padded_x = np.pad(x, ((0, 0), (0, 2), (0, 0)), constant_values=np.nan)
    padded_y = np.pad(y, ((0, 0), (0, 2)), constant_values=-7)
    y, padded_y = (y[:, 0], y[:, 0]) if pooled else (y, padded_y)
    mask, weight = lengths_mask([2] * 6, 4), np.arange(1.0, 7)
    state = tn.TrainState.init(model, tn.CrossEntropy(), tn.SGD(0.1))
    options = {"epochs": 2, "batch_size": 3, "sample_weight": weight, "engine": engine}

    plain, history = tn.fit(state, x, y, validation=(x, y), **options)
    padded, padded_history = tn.fit(
        state, padded_x, padded_y, mask=mask, validation=(padded_x, padded_y, mask), **options
    )
    assert_close(padded.model, plain.model)
    assert_close(np.array(list(padded_history.values())), np.array(list(history.values())))
