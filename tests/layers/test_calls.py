"""Errors, summaries, traces and reports of divergence see each layer, in any container."""

import cProfile
import dataclasses
import gc
import inspect
import sys
import weakref
from typing import TYPE_CHECKING, ClassVar

import cloudpickle
import numpy as np
import pytest

import typednn as tn
from tests.reference import message_of, ones, reference_data
from typednn import Array, Float

if TYPE_CHECKING:
    from decimal import Decimal

X, Y = reference_data()


@tn.record
class Pair:
    """A user's container, which calls its parts as the docs do."""

    parts: dict

    def forward(self, x, ctx):
        x, first = self.parts["a"].forward(x, ctx.child("a"))
        x, second = self.parts["b"].forward(x, ctx.child("b"))
        return x, (first, second)

    def backward(self, cache, grad):
        grad, b = self.parts["b"].backward(cache[1], grad)
        grad, a = self.parts["a"].backward(cache[0], grad)
        return grad, Pair({"a": a, "b": b})


@tn.record
class Gain:
    gain: Float[Array, "dim"]

    def forward(self, x: Float[Array, "batch dim"], ctx) -> tuple[Float[Array, "batch dim"], Array]:
        return x * self.gain, x

    def backward(self, x: "Decimal", grad: Float[Array, "batch dim"]):
        return grad * self.gain, Gain((grad * x).sum(0))


def nested(last):
    return tn.sequential(tn.Linear.init(2, 3, rng=0), Pair({"a": tn.Tanh(), "b": last}))


def state_of(model):
    return tn.TrainState.init(model, tn.CrossEntropy(), tn.SGD(0.1))


PLACE = "layers[1].parts['b']"


@pytest.mark.parametrize("run", [tn.forward, tn.jit(tn.forward), tn.predict])
def test_an_error_names_the_path(run):
    text = message_of(tn.ShapeError, run, nested(Gain(ones(1))), X)
    assert text.startswith(f'model.{PLACE} (Gain): axis "dim" is 3 in x, but 1 in gain')


def test_a_summary_and_a_trace_name_the_path():
    model = nested(Gain(ones(3)))
    assert (PLACE, "(32, 3)") in [(row.path, row.output) for row in tn.summary(model, X).rows]
    rows = {(row.phase, row.layer) for row in tn.trace(state_of(model), X, Y).rows}
    assert {("forward", f"{PLACE} Gain"), ("backward", f"{PLACE} Gain")} <= rows


def test_divergence_names_the_path():
    with pytest.raises(tn.DivergedError) as caught:
        tn.fit(state_of(nested(Gain(ones(3) * np.inf))), X, Y)
    assert caught.value.layer == f"model.{PLACE}"


def test_one_layer_at_two_places_is_named_for_the_one_that_failed():
    pool = tn.MaxPool2d(2)
    text = message_of(tn.ShapeError, tn.forward, tn.sequential(pool, pool, pool), ones(1, 4, 4, 1))
    assert text.startswith("model.layers[2] (MaxPool2d)")


def test_a_profiler_sees_a_summary_and_is_left_in_place():
    with cProfile.Profile() as profile:
        before = sys.getprofile()
        tn.summary(nested(Gain(ones(3))), X)
        assert sys.getprofile() is before
    assert inspect.unwrap(Pair.forward).__code__ in [entry.code for entry in profile.getstats()]


def test_only_array_annotations_are_checked_without_asking():
    @tn.record
    class Scaled:
        def __call__(self, x: Float[Array, "n"], times: str, *, by: "Decimal" = 1) -> int:
            return x * times * by

    np.testing.assert_array_equal(Scaled()(ones(2), 3, by=2), [6, 6])
    assert "x has 2 axes" in message_of(tn.ShapeError, Scaled(), ones(2, 2), 3)
    assert "must be Float" in message_of(TypeError, Scaled(), x=np.arange(2), times=3)
    assert "times" in message_of(TypeError, Scaled(), ones(2))
    with tn.checks(False):
        assert Scaled()(ones(2, 2), 1).shape == (2, 2)


def test_a_record_that_is_no_layer_keeps_its_own_signatures():
    @tn.record
    class Cell:
        def forward(self, x, hidden, scale=2):
            return (x + hidden) * scale

        def backward(self, cache, grad):
            return grad, grad, cache

    assert (Cell().forward(1, hidden=2), Cell().backward(None, 4)) == (6, (4, 4, None))


def test_a_part_that_returns_itself_as_its_gradient_is_refused():
    @tn.record
    class Lazy(Gain):
        def backward(self, x, grad):
            return grad, self

    text = message_of(TypeError, tn.train_step, state_of(nested(Lazy(ones(3)))), X, Y)
    assert text.startswith(f"model.{PLACE} (Lazy): backward returns self")
    assert tn.train_step(state_of(nested(tn.Frozen(Lazy(ones(3))))), X, Y)[0].step == 1


def test_methods_that_record_has_not_seen_are_guarded_and_watched():
    @dataclasses.dataclass(frozen=True)
    class Doubling:
        @staticmethod
        def forward(x, ctx):
            x *= 2
            return x, None

        def backward(self, cache, grad):
            return 2 * grad, self

    model = tn.Residual(Doubling())
    np.testing.assert_array_equal(tn.forward(model, X)[0], 3 * X)
    assert [row.output for row in tn.summary(model, X).rows] == ["(32, 2)"] * 2


def test_a_class_can_be_sent_to_another_process():
    @tn.record
    class Local:
        def __call__(self, x: Float[Array, "n"]):
            return x + 1

    twin = cloudpickle.loads(cloudpickle.dumps(Local()))
    assert twin(ones(1)) == 2
    assert "2 axes" in message_of(tn.ShapeError, twin, ones(1, 1))


def test_what_layers_and_losses_may_offer_is_declared():
    offers = {
        tn.HasOutputMask: tn.Flatten(),
        tn.HasFlow: tn.Flatten(),
        tn.HasMinBatchSize: tn.BatchNorm.init(2),
        tn.HasAccuracy: tn.CrossEntropy(),
        tn.HasTotalWeight: tn.CrossEntropy(),
    }
    for protocol, example in offers.items():
        assert isinstance(example, protocol)
        assert not any(isinstance(other, protocol) for other in (tn.ReLU(), tn.MSE()))


def test_a_users_layer_may_offer_them():
    @tn.record
    class Twice:
        flow_in: tn.Layer
        min_batch_size: ClassVar[int] = 3

        def forward(self, x, ctx):
            assert len(x) >= 3
            return self.flow_in.forward(x, ctx)

        def backward(self, cache, grad):
            grad, grads = self.flow_in.backward(cache, grad)
            return grad, Twice(grads)

        def flow(self, flow, path):
            return flow.through(self.flow_in, f"{path}.flow_in")

    inner = Twice(tn.Linear.init(2, 3, rng=0))
    assert "is 3 in x" in message_of(tn.ShapeError, tn.sequential, inner, Gain(ones(4)))
    assert tn.fit(state_of(inner), X, Y, batch_size=30)[0].step == 1


def test_a_field_may_be_called_flow():
    @tn.record
    class Holder(Gain):
        flow: object = dataclasses.field(default_factory=tn.Tanh)

    assert tn.predict(tn.sequential(Holder(ones(2))), X).shape == X.shape


def test_an_inherited_method_does_not_hide_a_siblings():
    class Base:
        def forward(self, x: Float[Array, "n"], ctx):
            return x, None

    @tn.record
    class Plain(Base):
        pass

    @tn.record
    class Doubling(Base):
        def forward(self, x, ctx):
            return 2 * x, None

    @tn.record
    class Both(Plain, Doubling):
        pass

    assert [tn.forward(kind(), ones(1))[0] for kind in (Plain, Both)] == [1, 2]
    assert "2 axes" in message_of(tn.ShapeError, Plain().forward, ones(1, 1), None)


def test_a_long_call_keeps_no_model_alive():
    @tn.record
    class Experiment:
        def __call__(self):
            model = tn.mlp([2, 3], rng=0)
            tn.forward(model, X)
            alive = weakref.ref(model)
            del model
            gc.collect()
            return alive()

    assert Experiment()() is None


def test_a_wrapper_may_pass_on_what_is_offered():
    class Wrapper:
        def __getattr__(self, name):
            return getattr(tn.LastStep(), name)

    assert tn.output_mask(Wrapper(), np.ones((2, 3), bool)).shape == (2,)
