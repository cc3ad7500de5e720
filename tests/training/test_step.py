import copy
import dataclasses

import numpy as np
import pytest

import typednn as tn
from tests.reference import (
    assert_trees_close,
    message_of,
    on_each_engine,
    ones,
    reference_data,
    reference_state,
)
from tests.training.layers import Apply, Recorder, Scale, five_lines, state_with


def test_the_step_line_by_line_against_numpy_by_hand():
    biases = {
        "model.layers[0].bias": np.linspace(-1, 1, 64)[None],
        "model.layers[2].bias": [[1, 0, 2]],
    }
    state = tn.with_leaves(reference_state(), biases)
    X, y = reference_data()
    first, relu, second = state.model.layers
    W1, b1, W2, b2 = tn.leaves(state.model).values()
    assert [p.shape for p in (W1, b1, W2, b2)] == [(2, 64), (1, 64), (64, 3), (1, 3)]

    Z1 = X @ W1 + b1
    A1 = np.maximum(0, Z1)
    Z2 = A1 @ W2 + b2
    z1, first_cache = tn.forward(first, X)
    a1, relu_cache = tn.forward(relu, z1)
    z2, second_cache = tn.forward(second, a1)
    assert_trees_close((z1, a1, z2), (Z1, A1, Z2), 1e-6)

    exp = np.exp(Z2 - Z2.max(axis=1, keepdims=True))
    probs = exp / exp.sum(axis=1, keepdims=True)
    L = -np.log(probs[np.arange(32), y]).mean()
    loss, loss_cache = state.loss.forward(z2, y)
    assert_trees_close(loss, L, 1e-6)

    G = (probs - np.eye(3, dtype=np.float32)[y]) / 32
    dA1, dW2, db2 = G @ W2.T, A1.T @ G, G.sum(axis=0, keepdims=True)
    dZ1 = dA1 * (Z1 > 0)
    dX, dW1, db1 = dZ1 @ W1.T, X.T @ dZ1, dZ1.sum(axis=0, keepdims=True)
    g = state.loss.backward(loss_cache)
    da1, second_grads = tn.backward(second, second_cache, g)
    dz1, _ = tn.backward(relu, relu_cache, da1)
    dx, first_grads = tn.backward(first, first_cache, dz1)
    assert_trees_close((g, da1, dz1, dx), (G, dA1, dZ1, dX), 1e-6)
    assert_trees_close(
        (first_grads, second_grads), (tn.Linear(dW1, db1), tn.Linear(dW2, db2)), 1e-6
    )

    expected = [p - 0.03 * dp for p, dp in [(W1, dW1), (b1, db1), (W2, dW2), (b2, db2)]]
    for step in (tn.train_step, tn.jit(tn.train_step)):
        new_state, loss = step(state, X, y)
        assert_trees_close([*tn.leaves(new_state.model).values(), loss], [*expected, L], 1e-6)
        assert (new_state.step, new_state.epoch) == (1, 0)


def test_train_step_is_just_the_five_lines():
    state = reference_state(tn.Adam())
    assert five_lines(state, *reference_data()) == tn.train_step(state, *reference_data())


def test_the_mode_is_an_argument_and_evaluating_changes_nothing_even_on_an_error():
    state = state_with(Apply(lambda x, ctx: x * ctx.training))
    before, (x, y) = copy.deepcopy(state), reference_data()
    assert not tn.forward(state.model, x)[0].any()
    assert tn.evaluate(state.model, state.loss, x, y)["loss"] == pytest.approx(np.log(3))
    with pytest.raises(ValueError, match="out of range"):
        tn.evaluate(state.model, state.loss, x, y + 3)
    assert state == before
    assert tn.forward(state.model, x, state.context())[0].any()


def test_gradients_are_fresh_and_of_the_model_s_own_type():
    model, (x, _) = reference_state().model, reference_data()
    _, cache = tn.forward(model, x)
    _, grads = tn.backward(model, cache, ones(32, 3))
    assert [type(layer) for layer in grads.layers] == [type(layer) for layer in model.layers]
    assert tn.backward(model, cache, ones(32, 3))[1] == grads


def test_a_later_forward_pass_does_not_disturb_an_earlier_cache():
    model, (x, _) = reference_state().model, reference_data()
    _, cache = tn.forward(model, x)
    expected = tn.backward(model, cache, ones(32, 3))[1]
    tn.forward(model, -x)
    assert tn.backward(model, cache, ones(32, 3))[1] == expected


@pytest.mark.parametrize("checks", [True, False])
@pytest.mark.parametrize("layer", [tn.mlp([3, 3], rng=0), tn.ReLU(), Scale(ones(3))])
def test_backward_before_forward(layer, checks):
    with tn.checks(checks):
        for call in (
            lambda: tn.backward(layer, None, ones(1, 3)),
            lambda: layer.backward(None, ones(1, 3)),
            lambda: layer.backward(cache=None, grad=ones(1, 3)),
            lambda: tn.CrossEntropy().backward(None),
        ):
            assert "forward must be called first" in message_of(ValueError, call)


def test_the_old_state_is_untouched():
    state = reference_state(tn.Adam())
    before = copy.deepcopy(state)
    assert tn.train_step(state, *reference_data())[0] != before
    assert state == before


def test_a_state_field_takes_its_new_value_and_is_not_trained():
    model = tn.sequential(Recorder(ones(3)), tn.Linear.init(2, 3, rng=0))
    state = tn.TrainState.init(model, tn.CrossEntropy(), tn.Adam(0.5, weight_decay=1))
    x, y = reference_data()
    state, _ = tn.train_step(state, x, y)
    assert state.model.layers[0].rows.tolist() == x[-3:, 0].tolist()
    assert list(state.optimizer_state) == ["layers[1].weight", "layers[1].bias"]


def test_gradients_of_another_model_are_refused_even_with_checks_off():
    with tn.checks(False):
        found = message_of(
            tn.ShapeError, tn.apply_gradients, reference_state(), tn.mlp([2, 1, 3], rng=0)
        )
    assert found == (
        "the gradients do not fit the model: layers[0].weight should be (2, 64), but is (2, 1)"
    )


def test_one_layer_used_twice_is_refused():
    layer = tn.Linear.init(2, 2, rng=0)
    with pytest.raises(ValueError, match=r"layers\[0\] and model.layers\[2\] are the same Linear"):
        tn.sequential(layer, tn.ReLU(), layer)


def test_a_state_s_parts_are_checked():
    model, loss, optimizer = tn.mlp([2, 3], rng=0), tn.MSE(), tn.SGD(0.1)
    with pytest.raises(TypeError, match=r"did you mean MSE\("):
        tn.TrainState.init(model, tn.MSE, optimizer)
    with pytest.raises(TypeError, match="a model, a loss and an optimizer, in that order"):
        tn.TrainState.init(model, optimizer, loss)
    with pytest.raises(tn.ShapeError, match="optimizer's state does not fit"):
        dataclasses.replace(reference_state(), optimizer=tn.Adam())


@pytest.mark.peers
@on_each_engine
@pytest.mark.parametrize(("name", "lr"), [("SGD", 0.03), ("Adam", 0.01)])
def test_fifty_steps_match_pytorch(engine, name, lr):
    import torch

    state = reference_state(getattr(tn, name)(lr))
    params = [torch.tensor(p.copy(), requires_grad=True) for p in tn.leaves(state.model).values()]
    W1, b1, W2, b2 = params
    optimizer = getattr(torch.optim, name)(params, lr)
    step, stepped = tn.jit(tn.train_step, engine=engine), state
    X, Y = reference_data(50 * 32)
    for x, y in zip(np.split(X, 50), np.split(Y, 50)):
        optimizer.zero_grad()
        logits = torch.relu(torch.tensor(x) @ W1 + b1) @ W2 + b2
        expected = torch.nn.functional.cross_entropy(logits, torch.tensor(y))
        expected.backward()
        optimizer.step()
        stepped, loss = step(stepped, x, y)
        assert loss == pytest.approx(expected.item(), abs=1e-4)
    looped, _ = tn.train_epoch(state, X, Y, shuffle=False, engine=engine)
    for model in (stepped.model, looped.model):
        for ours, theirs in zip(tn.leaves(model).values(), params):
            np.testing.assert_allclose(ours, theirs.detach().numpy(), rtol=0, atol=1e-4)
