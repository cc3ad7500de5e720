"""What makes `jit` trace again, and what does not."""

import dataclasses
import functools
import inspect

import numpy as np
import pytest

import typednn as tn
from tests.reference import assert_trees_close, ones, reference_data, reference_state
from typednn.engines import cache


@pytest.fixture
def traces(monkeypatch):
    """The functions traced from now on."""
    seen, real = [], cache.capture_pure
    monkeypatch.setattr(cache, "capture_pure", lambda f, *xs: seen.append(f) or real(f, *xs))
    return seen


def test_the_compiled_step_has_the_same_signature_and_results():
    state, (x, y) = reference_state(tn.Adam()), reference_data()
    step = tn.jit(tn.train_step)
    assert inspect.signature(step) == inspect.signature(tn.train_step)
    weights = np.linspace(0, 1, 32)
    assert_trees_close(step(state, x, y), tn.train_step(state, x, y))
    found = step(state, x, y=y, sample_weight=weights)
    assert_trees_close(found, tn.train_step(state, x, y, sample_weight=weights))
    assert not any(array.flags.writeable for array in tn.leaves(found[0]).values())


def test_new_parameters_or_a_new_rate_never_trace_again(traces):
    state, (x, y) = reference_state(), reference_data()
    step = tn.jit(functools.partial(tn.train_step))
    state, _ = step(state, x, y)
    state = dataclasses.replace(state, optimizer=tn.SGD(0.5))
    assert_trees_close(step(state, x + 1, y), tn.train_step(state, x + 1, y))
    assert len(traces) == 1


def test_epochs_and_later_fits_share_their_traces(traces):
    x, y = reference_data(70)
    state, _ = tn.fit(reference_state(), x, y, epochs=2)
    traces.clear()
    state, _ = tn.fit(tn.with_leaves(state, {"optimizer.lr": 0.001}), x, y, epochs=2)
    tn.train_epoch(state, x, y)
    assert not traces


def test_shapes_dtypes_and_other_values_are_the_key(traces):
    def function(x, factor):
        return x * factor

    compiled = tn.jit(function)
    whole = np.ones(2, np.int32)
    calls = [(ones(2), 2), (ones(3), 2), (whole, 2), (whole, 2.0), (whole, 0.0), (whole, -0.0)]
    for arguments in calls * 2:
        assert compiled(*arguments).tobytes() == function(*arguments).tobytes()
    assert len(traces) == len(calls)


def test_code_compiled_with_checks_off_is_not_used_with_them_on():
    @tn.jit
    @tn.checked
    def add(a: tn.Float[tn.Array, "n"], b: tn.Float[tn.Array, "n"]):
        return a + b

    with tn.checks(False):
        add(ones(3), ones(1))
    with pytest.raises(tn.ShapeError):
        add(ones(3), ones(1))


def test_a_compiled_function_may_call_another():
    inner = tn.jit(np.tanh)
    assert_trees_close(tn.jit(lambda x: inner(x) * 2)(ones(3)), np.tanh(ones(3)) * 2)


def test_a_wrapper_round_a_compiled_step_is_not_skipped():
    compiled = tn.jit(tn.train_step)

    @functools.wraps(compiled)
    def step(state, x, y):
        return compiled(state, x, y)[0], np.float32(7)

    assert tn.train_epoch(reference_state(), *reference_data(), step=step)[1] == 7


def test_an_unknown_engine_is_refused():
    with pytest.raises(ValueError, match=r"engine must be one of .* not 'gpu'"):
        tn.jit(np.tanh, engine="gpu")
