"""What `fit` adds to its epochs: stopping, checkpoints, metrics, callbacks and sources."""

import math

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import typednn as tn
from tests.reference import (
    assert_trees_close,
    message_of,
    on_each_engine,
    reference_data,
    reference_state,
)
from tests.training.layers import busy_state
from typednn.engines.native.loop import NativeLoop
from typednn.engines.protocol import Placement
from typednn.training import epoch, fit

X, Y = reference_data(70)
BATCHES = [(X[start : start + 32], Y[start : start + 32]) for start in (0, 32, 64)]


def scripted_fit(losses, **options):
    """A run whose validation loss after each epoch is the next of `losses`."""
    outputs = np.sqrt(losses)

    def step(state, x, y):
        bias = (outputs * (state.epoch == np.arange(len(losses)))).sum().reshape(1, 1)
        return tn.with_leaves(state, {"model.bias": bias}), x.sum()

    state = tn.TrainState.init(tn.Linear(np.zeros((1, 1)), np.zeros((1, 1))), tn.MSE(), tn.SGD(0))
    data = [[0.0]], [[0.0]]
    return tn.fit(state, *data, epochs=len(losses), validation=data, step=step, **options)


@on_each_engine
@pytest.mark.parametrize(
    ("losses", "options", "best", "run"),
    [
        ([3, 1, 2], {"patience": 5}, 2, 3),
        ([3, 1, 2, 1, 0], {"patience": 2}, 2, 4),
        ([3, 4, 2, 5, 6, 0], {"patience": 2}, 3, 5),
        ([3, 2.9, 2.8, 0], {"patience": 2, "min_delta": 0.5}, 3, 3),
        ([1, 3, 2], {"monitor": "val_loss", "mode": "max"}, 2, 3),
        ([3, 1, 2], {}, 3, 3),
    ],
)
def test_early_stopping_returns_the_best_state(engine, losses, options, best, run):
    state, history = scripted_fit(losses, engine=engine, **options)
    assert history["val_loss"] == pytest.approx(losses[:run])
    assert state.epoch == best
    assert state.model.bias**2 == pytest.approx(losses[best - 1])


def test_the_best_accuracy_is_the_highest():
    options = {"epochs": 20, "validation": (X, Y), "monitor": "val_accuracy"}
    state, history = tn.fit(reference_state(), X, Y, **options)
    assert state.epoch == np.argmax(history["val_accuracy"]) + 1


def test_checkpoints_come_at_intervals_and_at_the_end(tmp_path):
    path = tmp_path / "new" / "{epoch}"
    state, _ = tn.fit(busy_state(), X, Y, epochs=5, checkpoint=path, checkpoint_every=2)
    assert sorted(file.name for file in path.parent.iterdir()) == ["2", "4", "5"]
    assert tn.load(path.with_name("5")) == state
    assert tn.fit(tn.load(path.with_name("2")), X, Y, epochs=3)[0] == state


def test_only_the_lead_process_saves_and_draws(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(fit, "placement", lambda engine: Placement(rank=1, processes=2))
    tn.fit(reference_state(), X, Y, checkpoint=tmp_path / "run", progress=True)
    assert not list(tmp_path.iterdir())
    assert not capsys.readouterr().err


def auc(outputs, targets, sample_weight=None):
    return roc_auc_score(targets == 0, outputs[:, 0], sample_weight=sample_weight)


@on_each_engine
def test_a_metric_is_given_all_outputs_at_once(engine):
    x, y = reference_data(9000)
    state, history = tn.fit(
        reference_state(), X, Y, validation=(x, y), metrics=[auc], engine=engine
    )
    assert history["val_auc"] == pytest.approx([auc(tn.predict(state.model, x), y)], abs=1e-6)
    state, history = tn.fit(state, X, Y, metrics={"area": auc}, engine=engine)
    assert history["area"] == pytest.approx([auc(tn.predict(state.model, X), Y)])


def test_a_metric_gets_weights_and_no_padding():
    state, mask = reference_state(), np.arange(5) < np.arange(14)[:, None] % 6
    x, y, weights = X.reshape(14, 5, 2), Y.reshape(14, 5), np.arange(14.0)
    found = tn.evaluate(
        state.model, state.loss, x, y, mask=mask, sample_weight=weights, metrics=[auc]
    )
    expected = auc(tn.predict(state.model, x[mask]), y[mask], (weights[:, None] * mask)[mask])
    assert found["auc"] == pytest.approx(expected)


@on_each_engine
def test_a_callback_sees_each_epoch_and_may_stop_or_steer_the_run(engine):
    seen = []

    def callback(state, scores):
        seen.append((state, scores["loss"]))
        return tn.with_leaves(state, {"optimizer.lr": 0}) if state.epoch == 2 else state.epoch == 4

    state, history = tn.fit(reference_state(), X, Y, epochs=9, callback=callback, engine=engine)
    assert [loss for _, loss in seen] == history["loss"]
    assert state.epoch == 4
    assert seen[0][0] == tn.train_epoch(reference_state(), X, Y, engine=engine)[0]
    assert state.model == seen[1][0].model != seen[0][0].model


@on_each_engine
def test_a_step_that_changes_the_key_changes_the_next_epoch_s_order(engine):
    def step(state, x, y):
        return tn.train_step(tn.with_leaves(state, {"key": state.key + 1}), x, y)

    state, options = reference_state(), {"step": step, "engine": engine}
    for _ in range(3):
        state, _ = tn.train_epoch(state, X, Y, **options)
    assert tn.fit(reference_state(), X, Y, epochs=3, **options)[0] == state


@pytest.mark.parametrize(
    ("options", "copies"),
    [({}, 1), ({"validation": (X, Y), "patience": 9, "callback": lambda *_: None}, 5)],
)
def test_the_state_leaves_the_engine_only_when_needed(options, copies, monkeypatch):
    calls, arrays = [], NativeLoop.arrays
    monkeypatch.setattr(epoch, "_REPLAY_SECONDS", math.inf)
    monkeypatch.setattr(NativeLoop, "arrays", lambda loop: calls.append(1) or arrays(loop))
    tn.fit(reference_state(), X, Y, epochs=5, **options)
    assert len(calls) == copies


@on_each_engine
@pytest.mark.parametrize(
    "source",
    [BATCHES, lambda: iter(BATCHES), lambda epoch: ([x.tolist(), y] for x, y in BATCHES)],
)
def test_a_source_of_batches_trains_as_the_arrays_do(engine, source):
    options = {"epochs": 3, "engine": engine}
    found, history = tn.fit(busy_state(), source, validation=source, **options)
    expected, scores = tn.fit(busy_state(), X, Y, shuffle=False, validation=(X, Y), **options)
    assert found == expected
    assert_trees_close(*({k: np.array(v) for k, v in h.items()} for h in (history, scores)))


def test_a_source_is_told_the_epoch_count_of_a_resumed_run():
    asked = []
    state, _ = tn.train_epoch(reference_state(), iter(BATCHES))
    tn.fit(state, lambda epoch: asked.append(epoch) or BATCHES, epochs=2)
    assert asked == [1, 2]


def test_a_spent_iterator_is_an_error():
    state, batches = reference_state(), iter(BATCHES)
    assert "spent" in message_of(ValueError, tn.fit, state, batches, epochs=2)
    assert "spent" in message_of(ValueError, tn.fit, state, X, Y, epochs=2, validation=batches)
    assert "spent" in message_of(ValueError, tn.fit, state, lambda: batches, epochs=2)
    assert "spent" in message_of(ValueError, tn.train_epoch, state, batches)
    assert "spent" in message_of(ValueError, tn.evaluate, state.model, state.loss, batches)


def test_a_source_s_mistakes_are_named():
    state = reference_state()
    assert "y is missing" in message_of(TypeError, tn.fit, state, X)
    assert "batch 0 is of type ndarray" in message_of(TypeError, tn.fit, state, [X])
    assert "in each batch" in message_of(TypeError, tn.fit, state, BATCHES, sample_weight=Y)
    bad = [*BATCHES, (X * np.nan, Y)]
    assert "in batch 3 of the source, x has NaN" in message_of(ValueError, tn.fit, state, bad)


@pytest.mark.parametrize(
    ("options", "error", "problem"),
    [
        ({"monitor": "val_loss"}, ValueError, "no validation= was given"),
        ({"metrics": [auc], "monitor": "auc"}, ValueError, "mode='min' or mode='max'"),
        ({"patience": 0}, ValueError, "patience must be"),
        ({"metrics": ["accuracy"]}, TypeError, "a metric is a function"),
        ({"metrics": [lambda *_: 0]}, ValueError, "needs a name"),
        ({"callback": [print]}, TypeError, "callback must be a function"),
        ({"checkpoint": "."}, OSError, "is a folder"),
        ({"validation": X}, ValueError, "validation must be (x, y)"),
        ({"validation": (X[:, :1], Y)}, tn.ShapeError, 'axis "in" is 1'),
        ({"validation": (X * np.nan, Y)}, ValueError, "in the validation data, x has NaN"),
    ],
)
def test_mistakes_show_before_any_training(options, error, problem):
    def step(state, x, y):
        pytest.fail("it trained")

    assert problem in message_of(error, tn.fit, reference_state(), X, Y, step=step, **options)


@pytest.mark.parametrize("calls", [1, 2, 3, 8])
@pytest.mark.parametrize("data", [(X, Y), (BATCHES,)], ids=["arrays", "source"])
def test_ctrl_c_leaves_the_last_finished_epoch(data, calls, monkeypatch, tmp_path):
    countdown, run = iter(range(calls - 1, -99, -1)), NativeLoop.run

    def run_then_interrupt(*args):
        reports = run(*args)
        if not next(countdown):
            raise KeyboardInterrupt
        return reports

    path, epochs = tmp_path / "run", (calls - 1) // (2 if len(data) == 2 else 3)
    expected = tn.fit(busy_state(), *data, epochs=epochs)
    monkeypatch.setattr(NativeLoop, "run", run_then_interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        tn.fit(busy_state(), *data, epochs=9, checkpoint=path, checkpoint_every=100)
    assert (caught.value.state, caught.value.history) == expected
    assert tn.load(path) == expected[0] if epochs else not path.exists()


@on_each_engine
def test_ctrl_c_while_scoring_keeps_the_epoch_and_the_best(engine):
    values = [2, 1]

    def slow(outputs, targets):
        if not values:
            raise KeyboardInterrupt
        return values.pop()

    options = {"metrics": [slow], "monitor": "slow", "mode": "min", "engine": engine}
    with pytest.raises(tn.Interrupted) as caught:
        tn.fit(reference_state(), X, Y, epochs=9, **options)
    assert (caught.value.state.epoch, caught.value.best.epoch) == (3, 1)
    np.testing.assert_equal(caught.value.history["slow"], [1, 2, np.nan])


def test_an_error_late_in_a_run_carries_the_last_finished_epoch():
    def source(epoch):
        yield from BATCHES[:2]
        if epoch == 2:
            raise OSError("the disk has gone")

    with pytest.raises(OSError, match="the disk has gone") as caught:
        tn.fit(busy_state(), source, epochs=5)
    assert caught.value.state == tn.fit(busy_state(), source, epochs=2)[0]
