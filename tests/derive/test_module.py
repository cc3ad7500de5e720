"""Modules, the layers that they call, and functions as losses."""

import dataclasses

import numpy as np
import pytest

import typednn as tn
from tests.layers.cases import CASES
from tests.layers.support import assert_close, lengths_mask, normal, run, there_and_back
from tests.onnx.support import assert_runs_alike, exported
from tests.reference import message_of, on_each_engine, reference_data
from typednn import Array, Float
from typednn.core.calls import Hook, hooked
from typednn.core.structure import structure_of

X, TRAINING = normal(5, 4), tn.Context(True, 0)


@tn.record
class Gated(tn.Module):
    up: tn.Linear
    gain: Float[Array, "dim"]

    def __call__(
        self, x: Float[Array, "*batch dim"], ctx: tn.Context
    ) -> Float[Array, "*batch dim"]:
        return x + self.gain * np.tanh(self.up(self.up(x, ctx), ctx))


def gated(width=4):
    return Gated(tn.Linear.init(width, width, rng=0), normal(width))


@tn.record
class Calls(tn.Module):
    layer: object
    how: object = lambda layer, x, ctx: layer(x, ctx)

    def __call__(self, x, ctx):
        return self.how(self.layer, x, ctx)


WAYS = [
    lambda layer, x, ctx: layer(x, ctx),
    lambda layer, x, ctx: layer.forward(x, ctx)[0],
    lambda layer, x, ctx: tn.forward(layer, x, ctx)[0],
]


def masks_of(case):
    over_time = case.x.shape[:2] == (3, 7) and not case.fixed_length
    return [None, lengths_mask([7, 4, 5], 7)][: 1 + over_time]


@pytest.mark.parametrize("name", CASES)
def test_a_layer_of_the_kit_has_the_same_gradients_derived_as_written(name):
    def loss(layer, x):
        with hooked(Hook()):  # so that no layer's own backward is used
            return (layer.forward(x, TRAINING)[0] * seed).sum()

    layer, x = CASES[name][:2]
    seed = normal(*layer.forward(x, TRAINING)[0].shape, seed=1)
    _, grad_x, grads = there_and_back(layer, x, TRAINING, seed)
    derived = tn.grad(loss)(layer, x)
    trained = structure_of(layer).trained
    assert_close(*([tn.leaves(tree)[path] for path in trained] for tree in (derived, grads)))
    if x.dtype.kind == "f":
        assert_close(tn.grad(loss, 1)(layer, x), grad_x)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.random])
@pytest.mark.parametrize("engine", ["numpy", "native"])
def test_a_layer_behaves_in_a_module_as_in_sequential(name, engine):
    layer, x = CASES[name][:2]
    for mask in masks_of(CASES[name])[engine == "native" and -1 :]:
        ctx, real = tn.Context(True, 0, mask), tn.output_mask(layer, mask)
        seed = normal(*layer(x, ctx).shape)
        if real is not None:
            seed[~real] = 0  # as from a loss
        expected = there_and_back(tn.sequential(layer), x, ctx, seed)
        *found, grads = run(engine, Calls(layer), x, seed, mask=mask)
        assert_close([*found, grads.layer], [*expected[:2], expected[2].layers[0]])


@on_each_engine
def test_a_module_is_a_layer(engine, tmp_path):
    tn.check_gradients(gated(), X)
    model = tn.sequential(tn.Linear.init(2, 4, rng=0), gated(), tn.Linear.init(4, 3, rng=1))
    state = tn.TrainState.init(model, tn.CrossEntropy(), tn.Adam(0.01), seed=0)
    trained, history = tn.fit(state, *reference_data(), epochs=5, engine=engine)
    assert history["loss"][-1] < history["loss"][0]
    assert_close(trained.model, tn.fit(state, *reference_data(), epochs=5, engine="numpy")[0].model)
    tn.save(tmp_path / "state", trained)
    assert tn.load(tmp_path / "state", tn.TrainState, classes=[Gated]) == trained


def test_it_is_summarised_traced_and_exported(tmp_path):
    model = tn.sequential(gated(), tn.ReLU())
    assert ("layers[0].up", "(5, 4)") in [
        (r.path, r.output) for r in tn.summary(model, (5, 4)).rows
    ]
    state = tn.TrainState.init(model, tn.MSE(), tn.SGD(0.1))
    assert "Gated" in str(tn.trace(state, X, X))
    assert_runs_alike(exported(model, X, tmp_path)[0], model, X)


def test_its_shapes_are_checked_when_built_and_called():
    assert "(Gated)" in message_of(
        tn.ShapeError, tn.sequential, tn.Linear.init(2, 3, rng=0), gated()
    )
    assert '"dim" is 3 in x' in message_of(tn.ShapeError, gated(), normal(5, 3), TRAINING)
    model = tn.sequential(Calls(tn.Linear.init(3, 3, rng=0), lambda f, x, ctx: f(x[:, :2], ctx)))
    assert "model.layers[0].layer (Linear)" in message_of(
        tn.ShapeError, tn.forward, model, X, TRAINING
    )


def test_its_cache_is_immutable_and_serves_twice():
    x, module = X.copy(), gated()
    y, cache = module.forward(x, TRAINING)
    expected = module.backward(cache, np.ones_like(y))
    x[:], y[:] = 0, 0
    assert_close(module.backward(cache, np.ones_like(y)), expected)
    assert not any(array.flags.writeable for array in tn.leaves(cache).values())


@tn.record
class StraightThrough:
    def forward(self, x, ctx):
        return np.round(x), None

    def backward(self, cache, grad):
        return grad, self


@on_each_engine
@pytest.mark.parametrize("how", WAYS)
def test_a_layers_own_backward_is_used_however_it_is_called(how, engine):
    layer = tn.sequential(StraightThrough(), tn.BatchNorm.init(4), tn.Frozen(gated()))
    seed = normal(5, 4, seed=1)
    _, grad_x, grads = run(engine, Calls(layer, how), X, seed)
    assert grad_x.any()
    assert_close((grad_x, grads.layer), there_and_back(layer, X, TRAINING, seed)[1:])
    gradient = tn.grad(lambda pair: (how(*pair, TRAINING) * seed).sum())
    assert_close(tn.jit(gradient, engine=engine)((layer, X)), (grads.layer, grad_x))


@on_each_engine
def test_each_call_of_dropout_draws_its_own_mask(engine):
    def calls(layer, x, ctx):
        rows = tn.ops.scan(lambda c, _: (c, layer(x, ctx)), x, np.arange(2))[1]
        return np.stack([layer(x, ctx), layer(x, ctx), layer.forward(x, ctx)[0], *rows])

    x, module = np.ones((4, 64), np.float32), Calls(tn.Dropout(0.5), calls)
    y, grad_x, _ = run(engine, module, x)
    assert len({part.tobytes() for part in y}) == 5
    assert_close([y, grad_x], [run("numpy", module, x)[0], y.sum(0)])


@tn.record
class Peak(tn.Module):
    gain: Float[Array, "dim"]
    largest: Float[Array, "dim"] = tn.field(role="state")

    def __call__(self, x, ctx):
        if ctx.training:
            tn.update_state(self, largest=np.maximum(self.largest, x.max(0)))
        return x * self.gain


@on_each_engine
def test_state_of_its_own(engine):
    peak = Peak(normal(4), np.zeros(4, np.float32))
    model = tn.sequential(Calls(peak), Calls(tn.Frozen(dataclasses.replace(peak))))
    state = tn.TrainState.init(model, tn.MSE(), tn.SGD(0.1))
    inner, frozen = tn.train_epoch(state, X, X, batch_size=2, engine=engine)[0].model.layers
    assert np.array_equal(inner.layer.largest, X.max(0).clip(0))
    assert frozen.layer.layer == peak
    assert 'role="state"' in message_of(TypeError, tn.update_state, peak, gain=peak.gain)


@on_each_engine
def test_padding_that_holds_nan_reaches_no_gradient(engine):
    def pooled(layers, x, ctx):
        return layers[2](layers[1](layers[0](x * 2, ctx), ctx), ctx)

    layers = gated(), tn.GRU.init(4, 3, rng=0), tn.LastStep()
    mask, x = lengths_mask([3, 2], 3), normal(2, 3, 4)
    found = run(engine, Calls(layers, pooled), np.where(mask[..., None], x, np.nan), mask=mask)
    assert_close(found, run("numpy", Calls(layers, pooled), x, mask=mask))
    assert_close(found[0][1:], run("numpy", Calls(layers, pooled), x[1:, :2])[0])


def test_uncompiled_it_can_print_and_branch(capsys):
    def branching(layer, x, ctx):
        print(x.sum())
        return x * 2 if x.sum() > 0 else x * 3

    assert (there_and_back(Calls(None, branching), -np.ones(2), TRAINING)[1] == 3).all()
    assert capsys.readouterr().out == "-2.0\n"


@on_each_engine
def test_each_step_of_a_loop_and_each_compiled_call_draws_afresh(engine):
    drop = tn.jit(tn.Dropout(0.5))

    def draws(layer, x, ctx):
        rows = tn.ops.scan(lambda c, _: (c, ctx.normal(x.shape)), x, np.arange(2))[1]
        return np.stack([*rows, drop(x, ctx), drop(x, ctx)])

    module = Calls(None, draws)
    assert len({part.tobytes() for part in module(X, TRAINING)}) == 4
    assert_close(run(engine, module, X)[0], module(X, TRAINING))


def test_only_a_parameter_for_the_context_is_given_it():
    @tn.record
    class Flagged(tn.Module):
        def __call__(self, x, doubles=False):
            return x * (1 + doubles)

    @tn.record
    class Late(tn.Module):
        def __call__(self, x, scale=1, c: tn.Context = None):
            return x * scale * (1 + c.training)

    assert_close([tn.predict(Flagged(), X), Flagged()(X, True)], [X, 2 * X])
    assert_close([tn.forward(Late(), X, TRAINING)[0], Late()(X, 3, TRAINING)], [2 * X, 6 * X])


@tn.record
class Reverse(tn.Module):
    def __call__(self, x, ctx):
        return x[:, ::-1]

    def output_mask(self, mask):
        return mask[:, ::-1]


@on_each_engine
def test_a_mask_that_moves_follows_its_array(engine):
    def ends(layers, x, ctx):
        flip, last = layers
        return np.stack([last(flip(x, ctx), ctx), last(x, ctx)], 1)

    def in_doubt(layers, x, ctx):
        return layers[1](layers[0](x, ctx) * 2, ctx)

    x, ctx = normal(2, 4, 3), tn.Context(False, 0, lengths_mask([2, 3], 4))
    layers = Reverse(), tn.LastStep()
    found = tn.jit(Calls(layers, ends), engine=engine)(x, ctx)
    assert_close(found, np.stack([x[:, 0], x[[0, 1], [1, 2]]], 1))
    assert "moved the padding" in message_of(tn.ShapeError, Calls(layers, in_doubt), x, ctx)


def test_a_module_writes_no_backward_and_no_init():
    assert "@tn.record" in message_of(TypeError, type, "Own", (tn.Module,), {"__init__": print})
    assert "@tn.record" in message_of(
        TypeError, type("Own", (Gated,), {"__annotations__": {"w": 1}})
    )
    message = message_of(TypeError, type, "Own", (tn.Module,), {"backward": print})
    assert "writes __call__" in message


def squared(outputs, targets):
    return ((outputs - targets) ** 2).mean(axis=-1)


@on_each_engine
@pytest.mark.parametrize("extra", ["nothing", "sample_weight", "mask"])
def test_a_function_as_a_loss_counts_as_ours_does(extra, engine):
    x, y, mask = normal(7, 3, 4), normal(7, 3, 4, seed=1), lengths_mask([3, 1, 2, 3, 3, 2, 1], 3)
    options = {"sample_weight": {extra: np.arange(7.0)}, "mask": {extra: mask}}.get(extra, {})
    y = np.where(mask[..., None], y, np.nan) if extra == "mask" else y

    def results(loss):
        state = tn.TrainState.init(gated(), loss, tn.SGD(0.1), seed=0)
        state, mean = tn.train_epoch(state, x, y, batch_size=3, engine=engine, **options)
        scores = tn.evaluate(state.model, loss, x, y, engine=engine, **options)
        return state.model, np.array([mean, scores["loss"]])

    assert_close(results(squared), results(tn.MSE()))


@pytest.mark.parametrize(
    ("loss", "weight", "words"),
    [
        (lambda a, b: (a[:, :1] - b[:, 0]) ** 2, None, "broadcast against each other"),
        (lambda a, b: squared(a, b).mean(), np.ones(5), "not their mean"),
    ],
)
def test_a_loss_of_the_wrong_shape_is_refused(loss, weight, words):
    state = tn.TrainState.init(gated(), loss, tn.SGD(0.1))
    assert words in message_of(tn.ShapeError, tn.train_step, state, X, X, sample_weight=weight)


@on_each_engine
def test_a_loss_may_not_compare_each_output_with_each_target(engine):
    model, y = tn.mlp([4, 1], rng=0), X[:, 0]
    state = tn.TrainState.init(model, squared, tn.SGD(0.1))
    assert "all pairs" in message_of(tn.ShapeError, tn.fit, state, X, y, engine=engine)
    assert "all pairs" in message_of(
        tn.ShapeError, tn.evaluate, model, squared, X, y, engine=engine
    )
    found = tn.evaluate(model, lambda a, b: (a[:, 0] - b) ** 2, X, y, engine=engine)
    assert found == pytest.approx(tn.evaluate(model, tn.MSE(), X, y[:, None]))
