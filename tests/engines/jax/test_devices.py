"""Several devices in one process. JAX fixes their number as it starts, so these run in another."""

import os

import numpy as np
import pytest

import typednn as tn
from tests.layers.support import lengths_mask, normal
from tests.reference import (
    ROOT,
    assert_trees_close,
    message_of,
    reference_data,
    reference_state,
    run_python,
)

pytestmark = pytest.mark.peers
HAS_FOUR = os.environ.get("JAX_NUM_CPU_DEVICES") == "4"


@pytest.mark.skipif(HAS_FOUR, reason="this run has four devices already")
@pytest.mark.parametrize(
    "chosen",
    [
        [__file__],
        ["tests/layers/test_contract.py", "-k", "jax and compiled"],
        ["tests/layers/test_values.py", "tests/losses", "tests/ops", "-k", "jax"],
    ],
    ids=["below", "layers", "values"],
)
def test_on_four_devices(chosen):
    pytest_ = "-m", "pytest", "-q", "-p", "no:cacheprovider", *chosen
    printed = run_python(*pytest_, cwd=ROOT, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="4")
    assert " passed" in printed


def normed():
    layers = tn.Linear.init(2, 8, rng=0), tn.BatchNorm.init(8), tn.Tanh(), tn.Dropout(0.3)
    return tn.sequential(*layers, tn.Linear.init(8, 3, rng=1)), normal(45, 2), None


def convolutional():
    layers = tn.Conv2d.init(2, 4, 3, groups=2, rng=0), tn.BatchNorm.init(4), tn.MaxPool2d(2)
    model = tn.sequential(*layers, tn.Flatten(), tn.Linear.init(16, 3, rng=1))
    return model, normal(45, 6, 6, 2), None


def sequential():
    rng = np.random.default_rng(0)
    layers = tn.Embedding.init(9, 4, rng=0), tn.transformer_block(4, 2, 8, rng=1)
    model = tn.sequential(*layers, tn.GRU.init(4, 3, rng=2), tn.LastStep())
    return model, rng.integers(9, size=(45, 5)), lengths_mask(rng.integers(1, 6, 45), 5)


@pytest.mark.skipif(not HAS_FOUR, reason="test_on_four_devices runs these")
class TestFour:
    @pytest.mark.parametrize(
        ("case", "batch_size"),
        [(normed, 16), (normed, 7), (normed, 43), (convolutional, 16), (sequential, 16)],
    )
    def test_a_run_equals_numpys_however_its_batches_divide(self, case, batch_size):
        (model, x, mask), y = case(), reference_data(45)[1]
        state = tn.TrainState.init(model, tn.CrossEntropy(), tn.SGD(0.1, momentum=0.9))
        options = {"epochs": 2, "batch_size": batch_size, "mask": mask, "validation": (x, y, mask)}
        found, history = tn.fit(state, x, y, **options, engine="jax")
        expected, scores = tn.fit(state, x, y, **options, engine="numpy")
        assert_trees_close(found, expected)
        for name, values in scores.items():
            assert history[name] == pytest.approx(values, rel=1e-5)

    @pytest.mark.parametrize("rows", [40, 37])
    def test_each_device_works_on_a_quarter_of_the_rows(self, rows, monkeypatch):
        import jax

        compiled, jit = [], jax.jit

        def spy(function, **options):
            def call(*arguments):
                compiled.append(jit(function, **options).lower(*arguments).compile())
                return compiled[-1](*arguments)

            return call if "donate_argnums" in options else jit(function, **options)

        monkeypatch.setattr(jax, "jit", spy)
        state = tn.TrainState.init(tn.mlp([2, 19, 3], rng=0), tn.CrossEntropy(), tn.SGD(0.1))
        tn.train_epoch(state, *reference_data(2 * rows), batch_size=rows, engine="jax")
        tn.predict(state.model, reference_data(rows)[0], engine="jax")
        assert len(compiled) == 2
        for program in compiled:
            assert "f32[10,19]" in program.as_text()
            assert f"f32[{rows},19]" not in program.as_text()

    def test_nan_on_one_device_reaches_the_maximum(self):
        extremes = tn.jit(lambda x: (x.max(axis=0), x.min(axis=0)), engine="jax")
        assert np.isnan(extremes(np.where(np.eye(8), np.nan, 1))).all()

    def test_a_default_device_is_the_only_one_used(self):
        import jax

        from typednn.engines.jax.devices import current_devices

        arguments = reference_state(), *reference_data(45)
        assert len(current_devices().everywhere.device_set) == 4
        on_four = tn.train_epoch(*arguments, engine="jax")[0]
        with jax.default_device(jax.devices()[2]):
            assert current_devices().everywhere.device_set == {jax.devices()[2]}
            assert_trees_close(tn.train_epoch(*arguments, engine="jax")[0], on_four)

    @pytest.mark.parametrize("batch_size", [16, 15])
    def test_the_first_bad_label_is_found_on_any_device(self, batch_size):
        x, y = reference_data(3 * batch_size)
        y[[26, 29, 40]] = 7, 8, 9
        options = {"batch_size": batch_size, "shuffle": False, "engine": "jax"}
        message = message_of(ValueError, tn.train_epoch, reference_state(), x, y, **options)
        assert "label 7 " in message
