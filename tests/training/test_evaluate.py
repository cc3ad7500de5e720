import numpy as np
import pytest

import typednn as tn
from tests.reference import JAX, assert_trees_close, reference_data, reference_state
from tests.training.layers import Apply, state_with
from typednn.training.data import Data

STATE = reference_state()
with_any_engine = pytest.mark.parametrize("engine", [None, "numpy", "native", JAX])
with_one_piece_or_several = pytest.mark.parametrize("rows", [1, 100, 9000])


@with_any_engine
@with_one_piece_or_several
def test_predict_gives_the_model_s_outputs(engine, rows):
    x, _ = reference_data(rows)
    outputs = tn.predict(STATE.model, x.astype(np.float64), engine=engine)
    assert_trees_close(outputs, tn.forward(STATE.model, x)[0])
    assert outputs.flags.writeable


@with_any_engine
@with_one_piece_or_several
def test_evaluate_gives_means_over_all_rows(engine, rows):
    x, y = reference_data(rows)
    weights = np.linspace(1, 9, rows)
    logits = tn.forward(STATE.model, x)[0].astype(np.float64)
    losses = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(rows), y]
    for w in (None, weights):
        found = tn.evaluate(STATE.model, STATE.loss, x, y, sample_weight=w, engine=engine)
        assert {type(value) for value in found.values()} == {float}
        accuracy = np.average(logits.argmax(axis=1) == y, weights=w)
        assert found == pytest.approx(
            {"loss": np.average(losses, weights=w), "accuracy": accuracy}, rel=1e-5
        )


def test_a_regression_has_no_accuracy():
    assert tn.evaluate(tn.ReLU(), tn.MSE(), [[1.0], [3.0]], [[0.0], [0.0]]) == {"loss": 5}


def test_a_large_data_set_is_never_one_batch(monkeypatch):
    sizes, read = [], Data.read
    monkeypatch.setattr(Data, "read", lambda d, s: sizes.append(s.stop - s.start) or read(d, s))
    tn.predict(Apply(lambda x, ctx: x * 2), np.zeros((20_000, 1)))
    assert max(sizes) <= 4096


@with_any_engine
def test_several_outputs_are_each_joined_up(engine):
    x, _ = reference_data(9000)
    model = Apply(lambda x, ctx: {"same": x, "parts": (x[:, 0], x > 0)})
    assert_trees_close(tn.predict(model, x, engine=engine), tn.forward(model, x)[0], 0)


def test_under_jit_they_are_one_batch():
    x, y = reference_data()
    assert_trees_close(tn.jit(tn.predict)(STATE.model, x), tn.predict(STATE.model, x))
    found = tn.jit(tn.evaluate)(STATE.model, STATE.loss, x, y)
    assert found == pytest.approx(tn.evaluate(STATE.model, STATE.loss, x, y), rel=1e-5)


def test_a_model_that_cannot_compile_warns_only_if_compiling_was_asked_for():
    model = state_with(Apply(lambda x, ctx: np.unwrap(x, axis=1))).model
    x, _ = reference_data(9000)
    expected = tn.predict(model, x)
    with pytest.warns(RuntimeWarning, match="running on NumPy") as caught:
        assert_trees_close(tn.predict(model, x, engine="native"), expected)
    assert len(caught) == 1
