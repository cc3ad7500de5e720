"""Our scikit-learn estimators against its own. Each timing has a new process, and so compiles."""

import importlib
import itertools
import multiprocessing
import statistics
import time
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from scipy import sparse
from sklearn import datasets
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import StandardScaler

from benchmarks.report import microseconds, ratio, row, table

LIBRARIES = "sklearn.neural_network", "typednn.sklearn"
GRID = {"alpha": [1e-5, 1e-4, 1e-3, 1e-2], "learning_rate_init": [1e-3, 3e-3, 1e-2]}


def _digits():
    x, y = datasets.load_digits(return_X_y=True)
    return x / 16, y


def _dense(rows, features, dtype=np.float64):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, features), dtype)
    return x, (x @ rng.standard_normal((features, 10))).argmax(axis=1)


def text_matrix(rows, features, words, dtype=np.float64):
    """Documents of very different lengths, with a few common words and many rare ones."""
    rng = np.random.default_rng(0)
    lengths = np.ceil(words * rng.lognormal(-0.5, 1, rows)).astype(int)
    columns = (features ** rng.random(lengths.sum())).astype(int)
    owners = np.repeat(np.arange(rows), lengths)
    x = sparse.csr_array((1 / np.sqrt(lengths[owners]), (owners, columns)), (rows, features), dtype)
    return x, (x @ rng.standard_normal((features, 10))).argmax(axis=1)


def _sparse_digits():
    x, y = _digits()
    return sparse.csr_array(x), y


# Each fit's data and settings. None stops early, so both libraries do the same work.
FITS = {
    "digits": (_digits, {"max_iter": 200}),
    "digits, batches of 8": (_digits, {"max_iter": 40, "batch_size": 8}),
    "digits, early stopping": (_digits, {"max_iter": 300, "early_stopping": True}),
    "100 rows": (lambda: _dense(100, 4), {"max_iter": 5000}),
    "100 rows, invscaling": (
        lambda: _dense(100, 4),
        {"max_iter": 5000, "solver": "sgd", "learning_rate": "invscaling"},
    ),
    "200,000 x 20": (lambda: _dense(200_000, 20), {"max_iter": 3}),
    "200,000 x 20, float32": (lambda: _dense(200_000, 20, np.float32), {"max_iter": 4}),
    "10,000 x 784": (lambda: _dense(10_000, 784), {"max_iter": 10}),
    "10,000 x 784, float32": (lambda: _dense(10_000, 784, np.float32), {"max_iter": 20}),
    "hidden 1024, 1024": (
        lambda: _dense(4096, 256),
        {"max_iter": 3, "hidden_layer_sizes": (1024, 1024), "batch_size": 1024},
    ),
    "hidden 1024, 1024, float32": (
        lambda: _dense(4096, 256, np.float32),
        {"max_iter": 6, "hidden_layer_sizes": (1024, 1024), "batch_size": 1024},
    ),
    "hidden 900": (
        lambda: _dense(3000, 700),
        {"max_iter": 9, "hidden_layer_sizes": (900,), "batch_size": 1500},
    ),
    "sparse digits": (_sparse_digits, {"max_iter": 150}),
    "text, 2,000 words": (lambda: text_matrix(5000, 2000, 100), {"max_iter": 20}),
    "text, 20,000 words": (lambda: text_matrix(5000, 20_000, 100), {"max_iter": 2}),
    "text, 20,000 words, float32": (
        lambda: text_matrix(5000, 20_000, 100, np.float32),
        {"max_iter": 4},
    ),
}

# The data of each call on a fitted estimator.
CALLS = {
    "1 x 64": lambda: _dense(1, 64),
    "200 x 784": lambda: _dense(200, 784),
    "50,000 x 784": lambda: _dense(50_000, 784),
    "1 text, 100,000 words": lambda: text_matrix(1, 100_000, 100),
}


def _seconds(library, name):
    warnings.simplefilter("ignore")
    kind = importlib.import_module(library).MLPClassifier
    if name in FITS:
        data, settings = FITS[name]
        estimator = kind(n_iter_no_change=np.inf, random_state=0, **settings)
    else:
        data, estimator = _digits, GridSearchCV(kind(random_state=0), GRID, cv=3)
    x, y = data()
    start = time.perf_counter()
    estimator.fit(x, y)
    return time.perf_counter() - start


def _call_seconds(library, method, name):
    x, y = CALLS[name]()
    estimator = importlib.import_module(library).MLPClassifier(random_state=0)
    estimator.partial_fit(x, y, classes=range(10))
    arguments = (x, y) if method == "partial_fit" else (x,)
    timer = timeit.Timer(lambda: getattr(estimator, method)(*arguments))
    count, _ = timer.autorange()
    return statistics.median(timer.repeat(5, count)) / count


def in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def median_seconds(rounds, function, *arguments):
    """scikit-learn's and ours, which take turns. `function` takes the library first."""
    times = [
        [in_a_new_process(function, library, *arguments) for library in LIBRARIES]
        for _ in range(rounds)
    ]
    return np.median(times, axis=0)


def _scores(library, name):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    module = importlib.import_module(library)
    kind, y = (
        (module.MLPRegressor, y / y.std()) if name == "diabetes" else (module.MLPClassifier, y)
    )
    scores = []
    for seed in range(5):
        x_train, x_test, y_train, y_test = train_test_split(x, y, random_state=seed)
        scale = StandardScaler().fit(x_train).transform
        with warnings.catch_warnings(action="ignore"):
            model = kind(random_state=seed).fit(scale(x_train), y_train)
        scores.append(model.score(scale(x_test), y_test))
    return f"{statistics.mean(scores):.3f} ± {statistics.stdev(scores):.3f}"


def estimators(options) -> None:
    """MLPClassifier and MLPRegressor against scikit-learn's"""
    fits = [name for name in ["grid search", *FITS] if name in (options.only or [name])]
    if fits:
        table("Fitting, in seconds, compiling included", "fit", "scikit-learn", "typednn", "ratio")
    for name in fits:
        theirs, ours = median_seconds(min(options.rounds, 3), _seconds, name)
        row(name, f"{theirs:.2f}", f"{ours:.2f}", ratio(theirs / ours, 0.7 if name in FITS else 3))
    if not options.only or "calls" in options.only:
        table("Repeated calls, in µs", "method", "data", "scikit-learn", "typednn", "ratio")
        for call in itertools.product(("predict_proba", "partial_fit"), CALLS):
            theirs, ours = median_seconds(1, _call_seconds, *call)
            row(*call, microseconds(theirs), microseconds(ours), ratio(theirs / ours))
    if not options.only or "scores" in options.only:
        table("Held-out accuracy or R², over five seeds", "data", "scikit-learn", "typednn")
        for name in ("digits", "wine", "breast_cancer", "diabetes"):
            row(name, *(_scores(library, name) for library in LIBRARIES))
