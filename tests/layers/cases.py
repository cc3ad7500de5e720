"""The table of layers. A new layer needs one row here."""

from typing import NamedTuple

import numpy as np

import typednn as tn
from tests.layers.support import normal

RNG = np.random.default_rng(0)
ROWS, STEPS, IMAGES = normal(5, 4), normal(3, 7, 4), normal(2, 9, 8, 4)
IDS = RNG.integers(6, size=(3, 7))
NARROW, NARROW_STEPS, NARROW_IMAGES = normal(5, 3), normal(3, 7, 3), normal(2, 9, 8, 3)


class Case(NamedTuple):
    layer: object
    x: np.ndarray
    wrong: np.ndarray | None = None  # an input that must be refused
    random: bool = False  # so PyTorch, or other padding, would draw other numbers
    fixed_length: bool = False  # the output's width depends on the padded length
    pytorch: object = None  # of (torch, parameters by path, x), unless `references.py` knows it


def conv1d(size, **options):
    return Case(tn.Conv1d.init(4, 8, size, rng=RNG, **options), STEPS, NARROW_STEPS)


def conv2d(size, kind=tn.Conv2d, **options):
    return Case(kind.init(4, 8, size, rng=RNG, **options), IMAGES, NARROW_IMAGES)


def transposed(size, **options):
    return conv2d(size, tn.ConvTranspose2d, **options)


def over_time(layer, **options):
    return Case(layer, STEPS, NARROW_STEPS, **options)


def pool(layer):
    return Case(layer, IMAGES, STEPS)


def linear(width=4, **options):
    return tn.Linear.init(4, width, rng=RNG, **options)


def both_ways(kind):
    return tn.Bidirectional(kind.init(4, 3, rng=RNG), kind.init(4, 3, rng=RNG))


_AS_DRAWN = {
    "linear": Case(linear(3), ROWS, NARROW),
    "linear over time": over_time(linear(3)),
    "linear without bias": over_time(linear(3, bias=False)),
    "embedding": Case(tn.Embedding.init(6, 4, rng=RNG), IDS, STEPS),
    "embedding of bytes": Case(tn.Embedding.init(300, 2, rng=RNG), (IDS * 50).astype(np.uint8)),
    "positions": Case(tn.PositionEmbedding.init(9, 4, rng=RNG), STEPS, normal(3, 10, 4)),
    "conv1d": conv1d(3),
    "conv1d strided": conv1d(3, stride=2, padding=1, groups=2),
    "conv1d same": conv1d(4, padding="same", bias=False),
    "conv1d causal": conv1d(3, padding="causal", dilation=2),
    "conv1d longer": conv1d(2, padding=2),
    "conv2d": conv2d(3),
    "conv2d pointwise": conv2d(1, stride=2, bias=False),
    "conv2d strided": conv2d(3, stride=2, padding=1),
    "conv2d uneven": conv2d((2, 3), stride=(3, 1), padding=(0, 2), dilation=(1, 2)),
    "conv2d same": conv2d((2, 3), padding="same", dilation=(1, 2), groups=2),
    "conv2d depthwise": conv2d(3, padding="valid", groups=4),
    "conv2d all at once": conv2d(3, stride=2, padding=3, dilation=2, groups=2),
    "transposed": transposed(3),
    "transposed doubling": transposed(4, stride=2, padding=1, bias=False),
    "transposed uneven": transposed((3, 2), stride=(2, 3), padding=(2, 0), output_padding=(1, 2)),
    "transposed grouped": transposed(2, stride=3, dilation=2, groups=2, output_padding=1),
    "attention": over_time(tn.MultiHeadAttention.init(4, 2, rng=RNG)),
    "attention causal": over_time(
        tn.MultiHeadAttention.init(4, 1, causal=True, bias=False, rng=RNG)
    ),
    "attention dropout": over_time(
        tn.MultiHeadAttention.init(4, 2, dropout=0.3, rng=RNG), random=True
    ),
    "lstm": over_time(tn.LSTM.init(4, 3, rng=RNG)),
    "lstm of one step": Case(tn.LSTM.init(4, 3, bias=False, rng=RNG), ROWS[:, None], ROWS),
    "gru": over_time(tn.GRU.init(4, 3, rng=RNG)),
    "gru without bias": over_time(tn.GRU.init(4, 5, bias=False, rng=RNG)),
    "bidirectional lstm": over_time(both_ways(tn.LSTM)),
    "bidirectional gru": over_time(both_ways(tn.GRU)),
    "batch norm": Case(tn.BatchNorm.init(4), ROWS, NARROW),
    "batch norm over time": over_time(tn.BatchNorm.init(4, bias=False, momentum=0.3)),
    "batch norm of images": Case(tn.BatchNorm.init(4, eps=0.1), IMAGES, NARROW_IMAGES),
    "layer norm": over_time(tn.LayerNorm.init(4)),
    "layer norm without bias": Case(tn.LayerNorm.init(4, bias=False, eps=0.1), ROWS, NARROW),
    "rms norm": over_time(tn.RMSNorm.init(4, eps=0.01)),
    "rms norm of rows": Case(tn.RMSNorm.init(4), ROWS, NARROW),
    "group norm": Case(tn.GroupNorm.init(2, 4), IMAGES, NARROW_IMAGES),
    "group norm of rows": Case(tn.GroupNorm.init(1, 4), ROWS, NARROW),
    "relu": Case(tn.ReLU(), STEPS),
    "leaky relu": Case(tn.LeakyReLU(0.2), STEPS),
    "gelu": Case(tn.GELU(), 3 * STEPS),
    "gelu tanh": Case(tn.GELU("tanh"), 3 * STEPS),
    "silu": Case(tn.SiLU(), 3 * STEPS, pytorch=lambda torch, p, x: torch.nn.SiLU()(x)),
    "tanh": Case(tn.Tanh(), STEPS),
    "sigmoid": Case(tn.Sigmoid(), 3 * STEPS),
    "softplus": Case(
        tn.Softplus(2), 3 * STEPS, pytorch=lambda torch, p, x: torch.nn.Softplus(2)(x)
    ),
    "softmax": Case(tn.Softmax(), STEPS, np.ones((), np.float32)),
    "dropout": Case(tn.Dropout(0.4), STEPS, random=True),
    "dropout of all": Case(tn.Dropout(1), STEPS),
    "flatten": Case(tn.Flatten(), IMAGES, np.ones((), np.float32), fixed_length=True),
    "reshape": Case(tn.Reshape((7, -1, 2)), STEPS, NARROW_STEPS, fixed_length=True),
    "max pool": pool(tn.MaxPool2d(2)),
    "max pool overlapping": pool(tn.MaxPool2d(3, stride=2, padding=1)),
    "max pool dilated": pool(tn.MaxPool2d((2, 3), stride=(1, 2), dilation=(2, 1))),
    "avg pool": pool(tn.AvgPool2d(2)),
    "avg pool padded": pool(tn.AvgPool2d((3, 2), stride=1, padding=1)),
    "avg pool of pixels": pool(tn.AvgPool2d(3, stride=2, padding=1, count_include_pad=False)),
    "global pool over time": Case(tn.GlobalAvgPool(), STEPS, ROWS),
    "global pool of images": Case(tn.GlobalAvgPool(), IMAGES, ROWS),
    "last step": Case(tn.LastStep(), STEPS, ROWS),
    "last step both ways": over_time(tn.LastStep(bidirectional=True)),
    "mlp": Case(tn.mlp([4, 6, 2], rng=RNG), ROWS, NARROW),
    "residual": over_time(tn.Residual(linear())),
    "residual with shortcut": over_time(
        tn.Residual(conv1d(3, stride=2, padding=1).layer, conv1d(1, stride=2).layer)
    ),
    "concat": over_time(tn.concat(linear(2), tn.Tanh(), linear(3))),
    "concat of poolings": Case(tn.concat(tn.LastStep(), tn.GlobalAvgPool()), STEPS, ROWS),
    "frozen": over_time(
        tn.sequential(linear(), tn.Frozen(tn.sequential(linear(), tn.BatchNorm.init(4))))
    ),
    "transformer block": over_time(tn.transformer_block(4, 2, 6, causal=True, rng=RNG)),
    "text classifier": Case(
        tn.sequential(
            tn.Embedding.init(6, 4, rng=RNG),
            tn.Conv1d.init(4, 4, 2, stride=2, rng=RNG),
            tn.GRU.init(4, 4, rng=RNG),
            tn.LastStep(),
            linear(2),
        ),
        IDS,
    ),
}


def _disturbed(array):
    """Gains of 1 and biases of 0 would hide mistakes."""
    return array + RNG.uniform(-0.3, 0.3, array.shape).astype(array.dtype)


CASES = {
    name: case._replace(layer=tn.map_leaves(_disturbed, case.layer))
    for name, case in _AS_DRAWN.items()
}
