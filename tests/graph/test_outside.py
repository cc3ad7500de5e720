"""Compiled code must not go on using an old value, or one random draw, from outside."""

import collections
import dataclasses
import functools
import random
import sys
import time
import types

import numpy as np
import pytest

import typednn as tn
from tests.reference import ones

X = np.ones(2)
SCALE = 2.0
ACTIVATION = np.negative


def scaled(x):
    return x * SCALE


@tn.record
class Scaled:
    factor = 1.0

    def forward(self, x, ctx):
        return ACTIVATION(scaled(x)) * self.factor, ()

    def backward(self, cache, grad):
        return grad, self


class Settings:
    scale = 2.0


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float


def assert_follows(function, change, *arguments):
    compiled = tn.jit(function)
    before = compiled(X, *arguments)
    change()
    after = compiled(X, *arguments)
    assert after.tolist() == function(X, *arguments).tolist() != before.tolist()


@pytest.mark.parametrize(
    ("holder", "name", "value"),
    [(None, "SCALE", 3.0), (None, "ACTIVATION", np.square), (Scaled, "factor", 3.0)],
)
@pytest.mark.parametrize("route", ["argument", "closure", "method", "partial"])
def test_what_a_layer_reads_is_watched(monkeypatch, holder, name, value, route):
    model = tn.sequential(Scaled())
    function, *arguments = {
        "argument": (tn.forward, model, X),
        "closure": (lambda x: tn.forward(model, x), X),
        "method": (model.forward, X, tn.Context()),
        "partial": (functools.partial(tn.forward, model), X),
    }[route]
    compiled = tn.jit(function)
    assert compiled(*arguments)[0].tolist() == [-2, -2]
    monkeypatch.setattr(holder or sys.modules[__name__], name, value)
    assert compiled(*arguments)[0].tolist() == function(*arguments)[0].tolist() != [-2, -2]


def test_a_closure_s_variable():
    scale = 2

    def change():
        nonlocal scale
        scale = 3

    assert_follows(lambda x: x * scale, change)


def test_an_array_edited_in_place():
    table = np.ones(2)
    assert_follows(lambda x: x * table, lambda: table.fill(3))
    assert_follows(lambda x, held=table: x * held, lambda: table.fill(4))


@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
def test_an_item_of_a_dictionary(kind):
    options = kind(scales=[2.0])
    assert_follows(lambda x: x * options["scales"][-1], lambda: options["scales"].append(3.0))


def test_the_members_of_a_set():
    flags = set()
    assert_follows(lambda x: -x if "flip" in flags else x, lambda: flags.add("flip"))


@pytest.mark.parametrize(
    "make", [Settings, lambda: types.SimpleNamespace(scale=2.0), lambda: Slotted(2.0)]
)
def test_an_attribute_that_a_helper_reads(make):
    settings = make()

    def helper(x, options):
        return x * options.scale

    assert_follows(lambda x: helper(x, settings), lambda: setattr(settings, "scale", 3.0))


def test_an_attribute_of_an_argument():
    settings = Settings()
    assert_follows(lambda x, s: x * s.scale, lambda: setattr(settings, "scale", 3.0), settings)


def test_an_attribute_that_nothing_reads_causes_no_new_trace():
    settings, traces = types.SimpleNamespace(scale=2.0, clock=0), []
    compiled = tn.jit(lambda x: (traces.append(None), x * settings.scale))
    compiled(X)
    count = len(traces)
    settings.clock += 1
    compiled(X)
    assert len(traces) == count


GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.normal(size=2),
        lambda: np.random.default_rng().random(2),
        lambda: GENERATOR.random(2),
        random.random,
        lambda: np.random.random() < 1e-12,
        lambda: GENERATOR.random() < 1e-12,
        time.perf_counter_ns,
    ],
)
def test_a_random_draw_is_never_frozen(draw):
    with pytest.raises(tn.TraceError, match=r"draws random numbers .* ctx\.normal"):
        tn.jit(lambda x: x + draw())(X)


def test_a_generator_seeded_inside_is_a_constant():
    def function(x):
        return x + np.random.default_rng(0).random(2)

    assert tn.jit(function)(X).tolist() == function(X).tolist()


def test_the_context_draws_the_same_numbers_compiled():
    def draw(ctx):
        return ctx.child("a").uniform((3, 5))

    for seed in (0, 1):
        ctx = tn.Context(training=True, key=seed)
        np.testing.assert_array_equal(tn.jit(draw)(ctx), draw(ctx), strict=True)


def test_storing_an_array_outside_is_refused():
    log, latest, total = ["start"], {}, 0

    def function(x):
        nonlocal total
        log.append(x.sum())
        latest["x"] = x
        total += x.sum()
        return x

    with pytest.raises(tn.TraceError, match="stores an array outside its results"):
        tn.jit(function)(ones(2))
