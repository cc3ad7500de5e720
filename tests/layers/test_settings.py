"""Senseless settings get an error that names the argument."""

import numpy as np
import pytest

import typednn as tn
from tests.layers.support import normal

LINEAR = tn.Linear.init(4, 3, rng=0)
SENSELESS = [
    ("rate", lambda: tn.Dropout(1.5)),
    ("rate", lambda: tn.Dropout(-0.1)),
    ("rate", lambda: tn.Dropout(float("nan"))),
    ("negative_slope", lambda: tn.LeakyReLU(-1)),
    ("approximate", lambda: tn.GELU("fast")),
    ("beta", lambda: tn.Softplus(0)),
    ("in_features", lambda: tn.Linear.init(0, 3, rng=0)),
    ("dtype", lambda: tn.LayerNorm.init(3, dtype=int)),
    ("vocab", lambda: tn.Embedding.init(0, 3, rng=0)),
    ("dim", lambda: tn.Embedding.init(5, 2.5, rng=0)),
    ("length", lambda: tn.PositionEmbedding.init(-1, 3, rng=0)),
    ("heads", lambda: tn.MultiHeadAttention.init(10, 3, rng=0)),
    ("heads", lambda: tn.transformer_block(8, 0, 16, rng=0)),
    ("hidden", lambda: tn.transformer_block(8, 2, 0, rng=0)),
    ("dropout", lambda: tn.MultiHeadAttention.init(4, 2, dropout=2, rng=0)),
    ("hidden_size", lambda: tn.LSTM.init(3, 0, rng=0)),
    ("gates", lambda: tn.GRU(normal(2, 8), normal(2, 8))),
    ("kernel_size", lambda: tn.Conv2d.init(1, 2, 0, rng=0)),
    ("kernel_size", lambda: tn.Conv2d.init(1, 2, (1, 2, 3), rng=0)),
    ("kernel_size", lambda: tn.forward(tn.Conv2d.init(1, 2, 5, rng=0), normal(1, 4, 9, 1))),
    (
        "kernel_size",
        lambda: tn.forward(tn.Conv1d.init(1, 2, 3, dilation=2, rng=0), normal(1, 4, 1)),
    ),
    ("stride", lambda: tn.Conv1d.init(1, 2, 3, stride=0, rng=0)),
    ("stride", lambda: tn.Conv2d.init(1, 2, 3, stride=2, padding="same", rng=0)),
    ("padding", lambda: tn.Conv2d.init(1, 2, 3, padding=-1, rng=0)),
    ("padding", lambda: tn.Conv2d.init(1, 2, 3, padding="causal", rng=0)),
    ("padding", lambda: tn.ConvTranspose2d.init(1, 2, 3, padding="same", rng=0)),
    ("dilation", lambda: tn.Conv2d.init(1, 2, 3, dilation=0, rng=0)),
    ("groups", lambda: tn.Conv2d.init(3, 4, 3, groups=2, rng=0)),
    ("groups", lambda: tn.ConvTranspose2d.init(4, 3, 3, groups=2, rng=0)),
    ("output_padding", lambda: tn.ConvTranspose2d.init(1, 2, 3, output_padding=1, rng=0)),
    ("size", lambda: tn.MaxPool2d(0)),
    ("size", lambda: tn.forward(tn.AvgPool2d(3), normal(1, 2, 2, 1))),
    ("padding", lambda: tn.MaxPool2d(2, padding=2)),
    ("groups", lambda: tn.GroupNorm.init(3, 4)),
    ("momentum", lambda: tn.BatchNorm.init(3, momentum=1.1)),
    ("eps", lambda: tn.LayerNorm.init(3, eps=-1)),
    ("eps", lambda: tn.RMSNorm.init(3, eps=0)),
    ("shape", lambda: tn.Reshape((-1, -1))),
    ("branches", tn.concat),
    ("shortcut", lambda: tn.Residual(LINEAR)),
    ("backwards", lambda: tn.Bidirectional(tn.GRU.init(2, 3, rng=0), tn.GRU.init(2, 4, rng=0))),
    ("label_smoothing", lambda: tn.CrossEntropy(label_smoothing=1.5)),
    ("class_weight", lambda: tn.CrossEntropy(class_weight=[1, -1])),
    ("pos_weight", lambda: tn.BinaryCrossEntropy(pos_weight=np.inf)),
    ("delta", lambda: tn.Huber(0)),
    ("lr", lambda: tn.SGD(-0.1)),
    ("lr", lambda: tn.Lion(float("nan"))),
    ("momentum", lambda: tn.SGD(0.1, momentum=1)),
    ("nesterov", lambda: tn.SGD(0.1, nesterov=True)),
    ("betas", lambda: tn.Adam(betas=(0.9, 1))),
    ("betas", lambda: tn.AdamW(betas=(0.9,))),
    ("weight_decay", lambda: tn.AdamW(weight_decay=-1)),
    ("alpha", lambda: tn.RMSProp(alpha=2)),
    ("lr_decay", lambda: tn.Adagrad(lr_decay=-1)),
    ("ns_steps", lambda: tn.Muon(ns_steps=0)),
    ("adjust_lr_fn", lambda: tn.Muon(adjust_lr_fn="other")),
    ("max_norm", lambda: tn.ClipByGlobalNorm(tn.Adam(), 0)),
    ("steps", lambda: tn.Accumulate(tn.Adam(), 0)),
    ("step_size", lambda: tn.StepDecay(0.1, 0)),
    ("gamma", lambda: tn.ExponentialDecay(0.1, -1)),
    ("steps", lambda: tn.CosineDecay(0.1, 2.5)),
    ("lr", lambda: tn.Warmup(-1, 5)),
    ("pct_start", lambda: tn.OneCycle(0.1, 10, pct_start=30)),
]


@pytest.mark.parametrize(("name", "build"), SENSELESS, ids=[name for name, _ in SENSELESS])
def test_the_argument_is_named(name, build):
    with pytest.raises(ValueError, match=rf"\b{name}\b"):
        build()


@pytest.mark.parametrize(
    "build",
    [tn.Residual, tn.Frozen, tn.concat, lambda layer: tn.Bidirectional(LINEAR, layer)],
)
def test_a_class_is_not_a_layer(build):
    with pytest.raises(TypeError, match=r"did you mean ReLU\(\)"):
        build(tn.ReLU)


def test_one_layer_cannot_read_both_ways():
    layer = tn.GRU.init(2, 3, rng=0)
    with pytest.raises(ValueError, match="the same GRU"):
        tn.Bidirectional(layer, layer)


def test_channels_that_do_not_chain_are_refused_before_any_data():
    with pytest.raises(tn.ShapeError, match=r'layers\[2\] \(Conv2d\): axis "in" is 8 in x, but 6'):
        tn.sequential(
            tn.Conv2d.init(1, 8, 3, rng=0),
            tn.MaxPool2d(2),
            tn.Conv2d.init(6, 4, 3, groups=2, rng=0),
        )
    with pytest.raises(tn.ShapeError, match=r"Did you mean Linear.init\(5, 3\)"):
        tn.sequential(tn.concat(tn.Linear.init(2, 2, rng=0), tn.Linear.init(2, 3, rng=0)), LINEAR)


def test_a_residual_never_broadcasts():
    layer = tn.Residual(tn.Conv1d.init(2, 2, 3, rng=0))
    with tn.checks(False), pytest.raises(tn.ShapeError, match=r"\(1, 1, 2\), cannot be added"):
        tn.forward(layer, normal(1, 3, 2))
