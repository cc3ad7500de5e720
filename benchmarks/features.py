"""Each feature through each way in, to show where one lags behind the rest."""

import functools
import timeit

import numpy as np

import typednn as tn
from benchmarks.report import microseconds, row, table


def _models(width: int):
    """Each feature's model, and a function from a number of rows to its inputs."""
    rng = np.random.default_rng(0)

    def mlp(*middle, dtype=np.float32):
        first = tn.Linear.init(width, width, rng=rng, dtype=dtype)
        model = tn.sequential(first, *middle, tn.Linear.init(width, 10, rng=rng, dtype=dtype))
        return model, lambda rows: rng.standard_normal((rows, width), dtype)

    def sequences(*layers):
        model = tn.sequential(*layers, tn.GlobalAvgPool(), tn.Linear.init(width, 10, rng=rng))
        return model, lambda rows: rng.standard_normal((rows, 12, width), np.float32)

    def images(*layers):
        model = tn.sequential(*layers, tn.GlobalAvgPool(), tn.Linear.init(width // 4, 10, rng=rng))
        return model, lambda rows: rng.standard_normal((rows, 12, 12, width // 4), np.float32)

    convolution = functools.partial(tn.Conv2d.init, width // 4, width // 4, 3, padding=1, rng=rng)
    embedding = sequences(tn.Embedding.init(50_000, width, rng=rng))[0]
    return {
        "ReLU": mlp(tn.ReLU()),
        "GELU": mlp(tn.GELU()),
        "dropout": mlp(tn.ReLU(), tn.Dropout(0.2)),
        "BatchNorm": mlp(tn.BatchNorm.init(width), tn.ReLU()),
        "LayerNorm": mlp(tn.LayerNorm.init(width), tn.ReLU()),
        "float64": mlp(tn.Tanh(), dtype=np.float64),
        "50,000-row embedding": (embedding, lambda rows: rng.integers(50_000, size=(rows, 12))),
        "GRU": sequences(tn.GRU.init(width, width, rng=rng)),
        "causal attention": sequences(tn.MultiHeadAttention.init(width, 4, causal=True, rng=rng)),
        "strided conv, BatchNorm": images(
            convolution(), tn.BatchNorm.init(width // 4), convolution(stride=2)
        ),
        "depthwise conv, max pool": images(
            convolution(groups=width // 4), tn.MaxPool2d(3, stride=2)
        ),
    }


def _ways(state, x, y, batch):
    """Each way in, and how many batches one call of it takes."""
    steps, step = len(x) // batch, tn.jit(tn.train_step)
    held_out = x[: len(x) // 4], y[: len(x) // 4]
    return [
        (lambda: tn.train_step(state, x[:batch], y[:batch]), 1),
        (lambda: step(state, x[:batch], y[:batch]), 1),
        (lambda: tn.train_epoch(state, x, y, batch_size=batch), steps),
        (lambda: tn.fit(state, x, y, epochs=3, batch_size=batch, validation=held_out), 3 * steps),
        (lambda: tn.evaluate(state.model, state.loss, x, y), steps),
        (lambda: tn.predict(state.model, x), steps),
    ]


def features(options) -> None:
    """Dropout, BatchNorm, embeddings, float64 and more through each way in."""
    ways = (
        "plain call",
        "`jit`",
        "`train_epoch`, shuffled",
        "`fit`, validated",
        "`evaluate`",
        "`predict`",
    )
    for width, batch, steps in ((24, 20, 200), (200, 150, 24)):
        table(f"µs for each batch of {batch}, width {width}, Adam", "feature", *ways)
        for name, (model, inputs) in _models(width).items():
            if options.only and not any(word in name for word in options.only):
                continue
            state = tn.TrainState.init(model, tn.CrossEntropy(), tn.Adam())
            x, y = inputs(batch * steps), np.arange(batch * steps) % 10
            cells = []
            for way, batches in _ways(state, x, y, batch):
                way()
                calls = max(1, int(0.03 / timeit.timeit(way, number=1)))
                seconds = np.median(timeit.repeat(way, number=calls, repeat=options.rounds))
                cells.append(microseconds(seconds / calls / batches))
            row(name, *cells)
