"""`grad`, `value_and_grad`, `stop_gradient` and `vmap`, as users call them."""

import math

import numpy as np
import pytest

import typednn as tn
from tests.layers.support import assert_close, normal
from tests.reference import message_of, on_each_engine, reference_data, reference_state

V = np.array([0.0, 1.0, 4.0])


@on_each_engine
def test_they_nest_to_any_order_under_and_over_jit(engine):
    def compiled(function):
        return tn.jit(function, engine=engine)

    third = compiled(tn.vmap(tn.grad(compiled(tn.grad(tn.grad(compiled(np.tanh)))))))
    t = np.tanh(V)
    assert_close(third(V), (1 - t * t) * (6 * t * t - 2), 1e-12)
    assert tn.grad(compiled(lambda x: x**3))(2.0) == 12


def test_an_inner_gradient_is_not_confused_with_an_outer_one():
    assert tn.grad(lambda x: x * tn.grad(lambda y: x + y)(x))(3.0) == 1
    assert tn.grad(lambda x: x * tn.grad(lambda y: x * y)(1.0))(3.0) == 6


def test_trees_argnums_and_aux():
    def function(tree, scale, *, shift):
        return (tree["a"] * scale + shift).sum() * tree["b"][0], {"seen": tree["a"], "name": "n"}

    tree = {"a": V, "b": (2.0, None), "unused": V}
    (value, aux), (grads, by_scale) = tn.value_and_grad(function, (0, 1), True)(tree, 3.0, shift=1)
    assert (value, by_scale, aux["name"], type(aux["seen"])) == (36, 10, "n", np.ndarray)
    assert_close(grads, {"a": V * 0 + 6, "b": (np.array(18), None), "unused": V * 0})


@pytest.mark.parametrize(
    ("function", "argument", "words"),
    [
        (np.sin, V, "take its sum"),
        (lambda x: (x.sum(), x), V, "has_aux=True"),
        (np.sum, np.arange(3), "by floats"),
        (len, {"w": 2.0, "b": 5}, "argument 0['b'] is"),
        (np.argmax, V, "one float"),
    ],
)
def test_what_has_no_gradient_is_refused(function, argument, words):
    assert words in message_of(TypeError, tn.grad(function), argument)


@on_each_engine
def test_stop_gradient(engine):
    function = tn.grad(lambda x: (x * tn.stop_gradient({"a": x})["a"]).sum())
    assert_close(tn.jit(function, engine=engine)(V), V)
    assert not tn.grad(lambda x: function(x).sum())(V).any()


def stored(x):
    plain = np.zeros(3)
    plain[:] = x
    return plain


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        lambda x: np.array([x[0], x[1]]),
        lambda x: np.float64(float(x[0])),
        lambda x: np.float64(x[0].item()),
        lambda x: np.array(x.tolist()),
        lambda x: np.float64(math.sin(x[0])),
        lambda x: np.fft.rfft(x).real,
        stored,
    ],
)
def test_losing_a_gradient_is_an_error_that_names_the_line(convert):
    message = message_of(tn.TraceError, tn.grad(lambda x: convert(x).sum()), V)
    assert f'File "{__file__}", line' in message


def test_the_other_arguments_can_be_copied_written_to_and_indexed():
    def function(w, x):
        y = np.zeros_like(x)
        y[1:] = w[:-1]
        return (y * np.median(x)).sum()

    assert tn.grad(function)(V, V).tolist() == [1, 1, 0]
    assert tn.vmap(lambda table, i: table[i], (None, 0))(V, np.array([2, 1])).tolist() == [4, 1]


def test_uncompiled_arrays_hold_values(capsys):
    def function(x):
        print(x, f"{x.sum():.1f}", float(tn.stop_gradient(x).sum()))
        while x.sum() < 30:
            x = x * 2
        return x[x > 10].sum() * np.median(tn.stop_gradient(x))

    assert tn.grad(function)(V).tolist() == [0, 0, 64]
    assert capsys.readouterr().out == "[0. 1. 4.] 5.0 5.0\n"


NAN = np.array([[1.0, 2], [np.nan, np.nan]])
SPARED = [
    (lambda x: np.where(x > 0, np.sqrt(x), 0), [0, 0.5, 0.25]),
    (lambda x: np.where(x > 0, x * np.log(x), 0), [0, 1, 1 + np.log(4)]),
    (lambda x: np.where(x != 0, 1 / x, 0), [0, -1, -1 / 16]),
    (lambda x: np.where(x < 2, x, np.exp(-x) * 0) + np.where(x > 9, np.exp(x * 999), 0), [1, 1, 0]),
    (lambda x: np.linalg.norm(x * 0) + np.std(x[:1]), [0, 0, 0]),
    (lambda x: np.where([[True], [False]], np.exp(NAN * (x - V)[:2]), 0), [1, 2, 0]),
    (lambda x: np.where([True, False], NAN @ x[:2], 0), [1, 2, 0]),
    (lambda x: abs(x) + x.clip(1, 4), [0, 2, 2]),
    (lambda x: np.maximum(x, 1), [0, 0.5, 1]),
    (
        lambda x: (x - V).max(),
        [1 / 3] * 3,
    ),
]


@on_each_engine
@pytest.mark.parametrize(("function", "expected"), SPARED)
def test_no_silent_nan_and_the_rules_at_kinks(function, expected, engine):
    gradient = tn.grad(lambda x: function(x).sum())
    assert_close(tn.jit(gradient, engine=engine)(V), np.array(expected, float))
    assert np.isfinite(tn.jit(tn.grad(lambda x: gradient(x).sum()), engine=engine)(V)).all()


def test_the_curvature_of_the_binary_loss_at_zero():
    def loss(z):
        return tn.BinaryCrossEntropy().forward(z, np.ones(1))[0]

    assert tn.grad(loss)(np.zeros(1)) == -0.5
    assert tn.grad(lambda z: tn.grad(loss)(z).sum())(np.zeros(1)) == 0.25


def mean_loss(model, x, y, ctx):
    return tn.CrossEntropy().forward(model(x, ctx), y)[0]


@on_each_engine
def test_a_step_by_grad_trains_as_train_step_does(engine):
    def step(state, x, y):
        loss, grads = tn.value_and_grad(mean_loss)(state.model, x, y, state.context())
        return tn.apply_gradients(state, grads), loss

    layers = tn.Linear.init(2, 8, rng=0), tn.BatchNorm.init(8), tn.Dropout(0.3), tn.ReLU()
    model = tn.sequential(*layers, tn.Frozen(tn.Linear.init(8, 3, rng=1)))
    state = tn.TrainState.init(model, tn.CrossEntropy(), tn.SGD(0.1), seed=0)
    found, expected = (
        tn.fit(state, *reference_data(64), epochs=2, engine=engine, **options)[0]
        for options in ({"step": step}, {})
    )
    assert_close(found.model, expected.model)


@on_each_engine
def test_gradients_for_each_sample(engine):
    model, (x, y), ctx = reference_state().model, reference_data(5), tn.Context(True, 0)

    def one(model, row, label):
        return tn.grad(mean_loss)(model, row[None], label[None], ctx)

    grads = tn.jit(tn.vmap(one, (None, 0, 0)), engine=engine)(model, x, y)
    assert_close(tn.map_leaves(lambda g: g[3], grads), one(model, x[3], y[3]))
    assert_close(tn.map_leaves(lambda g: g.mean(0), grads), tn.grad(mean_loss)(model, x, y, ctx))


@on_each_engine
def test_vmap_over_a_stack_of_models(engine):
    models, x = [tn.mlp([2, 4, 1], rng=seed) for seed in range(3)], normal(5, 2)
    stack = tn.map_leaves(lambda *arrays: np.stack(arrays), *models)

    def loss(model):
        return (model(x, tn.Context(False, 0)) ** 2).sum()

    grads = tn.jit(tn.grad(lambda stack: tn.vmap(loss)(stack).sum()), engine=engine)(stack)
    assert_close(tn.map_leaves(lambda g: g[1], grads), tn.grad(loss)(models[1]))


def test_the_axes_of_vmap():
    a, b = normal(3, 4), normal(5, 3)
    function = tn.vmap(
        lambda d, s: (d["a"][:, None] * d["b"], s), ({"a": 0, "b": -1}, None), (2, None)
    )
    outer, same = function({"a": a, "b": b}, V)
    assert_close([outer, same], [np.einsum("ni,jn->ijn", a, b), V])
    assert "arguments[0] has 3, arguments[1] has 5" in message_of(
        tn.ShapeError, tn.vmap(np.add), a, b
    )
    assert "out_axes is None" in message_of(ValueError, tn.vmap(np.sin, out_axes=None), a)


@on_each_engine
def test_a_traced_start_and_the_top_values(engine):
    def function(x, start):
        return tn.ops.dynamic_slice(x, start, 2).sum() + 10 * tn.ops.top_k(x, 2)[0][1]

    gradient = tn.jit(tn.grad(function), engine=engine)
    assert gradient(np.array([3.0, 1, 3, 0]), np.array(1)).tolist() == [0, 1, 11, 0]
    assert "from 0 to 1, but is 2" in message_of(ValueError, gradient, V, np.array(2))
