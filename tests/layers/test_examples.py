"""The examples that show the kit. The longer ones run here at a small size."""

import numpy as np
import pytest

import typednn as tn
from examples import char_transformer, gan, mnist_cnn, pinn, resnet18, vae
from tests.layers.support import ENGINES, assert_close, normal


def test_the_cnn_reads_digits():
    assert mnist_cnn.main(["--epochs", "2"]) > 0.93


def test_the_transformer_learns_a_text_and_samples_from_one_trace(tmp_path, capsys, monkeypatch):
    file, traces, predict = tmp_path / "text", [], tn.predict
    file.write_text("größer → kleiner. " * 300, encoding="utf-8-sig")
    monkeypatch.setattr(tn, "predict", lambda *args: traces.append(1) or predict(*args))
    options = "--context 16 --dim 32 --blocks 1 --epochs 8 --length 40 --temperature 0"
    assert char_transformer.main([str(file), *options.split()]) < 0.3
    assert "\ngrößer → kleiner. größer" in capsys.readouterr().out  # no byte-order mark
    assert 1 <= len(traces) <= 2  # a user's function is traced twice, to see that it repeats


def test_the_vae_beats_a_model_that_ignores_its_code():
    history = vae.main(["--epochs", "15"])
    p = vae.blobs(2048, np.random.default_rng(0)).mean(axis=0).clip(1e-6)
    independent_pixels = -(p * np.log(p) + (1 - p) * np.log(1 - p)).sum()
    assert history["loss"][-1] < independent_pixels / 2


def test_the_physics_informed_network_solves_its_equation():
    assert pinn.main() < 0.01


def test_the_gan_draws_the_whole_circle():
    x, y = gan.main().T
    assert np.abs(np.hypot(x, y) - 1).mean() < 0.1
    assert np.histogram(np.arctan2(y, x), 8)[0].min() > len(x) / 16


@pytest.mark.peers
@pytest.mark.parametrize("engine", ENGINES)
def test_resnet_matches_pytorch_on_the_published_weights(engine):
    weights, images = resnet18.published_weights(), normal(2, 224, 224, 3)
    logits = tn.predict(resnet18.resnet18(weights), images, engine=engine)
    assert_close(logits, resnet18.pytorch_logits(weights, images), 1e-4)
