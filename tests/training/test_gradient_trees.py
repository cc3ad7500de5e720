"""Arithmetic on gradients leaves frozen weights and running statistics alone."""

import pickle

import numpy as np
import pytest

import typednn as tn
from tests.reference import assert_trees_close, on_each_engine, reference_data
from tests.training.layers import Recorder

X, Y = reference_data()
MODEL = tn.sequential(
    Recorder(np.zeros(32, np.float32)),
    tn.Frozen(tn.Linear.init(2, 8, rng=0)),
    tn.Residual(tn.BatchNorm.init(8)),
    tn.Linear.init(8, 3, rng=1),
)
STATE = tn.TrainState.init(MODEL, tn.CrossEntropy(), tn.SGD(0.1))

CHANGES = {
    "clip": lambda grads, _: tn.map_leaves(lambda g: np.clip(g, -0.1, 0.1), grads),
    "scale": lambda grads, _: tn.map_leaves(lambda g: g * 3, grads),
    "sum": lambda grads, _: tn.map_leaves(np.add, grads, grads),
    "decay": lambda grads, model: tn.map_leaves(lambda g, p: g + 0.1 * p, grads, model),
    "decay, model first": lambda grads, model: tn.map_leaves(lambda p, g: g + p, model, grads),
    "sum from one": lambda g, model: tn.map_leaves(np.add, tn.map_leaves(np.ones_like, model), g),
    "twice": lambda grads, _: tn.map_leaves(np.negative, tn.map_leaves(np.sign, grads)),
}


def gradients(state, x, y):
    logits, cache = tn.forward(state.model, x, state.context())
    loss, loss_cache = state.loss.forward(logits, y)
    return tn.backward(state.model, cache, state.loss.backward(loss_cache))[1], loss


def untrained(model):
    recorder, frozen, residual, _ = model.layers
    return recorder, frozen, residual.layer.running_mean, residual.layer.running_var


def assert_only_gradients_changed(state):
    plain = tn.train_step(STATE, X, Y)[0].model
    assert_trees_close(untrained(state.model), untrained(plain))
    assert not np.allclose(state.model.layers[3].weight, plain.layers[3].weight)


@on_each_engine
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_in_a_step(change, engine):
    def step(state, x, y):
        grads, loss = gradients(state, x, y)
        return tn.apply_gradients(state, change(grads, state.model)), loss

    assert_only_gradients_changed(tn.fit(STATE, X, Y, shuffle=False, step=step, engine=engine)[0])


@on_each_engine
def test_between_compiled_functions_and_processes(engine):
    grads, _ = tn.jit(gradients, engine=engine)(STATE, X, Y)
    grads = tn.jit(CHANGES["scale"], engine=engine)(pickle.loads(pickle.dumps(grads)), None)
    assert_only_gradients_changed(tn.jit(tn.apply_gradients, engine=engine)(STATE, grads))


def test_a_trained_model_is_mapped_whole():
    zeroed = tn.map_leaves(np.zeros_like, tn.train_step(STATE, X, Y)[0].model)
    assert not any(array.any() for array in tn.leaves(zeroed).values())


@on_each_engine
def test_summed_in_a_scan(engine):
    def step(state, x, y):
        def add(total, _):
            grads, loss = gradients(state, x, y)
            return tn.map_leaves(np.add, total, grads), loss

        total, losses = tn.ops.scan(add, tn.map_leaves(np.zeros_like, state.model), np.arange(4))
        return tn.apply_gradients(state, tn.map_leaves(lambda g: g / 2, total)), losses.mean()

    assert_only_gradients_changed(tn.fit(STATE, X, Y, shuffle=False, step=step, engine=engine)[0])
