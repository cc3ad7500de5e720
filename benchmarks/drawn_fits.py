"""Fits of every kind, drawn at random, each just long enough to take scikit-learn over `--seconds`.

Compiling is hardest to repay in a short fit.
"""

import importlib
import math
import time
import warnings
from typing import NamedTuple

import numpy as np

from benchmarks.estimators import LIBRARIES, in_a_new_process, median_seconds, text_matrix
from benchmarks.report import ratio, row, table

_FITS = 40


class Fit(NamedTuple):
    rows: int
    features: int
    words: int  # stored in a typical row of a sparse matrix; 0 for a dense one
    task: str
    outputs: int
    dtype: str
    settings: dict

    def __str__(self):
        settings = self.settings
        sizes = "-".join(map(str, [self.features, *settings["hidden_layer_sizes"], self.outputs]))
        parts = [sizes, self.task, f"{self.rows} rows", f"batch {settings['batch_size']}"]
        parts += [settings["activation"], settings["solver"], self.dtype]
        parts += ["sparse"] * bool(self.words) + ["early stopping"] * settings["early_stopping"]
        return ", ".join(parts)

    def data(self):
        rng, dtype = np.random.default_rng(0), np.dtype(self.dtype).type
        if self.words:
            x, _ = text_matrix(self.rows, self.features, self.words, dtype)
        else:
            x = rng.standard_normal((self.rows, self.features), dtype)
        scores = x[:, :4] @ rng.standard_normal((4, self.outputs))
        scores += rng.standard_normal(scores.shape)
        if self.task == "classes":
            return x, scores.argmax(axis=1)
        return x, (scores > 0).astype(int) if self.task == "labels" else scores.astype(dtype)

    def rough_epoch_seconds(self):
        sizes = [self.words or self.features, *self.settings["hidden_layer_sizes"], self.outputs]
        products = np.dot(sizes[1:], sizes[:-1])
        weights = products + (self.features - sizes[0]) * sizes[1]
        steps = math.ceil(self.rows / self.settings["batch_size"])
        return self.rows * (6e-11 * products + 6e-9 * sum(sizes)) + steps * (
            2e-4 + 1.5e-8 * weights
        )


def _draw(rng):
    def size(low, high):
        return int(math.exp(rng.uniform(math.log(low), math.log(high))))

    def one_of(*options):
        return options[rng.integers(len(options))]

    while True:
        settings = {
            "hidden_layer_sizes": [size(16, 2500) for _ in range(one_of(0, 1, 1, 1, 2, 2, 3, 6))],
            "batch_size": one_of(200, size(16, 20_000), size(400, 8000)),
            "activation": one_of("relu", "relu", "tanh", "logistic", "identity"),
            "solver": one_of("adam", "sgd"),
            "early_stopping": one_of(False, False, False, True),
        }
        rows = settings["batch_size"] * one_of(1, rng.uniform(1, 4), rng.uniform(1, 40))
        rows = int(1.12 * rows + 30 if settings["early_stopping"] else rows)
        features, words = (
            (size(300, 50_000), size(5, 200)) if rng.random() < 0.2 else (size(4, 4000), 0)
        )
        task = one_of("classes", "classes", "classes", "regression", "regression", "labels")
        outputs = one_of(1 if task == "regression" else 2, 3, 10, size(2, 1000))
        fit = Fit(
            rows, features, words, task, outputs, one_of("float64", "float64", "float32"), settings
        )
        widest = max(words or features, *settings["hidden_layer_sizes"], outputs)
        if fit.rough_epoch_seconds() < 1.5 and rows * widest < 4e7:
            return fit


def _seconds(library, fit, epochs):
    warnings.simplefilter("ignore")
    module = importlib.import_module(library)
    kind = module.MLPRegressor if fit.task == "regression" else module.MLPClassifier
    estimator = kind(
        max_iter=epochs,
        n_iter_no_change=np.inf,
        learning_rate_init=1e-4,
        random_state=0,
        **fit.settings,
    )
    x, y = fit.data()
    start = time.perf_counter()
    estimator.fit(x, y)
    return time.perf_counter() - start


def _epochs(fit, seconds):
    epochs = math.ceil(0.3 / fit.rough_epoch_seconds())
    for _ in range(2):
        epochs = math.ceil(epochs * 1.15 * seconds / _seconds(LIBRARIES[0], fit, epochs))
    return epochs


def drawn_fits(options) -> None:
    """the estimators on random fits, by default of about a second"""
    title = f"Drawn fits (seed {options.seed}), in seconds, compiling included"
    table(title, "number", "fit", "epochs", "scikit-learn", "typednn", "ratio")
    ratios, target = [], 1 if options.seconds >= 5 else 0.7
    for number in map(int, options.only or range(_FITS)):
        fit = _draw(np.random.default_rng([options.seed, number]))
        epochs = in_a_new_process(_epochs, fit, options.seconds)
        rounds = options.rounds if options.only else min(options.rounds, 3)
        theirs, ours = median_seconds(rounds, _seconds, fit, epochs)
        ratios.append(theirs / ours)
        row(number, fit, epochs, f"{theirs:.2f}", f"{ours:.2f}", ratio(ratios[-1], target))
    quartiles = map(ratio, np.quantile(ratios, [0, 0.25, 0.5, 0.75, 1]))
    table("Their ratios", "lowest", "lower quartile", "median", "upper quartile", "highest")
    row(*quartiles)
