"""What users' code gets from typednn's own annotations, with no plugin, in mypy and in pyright."""

import json
import subprocess
import sys

import pytest

from tests.mypy_plugin import harness

PROGRAM = """
from typing import assert_type

import numpy as np

import typednn as tn
from typednn import Linear, ReLU, Sequential, Tanh, TrainState

Model = Sequential[Linear, ReLU, Linear]


def use(x: tn.Array, y: tn.Array) -> None:
    model = tn.sequential(Linear.init(2, 8, rng=0), ReLU(), Linear.init(8, 3, rng=0))
    assert_type(model, Model)
    assert_type(model.layers[0].weight, np.ndarray)
    print(model.layers[1].weight)  # E: a ReLU has none

    assert_type(tn.mlp([2, 8, 3], rng=0).layers[0].weight, np.ndarray)
    assert_type(tn.mlp([2, 8, 3], activation=Tanh(), rng=0).layers[-1], Linear)
    assert_type(tn.mlp((2, 8, 3), rng=0), Model)
    assert_type(tn.mlp((2, 8, 3), activation=Tanh(), rng=0), Sequential[Linear, Tanh, Linear])
    assert_type(tn.Residual(model).layer, Model)
    assert_type(tn.concat(model, Tanh()).branches[1], Tanh)
    assert_type(tn.LSTM.init(2, 8, rng=0), tn.LSTM)

    outputs, cache = tn.forward(model, x)
    assert_type(outputs, np.ndarray)
    grad_x, grads = tn.backward(model, cache, outputs)
    assert_type(grad_x, np.ndarray)
    assert_type(grads, Model)
    assert_type(tn.predict(model, x), np.ndarray)
    assert_type(tn.map_leaves(np.copy, model), Model)
    assert_type(tn.with_leaves(model, {}), Model)
    assert_type(tn.leaves(model), dict[str, np.ndarray])

    _, relu_cache = tn.forward(ReLU(), x)
    _, other_cache = tn.forward(tn.sequential(Tanh()), x)
    model.layers[0].backward(relu_cache, x)  # E: another layer's cache
    tn.backward(model.layers[0], relu_cache, x)  # E: another layer's cache
    tn.backward(model, other_cache, x)  # E: another model's cache
    tn.backward(model, None, x)  # E: no cache

    state = TrainState.init(model, tn.CrossEntropy(), tn.Adam(0.01))
    assert_type(state.model, Model)
    assert_type(tn.apply_gradients(state, grads).model, Model)
    assert_type(tn.train_step(state, x, y), tuple[TrainState[Model], np.ndarray])
    assert_type(tn.jit(tn.train_step)(state, x, y)[0].model, Model)
    assert_type(tn.train_epoch(state, x, y), tuple[TrainState[Model], float])
    assert_type(tn.fit(state, x, y)[0].model, Model)
    assert_type(tn.fit(state, x, y, step=tn.train_step)[0].model, Model)
    assert_type(tn.fit(state, x, y)[1]["loss"], list[float])
    assert_type(tn.evaluate(model, state.loss, x, y), dict[str, float])

    assert_type(tn.load("run", TrainState[Model]).model, Model)
    assert_type(tn.load("layer", Linear), Linear)
"""


@pytest.fixture
def program(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    return tmp_path / "program.py"


def test_mypy(program):
    harness.configure(program.parent, plugins="")
    reports = harness.run(program.parent, program)
    assert {report.line for report in reports} == set(harness.planted(program)), reports


def test_pyright(program):
    settings = {"extraPaths": [str(harness.ROOT)], "typeCheckingMode": "standard"}
    (program.parent / "pyrightconfig.json").write_text(json.dumps(settings))
    command = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable]
    done = subprocess.run(command, cwd=program.parent, capture_output=True, text=True, check=False)
    found = json.loads(done.stdout)["generalDiagnostics"]
    errors = {one["range"]["start"]["line"] + 1: one["message"] for one in found}
    assert set(errors) == set(harness.planted(program)), errors
