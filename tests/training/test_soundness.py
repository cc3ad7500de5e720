"""A run that cannot be right is refused, and one that does nothing says so."""

import dataclasses
import math

import ml_dtypes
import numpy as np
import pytest
from sklearn.metrics import r2_score

import typednn as tn
from tests.reference import message_of, on_each_engine, reference_data, reference_state
from tests.training.layers import Apply, five_lines
from typednn import Array, Float

X, Y = reference_data(64)


@on_each_engine
@pytest.mark.parametrize("y", [Y % 2, Y[:, None] % 2, Y[:, None] % 2 * 1.0])
def test_one_logit_is_no_choice(y, engine):
    state = tn.TrainState.init(tn.mlp([2, 8, 1], rng=0), tn.CrossEntropy(), tn.SGD(0.1))
    assert "BinaryCrossEntropy" in message_of(ValueError, tn.fit, state, X, y, engine=engine)


@on_each_engine
@pytest.mark.parametrize("row", [[0, 7, 2], [0.0, 7, 2], [1.0, 1, 0]])
def test_probabilities_add_up_to_one(row, engine):
    arguments = reference_state(), X[:1], [row]
    assert "adds up to" in message_of(ValueError, tn.fit, *arguments, engine=engine)


@pytest.mark.parametrize(
    ("last", "loss"), [(tn.Sigmoid(), tn.BinaryCrossEntropy()), (tn.Softmax(), tn.CrossEntropy())]
)
def test_probabilities_are_not_logits(last, loss):
    model = tn.sequential(tn.Linear.init(2, 2, rng=0), tn.sequential(last), tn.Dropout(0.1))
    named = f"model.layers[1].layers[0] ({type(last).__name__})"
    assert named in message_of(ValueError, tn.TrainState.init, model, loss, tn.Adam())
    assert named in message_of(ValueError, tn.evaluate, model, loss, X, X > 0)


def test_a_metric_that_takes_the_targets_first_gets_them_first():
    def own(y, t):
        return r2_score(t, y)

    def other(y_test, y_pred):
        return r2_score(y_test, y_pred)

    data = [[1.5], [2], [2.5]], [[1.0], [2], [3]]
    scores = tn.evaluate(tn.ReLU(), tn.MSE(), *data, metrics=[r2_score, own, other])
    assert scores["r2_score"] == scores["own"] == scores["other"] == 0.75


def test_last_step_does_not_guess_what_a_user_s_layer_does_to_two_directions():
    both = tn.Bidirectional(tn.GRU.init(2, 3, rng=0), tn.GRU.init(2, 3, rng=1))
    same, x = Apply(lambda x, ctx: x), X.reshape(16, 4, 2)
    doubtful = tn.sequential(both, same, tn.LastStep())
    assert "bidirectional=True" in message_of(ValueError, tn.predict, doubtful, x)
    told = tn.sequential(both, same, tn.LastStep(bidirectional=True))
    expected = tn.predict(tn.sequential(both, tn.LastStep()), x)
    np.testing.assert_array_equal(tn.predict(told, x), expected)


@tn.record
class Tempered:
    temperature: Float[Array, ""] = tn.field(role="weight")

    def forward(self, logits, labels):
        return tn.CrossEntropy().forward(logits / self.temperature, labels)

    def backward(self, cache):
        return tn.CrossEntropy().backward(cache) / self.temperature


@pytest.mark.parametrize("train", [tn.train_step, tn.fit, lambda *xs: tn.fit(*xs, step=five_lines)])
def test_a_loss_s_weight_is_never_left_untrained(train):
    state = tn.TrainState.init(tn.mlp([2, 3], rng=0), Tempered(np.ones((), "f4")), tn.SGD(0.1))
    assert "loss.temperature" in message_of(TypeError, train, state, X, Y)


def test_an_optimizer_does_not_take_over_another_s_state():
    state = tn.fit(reference_state(tn.SGD(0.1, momentum=0.9)), X, Y)[0]
    for other in (tn.Adagrad(0.01), tn.ClipByGlobalNorm(tn.Lion(), 1.0)):
        with pytest.raises(tn.ShapeError, match=r"does not fit.* that of SGD"):
            dataclasses.replace(state, optimizer=other)
    same = dataclasses.replace(state, optimizer=tn.ClipByGlobalNorm(tn.SGD(1, momentum=0.5), 1.0))
    assert same.optimizer_state.keys() == state.optimizer_state.keys()
    assert dataclasses.replace(reference_state(tn.Adam()), optimizer=tn.AdamW()).step == 0


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_is_refused_with_a_conversion_that_works(dtype):
    scope = {"model": tn.map_leaves(lambda x: x.astype(dtype), tn.mlp([2, 3], rng=0))}
    message = message_of(TypeError, tn.TrainState.init, scope["model"], tn.MSE(), tn.Adam())
    exec(message.partition("Convert it: ")[2], {"tn": tn, "np": np}, scope)
    assert scope["model"].layers[0].weight.dtype == np.float32


@on_each_engine
def test_a_schedule_that_has_reached_zero_is_named(engine):
    state = tn.fit(reference_state(tn.SGD(tn.CosineDecay(0.1, 4))), X, Y, epochs=2)[0]
    with pytest.warns(RuntimeWarning, match="CosineDecay gives a learning rate of 0") as caught:
        tn.fit(state, X, Y, epochs=50, engine=engine)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (
            {"metrics": {"odd": lambda *_: math.nan}, "monitor": "odd", "mode": "max"},
            "odd was NaN",
        ),
        ({"validation": (X, Y, None, np.zeros(64))}, "validation data, no row has any weight"),
        ({"sample_weight": np.zeros(64)}, "did not change the model: no row has any weight"),
    ],
)
def test_a_score_that_cannot_be_judged_is_named(options, words):
    with pytest.warns(RuntimeWarning, match=words):
        tn.fit(reference_state(), X, Y, epochs=2, **options)


@on_each_engine
@pytest.mark.parametrize("optimizer", [tn.SGD(0.1), tn.Accumulate(tn.SGD(0.1), 9)])
def test_a_fault_before_any_update_is_not_the_learning_rate_s(optimizer, engine):
    model = tn.sequential(Apply(lambda x, ctx: np.log(x)), tn.Linear.init(2, 3, rng=0))
    x = (
        np.abs(X)
        * np.where(np.arange(64) == (0 if type(optimizer) is tn.SGD else 63), -1, 1)[:, None]
    )
    state = tn.TrainState.init(model, tn.CrossEntropy(), optimizer)
    with np.errstate(all="ignore"):
        message = message_of(tn.DivergedError, tn.fit, state, x, Y, shuffle=False, engine=engine)
    assert "model.layers[0]" in message
    assert "learning rate" not in message
