"""Compiled training does what the Python does, however that reads or changes its settings."""

import argparse
import collections
import contextvars
import functools
import itertools
import os
import random
import threading
import types
import warnings

import numpy as np
import pandas as pd
import pytest

import typednn as tn
from tests.reference import (
    assert_trees_close,
    on_each_engine,
    ones,
    reference_data,
    reference_state,
    run_python,
)
from tests.training.layers import Apply, state_with

X, Y = reference_data(64)
may_fall_back = pytest.mark.filterwarnings("ignore:running on NumPy")


class Slotted:
    __slots__ = ("value",)


class Hidden:
    def __init__(self):
        self._values = {"value": None}

    def __getattr__(self, name):
        return self._values[name]


def attribute(holder):
    return (lambda: holder.value), functools.partial(setattr, holder, "value")


def item(holder, key):
    return (lambda: holder[key]), functools.partial(holder.__setitem__, key)


def cell(_):
    value = None

    def write(new):
        nonlocal value
        value = new

    return (lambda: value), write


def in_globals(_):
    scope = {"__name__": "settings"}
    exec("def read(): return VALUE\ndef write(new):\n global VALUE\n VALUE = new", scope)
    return scope["read"], scope["write"]


def by_vars(_):
    config = argparse.Namespace()
    return (lambda: dict(**vars(config))["value"]), functools.partial(setattr, config, "value")


def by_built_name(_):
    config = types.SimpleNamespace()
    return (lambda: getattr(config, "".join(["val", "ue"]))), attribute(config)[1]


def in_a_long_list(_):
    configs = [types.SimpleNamespace(value=1) for _ in range(300)]
    return (lambda: configs[0].value), attribute(configs[0])[1]


def behind_getattr(_):
    config = Hidden()
    return (lambda: config.value), item(config._values, "value")[1]


def in_a_default(_):
    def read(value=None):
        return value

    return read, lambda new: setattr(read, "__defaults__", (new,))


def in_a_context(_):
    variable = contextvars.ContextVar("value")
    return (lambda: variable.get()), variable.set  # noqa: PLW0108


def in_a_frame(_):
    frame = pd.DataFrame({"value": [1.0]})
    return (lambda: float(frame.iloc[0, 0])), item(frame.iloc, (0, 0))[1]


def in_the_environment(_):
    def write(new):
        os.environ["TYPEDNN_TEST_SETTING"] = str(new)

    return (lambda: float(os.environ["TYPEDNN_TEST_SETTING"])), write


def in_a_file(folder):
    file = folder / "setting"
    return (lambda: float(file.read_text())), lambda new: file.write_text(str(new))


def in_an_array(_):
    array = np.zeros(3)
    return (lambda: float(array[1])), item(array, 1)[1]


def in_a_cache(_):
    settings = functools.cache(lambda: types.SimpleNamespace(value=None))
    return (lambda: settings().value), lambda new: setattr(settings(), "value", new)


# Each gives a function that reads a setting, and one that writes it.
PLACES = {
    **{
        place.__name__: place
        for place in [
            *(cell, in_globals, by_vars, by_built_name, in_a_long_list, behind_getattr),
            *(in_a_default, in_a_context, in_a_frame, in_the_environment, in_a_file, in_an_array),
            in_a_cache,
        ]
    },
    "dict": lambda _: item({}, "value"),
    "deque": lambda _: item(collections.deque([0]), 0),
    "chain": lambda _: item(collections.ChainMap({}), "value"),
    "slot": lambda _: attribute(Slotted()),
    "class": lambda _: attribute(type("Config", (), {})),
    "module": lambda _: attribute(types.ModuleType("config")),
    "function": lambda _: attribute(lambda: None),
    "thread": lambda _: attribute(threading.local()),
}
in_each_place = pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("TYPEDNN_TEST_SETTING", "1")


@tn.record
class ScaledLoss:
    read: object

    def forward(self, outputs, targets):
        return tn.CrossEntropy().forward(outputs * self.read(), targets)

    def backward(self, cache):
        return tn.CrossEntropy().backward(cache) * self.read()


def run_that_reads(part, read):
    """A state and a step, of which `part` calls `read`."""
    model, step = reference_state().model, None
    if part == "step":
        return reference_state(), lambda state, x, y: tn.train_step(state, x * read(), y)
    if part == "layer":
        return state_with(Apply(lambda x, ctx: x * read())), step
    if part == "loss":
        return tn.TrainState.init(model, ScaledLoss(read), tn.SGD(0.1)), step
    return reference_state(tn.SGD(lambda step: 0.05 * read() + 0 * step)), step


@may_fall_back
@pytest.mark.parametrize("seed", range(120))
def test_fit_is_the_same_on_both_engines_whatever_python_does(seed, tmp_path):
    def run(engine):
        draw = random.Random(seed)
        name = list(PLACES)[seed % len(PLACES)]
        part = draw.choice(["step", "layer", "loss", "schedule"])
        writer = draw.choice(["caller", "callback", "metric", "source", "itself", "itself"])
        if (writer, name) == ("itself", "in_a_file"):  # no trace can see that
            writer = "callback"
        read, write = PLACES[name](tmp_path)

        def change():
            write(read() % 1.5 + 0.25)

        def source():
            for start in range(0, 64, 16):
                change()
                yield X[start : start + 16], Y[start : start + 16]

        def metric(outputs, targets):
            change()
            return 0

        write(1.0)
        state, step = run_that_reads(
            part, (lambda: change() or read()) if writer == "itself" else read
        )
        options = {
            "callback": {"callback": lambda *_: change()},
            "metric": {"metrics": [metric]},
        }.get(writer, {})
        options |= {"step": step, "engine": engine, "validation": draw.choice([None, (X, Y)])}
        data, histories = (source,) if writer == "source" else (X, Y), []
        for _ in range(2):
            state, history = tn.fit(state, *data, epochs=2, batch_size=16, **options)
            histories.append(np.array(list(history.values())))
            change()
        return tn.leaves(state), histories, np.asarray(read())

    assert_trees_close(run("native"), run("numpy"), 1e-4)


@in_each_place
def test_a_setting_that_changes_between_calls_is_read_by_compiled_code(place, tmp_path):
    read, write = place(tmp_path)
    model, compiled = Apply(lambda x, ctx: x * read()), tn.jit(lambda x: x * read())
    for value in (2.0, 3.0, 2.0):
        write(value)
        assert compiled(ones(1)) == value
        assert (tn.predict(model, ones(40, 1), engine="native") == value).all()
        scores = tn.evaluate(model, tn.MAE(), ones(40, 1), 0 * ones(40, 1), engine="native")
        assert scores["loss"] == value


@on_each_engine
@may_fall_back
def test_a_step_that_counts_its_calls_updates_on_every_fourth(engine):
    calls = 0

    def step(state, x, y):
        nonlocal calls
        calls += 1
        new_state, loss = tn.train_step(state, x, y)
        return new_state if calls % 4 == 0 else state, loss

    state, _ = tn.fit(
        reference_state(), *reference_data(80), batch_size=1, step=step, engine=engine
    )
    assert (state.step, calls) == (20, 80)


@on_each_engine
def test_a_sweep_over_a_namespace_gives_different_runs(engine):
    config, losses = argparse.Namespace(), set()

    def augment(x, ctx, noise):
        return x + noise * ctx.normal(x.shape)

    def step(state, x, y):
        return tn.train_step(state, augment(x, state.context(), **vars(config)), y)

    for config.noise in (0, 0.5, 1):
        losses.add(tn.train_epoch(reference_state(), X, Y, step=step, engine=engine)[1])
    assert len(losses) == 3


class Coin:
    def __init__(self):
        self.is_heads = np.random.rand() < 0.5


COUNT, cached_generator = itertools.count(), functools.cache(lambda: np.random.default_rng(0))
DRAWS = {
    "fresh generator": lambda: np.random.default_rng().random() < 0.5,
    "numpy": lambda: np.random.rand() < 0.5,
    "python": lambda: random.random() < 0.5,
    "fresh python": lambda: random.Random().random() < 0.5,
    "system": lambda: os.urandom(1)[0] < 128,
    "cached generator": lambda: cached_generator().random() < 0.5,
    "constructor": lambda: Coin().is_heads,
    "iterator": lambda: next(COUNT) % 2,
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_a_step_that_draws_takes_both_branches(draw):
    def step(state, x, y):
        new_state, loss = tn.train_step(state, x, y)
        return new_state if draw() else state, loss

    with pytest.warns(RuntimeWarning, match="running on NumPy"):
        state, _ = tn.fit(reference_state(), X, Y, batch_size=1, step=step)
    assert 0 < state.step < 64


def test_a_cache_that_is_filled_once_does_not_stop_compiling():
    table = {}

    def layer(x, ctx):
        if "scale" not in table:
            table["scale"] = np.float32(2)
        return x * table["scale"]

    options = {"epochs": 2, "batch_size": 16}
    found = tn.fit(state_with(Apply(layer)), X, Y, **options)[0]
    assert_trees_close(found, tn.fit(state_with(Apply(layer)), X, Y, **options, engine="numpy")[0])


class Trainer:
    """Its step reads none of what would be slow or impossible to watch."""

    def __init__(self, log):
        self.log, self.batches, self.scale = log, iter(range(9)), 2
        self.rows = [[row] for row in range(200_000)]

    def step(self, state, x, y):
        return tn.train_step(state, x * self.scale, y)

    def report(self):
        print(next(self.batches), len(self.rows), file=self.log)


def test_what_a_step_leaves_alone_does_not_stop_compiling(tmp_path):
    with open(tmp_path / "log", "w") as log:
        found = tn.fit(reference_state(), X, Y, step=Trainer(log).step)[0]
    assert_trees_close(found, tn.fit(reference_state(), X * 2, Y)[0])


def test_predict_runs_a_layer_that_keeps_its_inputs_once():
    kept = []
    tn.predict(Apply(lambda x, ctx: kept.append(x) or x), ones(5000, 1))
    assert [len(x) for x in kept] == [5000]


def test_a_refused_trace_takes_nothing_from_another_thread():
    log = []

    def step(state, x, y):
        other = threading.Thread(target=lambda: log.append(None))
        other.start()
        other.join()
        return tn.train_step(state, x if x.sum() > -1e9 else -x, y)

    with warnings.catch_warnings(action="ignore"):
        with pytest.raises(tn.TraceError):
            tn.jit(step)(reference_state(), X, Y)
        assert len(log) == 1
        tn.fit(reference_state(), X, Y, batch_size=8, step=step)
    assert len(log) == 9


@tn.record
class Reordering:
    def init(self, params):
        return {path: np.zeros_like(param) for path, param in params.items()}

    def update(self, params, grads, state, step):
        totals = {path: state[path] + grads[path] for path in sorted(state, reverse=True)}
        return {path: params[path] - 0.01 * total for path, total in totals.items()}, totals


@on_each_engine
def test_an_optimizer_may_reorder_its_keys(engine):
    state = expected = reference_state(Reordering())
    for rows in (slice(32), slice(32, 64)):
        expected, _ = tn.train_step(expected, X[rows], Y[rows])
    assert_trees_close(tn.fit(state, X, Y, shuffle=False, engine=engine)[0].model, expected.model)


MODULE = """
import typednn as tn

def helper(x):
    return x * {0}

def step(state, x, y):
    return state, helper(x).mean() * {0}

@tn.record
class Layer:
    @tn.checked
    def forward(self, x, ctx):
        return x * {0}, ()

    def backward(self, cache, grad):
        return grad, self
"""


def test_code_that_ipython_reloads_is_the_code_that_runs(tmp_path):
    script = f"""
        import os, pathlib
        from IPython.core.interactiveshell import InteractiveShell

        def write(factor):
            pathlib.Path("mine.py").write_text({MODULE!r}.format(factor))
            os.utime("mine.py", (2e9 + factor, 2e9 + factor))

        write(1)
        shell = InteractiveShell.instance()
        for text in ["%load_ext autoreload", "%autoreload 2", '''
        import numpy as np, typednn as tn
        from mine import Layer, helper, step
        x, fast, layer = np.ones((40, 1), np.float32), tn.jit(helper), Layer()
        model = tn.sequential(layer, tn.Linear(x[:1], x[:1] * 0))
        state = tn.TrainState.init(model, tn.MAE(), tn.SGD(1e-9))
        def show():
            losses = [tn.fit(state, x, x * 0, step=s)[1]["loss"][0] for s in (None, step)]
            outputs = fast(x), tn.predict(layer, x, engine="native")
            print(*map(round, [*losses, *map(np.mean, outputs)]))
        ''', "show()"]:
            shell.run_cell(text).raise_error()
        write(5)
        shell.run_cell("show()").raise_error()
    """
    printed = run_python("-c", script, cwd=tmp_path, IPYTHONDIR=str(tmp_path))
    assert printed.splitlines() == ["1 1 1 1", "5 25 5 5"]
