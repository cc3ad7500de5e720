"""A fault of the tracer is an error. Code that needs real arrays still goes on in NumPy."""

import numpy as np
import pytest
from scipy import sparse

import typednn as tn
from tests.reference import reference_data
from tests.training.layers import Apply
from typednn.graph.tracer import Tracer

X, Y = reference_data(5000)
CALLS = {
    "fit": lambda state, engine: tn.fit(state, X[:40], Y[:40], engine=engine or "native"),
    "predict": lambda state, engine: tn.predict(state.model, X, engine=engine),
    "evaluate": lambda state, engine: tn.evaluate(state.model, state.loss, X, Y, engine=engine),
}


def state_with(function):
    model = tn.sequential(tn.Linear.init(2, 3, rng=0), Apply(lambda x, ctx: function(x)))
    return tn.TrainState.init(model, tn.CrossEntropy(), tn.SGD(0.1))


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("error", [KeyError, ValueError, AttributeError])
def test_a_rule_that_fails_where_numpy_does_not(call, error, monkeypatch):
    def broken(*args, **kwargs):
        raise error("'Tracer' is broken")

    monkeypatch.setitem(Tracer.rules, np.flip, broken)
    state = state_with(lambda x: np.flip(x, 1))
    for engine in (None, "native"):
        with pytest.raises(error, match="a bug in the tracer"):
            CALLS[call](state, engine)
    CALLS[call](state, "numpy")


def insists_on_an_array(x):
    assert type(x) is np.ndarray
    return x


def reads_a_private_name(x):
    return x * bool(x.__array_interface__)


def insists_in_a_scan(x):
    return tn.ops.scan(lambda c, row: (c, insists_on_an_array(row)), None, x)[1]


BEYOND_THE_RULES = [
    lambda x: x @ sparse.eye_array(3, dtype="f").tocsr(),
    lambda x: x * (x != None),  # noqa: E711
    lambda x: x * np.where(x > 0, (x > 0).astype(np.uint8), -1),
    lambda x: x + 0 * x.sum().sum(0),
]


@pytest.mark.parametrize(
    "function", [insists_on_an_array, reads_a_private_name, insists_in_a_scan, *BEYOND_THE_RULES]
)
def test_users_code_that_needs_real_arrays(function):
    state = state_with(function)
    with pytest.warns(RuntimeWarning, match="running on NumPy"):
        assert CALLS["fit"](state, None) == CALLS["fit"](state, "numpy")
    np.testing.assert_array_equal(tn.predict(state.model, X), tn.forward(state.model, X)[0])


def test_a_model_that_takes_only_one_size_of_batch():
    model = state_with(lambda x: x.reshape(5000, 3)).model
    np.testing.assert_array_equal(tn.predict(model, X), tn.forward(model, X)[0])
