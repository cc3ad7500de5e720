import warnings

import numpy as np
import pandas as pd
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
from typednn import Array, Float
from typednn.training import tables

X, Y = reference_data(70)


@on_each_engine
@pytest.mark.parametrize("piece_bytes", [1, 1 << 20])
def test_an_epoch_is_a_step_on_each_batch(engine, piece_bytes, monkeypatch):
    monkeypatch.setattr(tables, "PIECE_BYTES", piece_bytes)
    state = expected = reference_state(tn.Adam(0.01))
    total = 0
    for rows in (slice(32), slice(32, 64), slice(64, 70)):
        expected, loss = tn.train_step(expected, X[rows], Y[rows])
        total += loss * len(Y[rows])
    found, loss = tn.train_epoch(state, X, Y, shuffle=False, engine=engine)
    assert_trees_close(found, tn.with_leaves(expected, {"epoch": 1}))
    assert type(loss) is float
    assert loss == pytest.approx(total / 70, rel=1e-5)


@on_each_engine
def test_shuffling_visits_each_row_once_in_an_order_set_by_seed_and_epoch(engine):
    def orders(seed):
        model = tn.sequential(Recorder(ones(70)), tn.Linear.init(2, 3, rng=0))
        state = tn.TrainState.init(model, tn.CrossEntropy(), tn.SGD(0.1), seed=seed)
        for _ in range(2):
            state, _ = tn.train_epoch(state, X, Y, engine=engine)
            yield tuple(state.model.layers[0].rows)

    seen = [*orders(0), *orders(1)]
    assert len(set(seen)) == 4
    assert all(sorted(order) == sorted(X[:, 0]) for order in seen)
    assert list(orders(0)) == seen[:2]


@on_each_engine
def test_fit_is_its_epochs_bit_for_bit_and_can_be_resumed(engine):
    noise = Apply(lambda x, ctx: x + ctx.normal(x.shape) if ctx.training else x)
    state = by_epoch = state_with(noise, tn.Adam(0.01))
    losses = []
    for _ in range(4):
        by_epoch, loss = tn.train_epoch(by_epoch, X, Y, engine=engine)
        losses.append(loss)
    assert tn.fit(state, X, Y, epochs=4, engine=engine) == (by_epoch, {"loss": losses})
    half, _ = tn.fit(state, X, Y, epochs=2, engine=engine)
    assert tn.fit(half, X, Y, epochs=2, engine=engine)[0] == by_epoch
    assert (by_epoch.step, by_epoch.epoch) == (12, 4)
    assert tn.fit(state, X, Y, epochs=0, engine=engine) == (state, {"loss": []})


@pytest.mark.parametrize(
    "layer", [Scale(ones(8)), Apply(lambda x, ctx: x * ctx.uniform(x.shape))], ids=["gain", "noise"]
)
def test_a_user_s_layer_trains_alike_on_both_engines(layer):
    state = state_with(layer)
    native, history = tn.fit(state, X, Y, epochs=3)
    plain, expected = tn.fit(state, X, Y, epochs=3, engine="numpy")
    assert_trees_close(native, plain)
    assert history["loss"] == pytest.approx(expected["loss"], rel=1e-5)


@on_each_engine
def test_validation_is_evaluated_after_each_epoch(engine):
    held_out = reference_data(40, seed=2)
    state, history = tn.fit(reference_state(), X, Y, epochs=3, validation=held_out, engine=engine)
    assert {name: len(values) for name, values in history.items()} == dict.fromkeys(
        ["loss", "val_loss", "val_accuracy"], 3
    )
    for name, value in tn.evaluate(state.model, state.loss, *held_out).items():
        assert history[f"val_{name}"][-1] == pytest.approx(value, rel=1e-6)


@on_each_engine
@pytest.mark.parametrize("batch_size", [3, 70])
def test_batches_are_weighed_by_their_total_weight(engine, batch_size):
    weights = np.linspace(0, 2, 70) * (np.arange(70) > 5)
    loss = tn.CrossEntropy(class_weight=[1, 3, 5], ignore_index=2)
    state = tn.TrainState.init(tn.mlp([2, 3], rng=0), loss, tn.SGD(0.0))
    logits = tn.predict(state.model, X)
    options = {"batch_size": batch_size, "shuffle": False, "engine": engine}
    _, weighted = tn.train_epoch(state, X, Y, sample_weight=weights, **options)
    assert weighted == pytest.approx(loss.forward(logits, Y, weight=weights)[0], rel=1e-5)
    _, own_step = tn.train_epoch(state, X, Y, step=five_lines, **options)
    assert own_step == pytest.approx(loss.forward(logits, Y)[0], rel=1e-5)


@on_each_engine
def test_padding_counts_for_nothing(engine):
    state, mask = reference_state(), np.arange(5) < np.arange(14)[:, None] % 6
    x, y = X.reshape(14, 5, 2), Y.reshape(14, 5)
    padded, loss = tn.train_epoch(state, x, np.where(mask, y, 99), mask=mask, engine=engine)
    expected, expected_loss = tn.train_step(state, x[mask], y[mask])
    assert_trees_close(padded.model, expected.model)
    assert loss == pytest.approx(expected_loss, rel=1e-5)


@on_each_engine
@pytest.mark.parametrize("step", [five_lines, tn.train_step, tn.jit(tn.train_step)])
def test_a_user_s_step(engine, step):
    found, history = tn.fit(reference_state(), X, Y, epochs=2, step=step, engine=engine)
    expected, expected_history = tn.fit(reference_state(), X, Y, epochs=2, engine=engine)
    assert_trees_close(found, expected)
    assert history["loss"] == pytest.approx(expected_history["loss"], rel=1e-5)


@on_each_engine
def test_a_step_may_report_its_own_weight(engine):
    def step(state, x, y):
        return state, x.sum(), y.sum()

    options = {"batch_size": 1, "step": step, "engine": engine}
    assert tn.train_epoch(reference_state(), [[1.0], [5.0]], [3, 1], **options)[1] == 2


@on_each_engine
def test_a_step_that_returns_the_wrong_things_is_told_so(engine):
    for step, problem in [
        (lambda state, x, y: state, r"must return \(state, loss\)"),
        (lambda state, x, y: (state, x), "one number as its loss"),
    ]:
        with pytest.raises(TypeError, match=problem):
            tn.fit(reference_state(), X, Y, step=step, engine=engine)


@on_each_engine
def test_a_step_sees_the_epoch_count(engine):
    def step(state, x, y):
        return state, state.epoch

    _, history = tn.fit(reference_state(), X, Y, epochs=3, step=step, engine=engine)
    assert history["loss"] == [0, 1, 2]


def test_a_value_that_a_script_changes_between_epochs_is_followed():
    temperature = 1.0

    def step(state, x, y):
        return state, x.max() * 0 + temperature

    for temperature in (1.0, 0.5):
        assert tn.train_epoch(reference_state(), X, Y, step=step)[1] == temperature


def sorting(x, ctx):
    return np.unwrap(x, axis=1)


def branching(x, ctx):
    return x if x.sum() > 0 else -x


def sorting_the_short_batch(x, ctx):
    return x if len(x) == 32 else np.unwrap(x, axis=1)


def needing_a_real_array(x, ctx):
    if type(x) is not np.ndarray:
        raise RuntimeError("not an array")
    return x


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (sorting, "return np.unwrap(x, axis=1)"),
        (branching, "return x if x.sum() > 0 else -x"),
        (sorting_the_short_batch, "cannot compile np.unwrap"),
        (needing_a_real_array, "not an array"),
    ],
)
def test_what_cannot_compile_runs_on_numpy_and_fit_says_so_once(function, named):
    state, options = state_with(Apply(function)), {"epochs": 3, "validation": (X, Y)}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found, _ = tn.fit(state, X, Y, **options)
    (warning,) = caught
    assert str(warning.message).startswith("running on NumPy")
    assert named in str(warning.message)
    assert warning.filename == __file__
    assert_trees_close(found, tn.fit(state, X, Y, engine="numpy", **options)[0])


def test_a_step_that_logs_its_losses_gets_every_one():
    log = []

    def step(state, x, y):
        state, loss = tn.train_step(state, x, y)
        log.append(loss)
        return state, loss

    with pytest.warns(RuntimeWarning, match="it changes log"):
        _, history = tn.fit(reference_state(), X, Y, epochs=3, batch_size=70, step=step)
    assert log == pytest.approx(history["loss"])


FORMS = {
    "lists": lambda: (X.tolist(), Y.tolist()),
    "pandas": lambda: (pd.DataFrame(X), pd.Series(Y)),
    "strided": lambda: (np.asfortranarray(X), np.repeat(Y, 2)[::2]),
    "other dtypes": lambda: (X.astype(">f8"), Y.astype(">u2")),
}


@on_each_engine
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_data_in_other_forms(engine, form):
    state = reference_state()
    assert_trees_close(tn.fit(state, *form(), engine=engine)[0], tn.fit(state, X, Y)[0])


@tn.record
class Halves:
    left: Float[Array, "batch 1"]
    right: Float[Array, "batch 1"]


@on_each_engine
@pytest.mark.parametrize(
    "pack", [Halves, lambda a, b: (a, pd.DataFrame(b)), lambda a, b: {"a": a, "b": b.tolist()}]
)
def test_an_input_of_several_arrays(engine, pack):
    join = Apply(lambda x, ctx: np.concatenate(list(tn.leaves(x).values()), axis=1))
    plain = reference_state()
    state = tn.TrainState.init(tn.sequential(join, plain.model), plain.loss, plain.optimizer)
    state, _ = tn.fit(state, pack(X[:, :1], X[:, 1:]), Y, engine=engine)
    assert_trees_close(state.model.layers[1], tn.fit(plain, X, Y)[0].model)


@pytest.mark.parametrize(
    ("arguments", "error", "problem"),
    [
        ({"y": Y[:60]}, tn.ShapeError, "x has 70 rows, y has 60 rows"),
        ({"x": X[:0], "y": Y[:0]}, ValueError, "the data is empty"),
        ({"x": iter(X)}, TypeError, "x must be an array"),
        ({"y": Y.astype(str)}, TypeError, "must hold numbers"),
        ({"batch_size": 0}, ValueError, "batch_size must be a whole number"),
        ({"epochs": 1.5}, ValueError, "epochs must be a whole number"),
        ({"validation": (X,)}, ValueError, "validation must be (x, y)"),
        ({"engine": "gpu"}, ValueError, "engine must be one of"),
    ],
)
def test_bad_arguments_are_named(arguments, error, problem):
    assert problem in message_of(error, tn.fit, reference_state(), **{"x": X, "y": Y} | arguments)
