"""Small inputs on which training libraries have gone wrong, each with its right result."""

import numpy as np
import pytest

import typednn as tn
from tests.reference import on_each_engine, ones, reference_data, reference_state
from tests.training.layers import Apply, five_lines, state_with


def identity_state(width, loss):
    """Its outputs are its inputs, and stay so."""
    layer = tn.Linear(np.eye(width, dtype=np.float32), np.zeros((1, width), np.float32))
    return tn.TrainState.init(layer, loss, tn.SGD(0.0))


def ways_to_score(state, engine):
    return [
        lambda x, y: tn.jit(tn.train_step, engine=engine)(state, x, y)[1],
        lambda x, y: tn.train_epoch(state, x, y, engine=engine)[1],
        lambda x, y: tn.evaluate(state.model, state.loss, x, y, engine=engine)["loss"],
    ]


def float_dtypes(tree):
    return {array.dtype.name for array in tn.leaves(tree).values() if array.dtype.kind == "f"}


@on_each_engine
@pytest.mark.parametrize("checks", [True, False])
def test_a_column_of_predictions_is_never_broadcast_against_a_row_of_targets(engine, checks):
    targets = np.array([1, 2, 3], np.float32)
    for score in ways_to_score(identity_state(1, tn.MSE()), engine):
        with tn.checks(checks), pytest.raises(tn.ShapeError, match=r"targets\.reshape\(3, 1\)"):
            score(targets[:, None], targets)


@on_each_engine
@pytest.mark.parametrize("label", [3, -1])
def test_a_label_out_of_range_is_named_even_with_checks_off(engine, label):
    for score in ways_to_score(reference_state(), engine):
        with (
            tn.checks(False),
            pytest.raises(ValueError, match=f"label {label} is out of .* 0 to 2"),
        ):
            score(ones(2, 2), np.array([0, label]))


@on_each_engine
def test_a_huge_logit_gives_a_finite_loss_and_gradient(engine):
    state, x, y = identity_state(2, tn.CrossEntropy()), np.float32([[1000, 0]]), np.array([1])
    assert [score(x, y) for score in ways_to_score(state, engine)] == [1000] * 3
    gradient = tn.jit(lambda loss, *xs: loss.backward(loss.forward(*xs)[1]), engine=engine)
    assert gradient(state.loss, x, y).tolist() == [[1, -1]]


@on_each_engine
@pytest.mark.parametrize("step", [None, five_lines])
def test_a_short_last_batch_weighs_less_in_the_epoch_s_loss(engine, step):
    x, y = np.sqrt([[10], [10], [9]]), np.zeros((3, 1))
    options = {"batch_size": 2, "shuffle": False, "engine": engine, "step": step}
    _, loss = tn.train_epoch(identity_state(1, tn.MSE()), x, y, **options)
    assert loss == pytest.approx(9.6667, abs=1e-4)


@on_each_engine
def test_unsigned_targets_do_not_wrap_round(engine):
    targets = np.uint8([[16]])
    for score in ways_to_score(identity_state(1, tn.MSE()), engine):
        assert score(np.float32([[0]]), targets) == 256
    forward = tn.jit(tn.MSE().forward, engine=engine)
    with pytest.raises(TypeError, match="uint8"):
        forward(np.uint8([[0]]), targets)
    with tn.checks(False):
        assert forward(np.uint8([[0]]), targets)[0] == 256


@on_each_engine
@pytest.mark.parametrize(
    "divide", [lambda x, ctx: x / np.sqrt(4), lambda x, ctx: x / (x == x).sum()]
)
def test_a_layer_that_divides_by_a_numpy_scalar_leaves_the_state_float32(engine, divide):
    state, (x, y) = state_with(Apply(divide), tn.Adam()), reference_data()
    state, _ = tn.fit(state, x, y, epochs=2, engine=engine)
    assert float_dtypes((state.model, state.optimizer_state)) == {"float32"}
    outputs, cache = tn.forward(state.model, x)
    assert float_dtypes((outputs, tn.backward(state.model, cache, outputs))) == {"float32"}


@on_each_engine
@pytest.mark.parametrize(
    ("loss", "y"), [(tn.CrossEntropy(), np.zeros(4, int)), (tn.MSE(), np.zeros((4, 3)))]
)
@pytest.mark.parametrize("weight", [np.arange(4) < 3, np.arange(4), np.sqrt(np.arange(4))])
def test_dividing_by_a_total_weight_leaves_losses_and_gradients_float32(engine, loss, y, weight):
    def gradients(model, x, y, weight):
        outputs, cache = tn.forward(model, x)
        value, loss_cache = loss.forward(outputs, y, weight=weight)
        grad = loss.backward(loss_cache)
        return outputs, value, grad, tn.backward(model, cache, grad)

    results = tn.jit(gradients, engine=engine)(reference_state().model, ones(4, 2), y, weight)
    assert float_dtypes(results) == {"float32"}


@on_each_engine
@pytest.mark.parametrize(("data", "model"), [("float64", "float32"), ("float32", "float64")])
def test_the_model_keeps_its_dtype_whatever_the_data_s(engine, data, model):
    x, y = (array.astype(data) for array in tn.datasets.sine(64))
    state = tn.TrainState.init(tn.mlp([1, 8, 1], rng=0, dtype=model), tn.MSE(), tn.Adam(0.01))
    stepped, loss = tn.jit(tn.train_step, engine=engine)(state, x, y)
    fitted, history = tn.fit(stepped, x, y, epochs=5, engine=engine)
    assert history["loss"][-1] < loss
    assert float_dtypes((loss, fitted.model, fitted.optimizer_state)) == {model}


@on_each_engine
def test_adam_s_moments_never_become_subnormal(engine):
    def constant_gradient(state, x, y):
        grads = tn.map_leaves(lambda p: np.full_like(p, x[0, 0]), state.model)
        return tn.apply_gradients(state, grads), x[0, 0]

    state = tn.TrainState.init(tn.Linear.init(1, 1, rng=0), tn.MSE(), tn.Adam())
    options = {"batch_size": 1, "step": constant_gradient, "engine": engine}
    state, _ = tn.train_epoch(state, [[0.01]], None, **options)
    assert state.optimizer_state["weight"].mean == pytest.approx(1e-3)
    for _ in range(30):
        state, _ = tn.train_epoch(state, np.zeros((100, 1)), None, **options)
        for moment in tn.leaves(state.optimizer_state).values():
            assert moment == 0 or moment >= np.finfo(np.float32).tiny


def test_a_layer_that_calls_np_random_draws_afresh_at_every_step():
    draws = []

    def noisy(x, ctx):
        draws.append(np.random.normal())
        return x + draws[-1]

    state, (x, y) = state_with(Apply(noisy)), reference_data()
    with pytest.raises(tn.TraceError, match=r"ctx\.normal"):
        tn.jit(tn.train_step)(state, x, y)
    draws.clear()
    with pytest.warns(RuntimeWarning, match=r"running on NumPy.*ctx\.normal"):
        tn.fit(state, x, y, epochs=5, batch_size=8)
    assert len(set(draws)) >= 20


@on_each_engine
@pytest.mark.parametrize("width", [2, 40])
def test_one_row_without_a_batch_axis_gives_one_row(engine, width):
    layer = tn.Linear.init(width, 64, rng=0)
    assert tn.jit(tn.forward, engine=engine)(layer, ones(width))[0].shape == (64,)
    assert tn.predict(layer, ones(width), engine=engine).shape == (64,)
    assert tn.predict(tn.sequential(tn.ReLU(), layer), [1.0] * width).shape == (64,)
