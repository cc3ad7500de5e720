import pickle

import numpy as np
import pytest

import typednn as tn
from tests.reference import on_each_engine, reference_data
from tests.training.layers import Apply, state_with
from typednn.training import feeds

X, Y = reference_data(70)
BATCHES = [(X[start : start + 8], Y[start : start + 8]) for start in range(0, 70, 8)]

pytestmark = pytest.mark.filterwarnings("ignore:(overflow|invalid value) encountered")


def divergence(*args, **options):
    with pytest.raises(tn.DivergedError) as caught:
        tn.fit(*args, **options)
    assert all(np.isfinite(x).all() for x in tn.leaves(caught.value.state).values())
    return caught.value


def failing_at(step):
    return Apply(lambda x, ctx: np.where(ctx.step == step, np.nan, x) if ctx.training else x)


@tn.record
class BadGradient:
    def forward(self, x, ctx):
        return x, ()

    def backward(self, cache, grad):
        return grad * np.nan, self


@on_each_engine
@pytest.mark.parametrize("step", [0, 5, 8, 9, 26])
@pytest.mark.parametrize("data", [(X, Y), (BATCHES,)], ids=["arrays", "source"])
def test_the_step_the_layer_and_the_last_good_state_are_exact(engine, data, step):
    same = tn.Tanh()
    state = state_with(tn.sequential(same, tn.Residual(failing_at(step)), same))
    options = {"batch_size": 8, "engine": engine}
    error = divergence(state, *data, epochs=3, **options)
    assert (error.step, error.layer) == (step, "model.layers[1].layers[1].layer")
    assert f"step {step}: {error.layer} (Apply) gave an output" in str(error)
    assert (error.state.step, error.state.epoch) == (step, step // 9)
    before, history = tn.fit(state, *data, epochs=step // 9, **options)
    assert error.history == history
    assert (error.state == before) == (step % 9 == 0)


@on_each_engine
def test_a_bad_gradient_is_found_even_on_the_last_step(engine):
    error = divergence(state_with(BadGradient()), X[:8], Y[:8], engine=engine)
    assert "step 0: model.layers[1] (BadGradient) gave a gradient" in str(error)


@on_each_engine
def test_an_update_that_overflows_names_its_parameter(engine):
    state = tn.TrainState.init(tn.mlp([2, 3], rng=0), tn.CrossEntropy(), tn.SGD(1e38))
    with pytest.raises(tn.DivergedError, match=r"layers\[0\] \(Linear\) was updated to a weight"):
        tn.train_epoch(state, 1000 * X, Y, engine=engine)


@on_each_engine
def test_too_high_a_rate_keeps_the_checkpoint_good(engine, tmp_path):
    state = tn.TrainState.init(tn.mlp([2, 2], rng=0), tn.MSE(), tn.SGD(5))
    error = divergence(state, X, X, epochs=99, checkpoint=tmp_path / "run", engine=engine)
    assert error.layer == "loss"
    assert tn.load(tmp_path / "run").epoch == error.state.epoch == len(error.history["loss"]) > 1
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.step, copy.state) == (str(error), error.step, error.state)


def test_a_source_that_cannot_be_replayed_still_gives_the_step(monkeypatch):
    state = state_with(failing_at(5))
    assert divergence(state, iter(BATCHES)).state.step == 5
    monkeypatch.setattr(feeds, "_KEPT_BYTES", 0)
    assert divergence(state, BATCHES).state.step == 5
    error = divergence(state, iter(BATCHES))
    assert (error.step, error.state) == (5, state)


def test_an_infinity_that_a_model_holds_on_purpose_is_no_divergence():
    @tn.record
    class Limit:
        highest: tn.Array = tn.field(role="state")

        def forward(self, x, ctx):
            return np.minimum(x, self.highest), ()

        def backward(self, cache, grad):
            return grad, self

    assert tn.fit(state_with(Limit(np.float32([np.inf]))), X, Y)[0].epoch == 1
