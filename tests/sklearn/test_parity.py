"""From one seed, training follows scikit-learn's number for number."""

import inspect

import numpy as np
import pytest
from scipy import sparse
from sklearn import neural_network as theirs

from typednn import sklearn as ours

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(70, 6)) * (RNG.random((70, 6)) < 0.6)
SIGNAL = X[:, :3] + 0.5 * RNG.normal(size=(70, 3))
WEIGHTS = RNG.uniform(0, 3, 70)
TASKS = {
    "binary": ("MLPClassifier", np.where(SIGNAL[:, 0] > 0.5, "cat", "dog"), {}),
    "multiclass": ("MLPClassifier", 3 * SIGNAL.argmax(axis=1), {}),
    "multi-label": ("MLPClassifier", (SIGNAL > 0).astype(int), {}),
    "one output": ("MLPRegressor", SIGNAL[:, 0], {}),
    "multi-output": ("MLPRegressor", SIGNAL, {}),
    "counts": ("MLPRegressor", np.exp(SIGNAL / 2).astype(int), {"loss": "poisson"}),
}
SETTINGS = {
    "hidden_layer_sizes": (7, 5),
    "alpha": 0.3,
    "batch_size": 32,
    "learning_rate_init": 0.01,
    "max_iter": 8,
    "random_state": 0,
}
ATTRIBUTES = """n_iter_ t_ n_layers_ n_outputs_ n_features_in_ out_activation_ loss_ loss_curve_
    best_loss_ validation_scores_ best_validation_score_"""
on_each_task = pytest.mark.parametrize("task", TASKS)


def pair(task, **changes):
    name, y, settings = TASKS[task]
    return [getattr(module, name)(**SETTINGS | settings | changes) for module in (ours, theirs)], y


def assert_alike(found, expected, x=X):
    for name in ATTRIBUTES.split():
        assert getattr(found, name) == pytest.approx(getattr(expected, name), abs=1e-9), name
    for name in ("coefs_", "intercepts_"):
        for a, b in zip(getattr(found, name), getattr(expected, name), strict=True):
            np.testing.assert_allclose(a, b, 1e-7, 1e-9, strict=True)
    if hasattr(expected, "classes_"):
        np.testing.assert_array_equal(found.classes_, expected.classes_, strict=True)
        np.testing.assert_array_equal(found.predict(x), expected.predict(x), strict=True)
    for name in ("predict_proba", "predict_log_proba") * hasattr(expected, "classes_") or [
        "predict"
    ]:
        a, b = (getattr(mlp, name)(x) for mlp in (found, expected))
        np.testing.assert_allclose(a, b, 1e-7, 1e-9, strict=True)


@pytest.fixture(autouse=True)
def sparse_matrices_go_by_entries(monkeypatch):
    monkeypatch.setattr("typednn.sklearn.sparse._DENSE_FROM", 1)


@pytest.mark.parametrize("name", ours.__all__)
def test_the_arguments_and_defaults_are_the_same(name):
    mine, wanted = (
        [
            (p.name, p.default, p.kind)
            for p in inspect.signature(getattr(m, name)).parameters.values()
        ]
        for m in (ours, theirs)
    )
    assert mine[: len(wanted)] == wanted


@on_each_task
@pytest.mark.parametrize("weight", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array], ids=["dense", "sparse"])
def test_fit(task, weight, form, either_engine):
    both, y = pair(task)
    assert_alike(*(mlp.fit(form(X), y, weight) for mlp in both), form(X))


@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix], ids=["dense", "sparse"])
def test_early_stopping_with_weights(solver, form, either_engine):
    both, y = pair("multiclass", solver=solver, batch_size=35, early_stopping=True)
    assert_alike(*(mlp.fit(form(X), y, WEIGHTS) for mlp in both))


def test_a_fit_ends_when_it_has_converged(either_engine):
    both, y = pair("binary", tol=9, n_iter_no_change=2)
    assert_alike(*(mlp.fit(X, y) for mlp in both))
    assert both[0].n_iter_ == 4


@pytest.mark.parametrize(
    "changes",
    [
        {"activation": "identity", "shuffle": False},
        {"activation": "logistic", "hidden_layer_sizes": 4},
        {"activation": "tanh", "batch_size": "auto"},
        {"hidden_layer_sizes": ()},
        {"beta_1": 0.5, "beta_2": 0.7, "epsilon": 0.01, "learning_rate": "invscaling"},
        {"solver": "sgd"},
        {"solver": "sgd", "momentum": 0},
        {"solver": "sgd", "momentum": 1, "nesterovs_momentum": False},
        {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.2},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 1, "n_iter_no_change": 1},
        {"tol": 0.03, "n_iter_no_change": 2, "max_iter": 40},
        {"tol": 9, "n_iter_no_change": np.inf},
    ],
    ids=str,
)
def test_settings(changes):
    both, y = pair("multi-output", **changes)
    assert_alike(*(mlp.fit(X, y) for mlp in both))


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("limit", ["training.tables.PIECE_BYTES", "sklearn.sparse._DENSE_FROM"])
@pytest.mark.parametrize(
    "changes",
    [{}, {"shuffle": False}, {"batch_size": 70}, {"batch_size": 1, "max_iter": 1}],
    ids=str,
)
def test_each_way_of_feeding_batches(limit, form, changes, monkeypatch):
    monkeypatch.setattr(f"typednn.{limit}", 0)
    both, y = pair("one output", hidden_layer_sizes=2, **changes)
    x = form(X.copy())
    assert_alike(*(mlp.fit(x, y, WEIGHTS) for mlp in both))
    assert not (x != X).sum()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("shuffle", [True, False])
def test_a_last_batch_that_is_filled_up(form, shuffle, on_engine):
    on_engine("native")
    both, y = pair("one output", hidden_layer_sizes=2, batch_size=25, shuffle=shuffle)
    assert_alike(*(mlp.fit(form(X), y) for mlp in both))


def test_a_matrix_that_only_native_code_makes_dense(either_engine, monkeypatch):
    monkeypatch.setattr("typednn.sklearn.sparse._DENSE_FROM", 0.4)
    both, y = pair("one output", hidden_layer_sizes=2)
    assert_alike(*(mlp.fit(sparse.csr_array(X), y) for mlp in both))


def test_labels_may_be_marked_by_any_number():
    both, y = pair("multi-label")
    assert_alike(*(mlp.fit(X, 2 * y) for mlp in both))


def test_a_constant_target_scores_the_same():
    both, y = pair("multi-output", early_stopping=True)
    assert_alike(*(mlp.fit(X, y * [1, 0, 1]) for mlp in both))


def test_an_adaptive_rate_stops_once_it_is_tiny():
    changes = {"learning_rate": "adaptive", "tol": 1, "n_iter_no_change": 1, "max_iter": 40}
    both, y = pair("binary", solver="sgd", **changes)
    assert_alike(*(mlp.fit(X, y) for mlp in both))
    assert both[0].n_iter_ < 40


@on_each_task
@pytest.mark.parametrize("weight", [None, WEIGHTS], ids=["plain", "weighted"])
def test_early_stopping(task, weight):
    both, y = pair(task, early_stopping=True, validation_fraction=0.3, n_iter_no_change=2, tol=0.01)
    assert_alike(*(mlp.set_params(max_iter=30).fit(X, y, weight) for mlp in both))


@on_each_task
@pytest.mark.parametrize("changes", [{}, {"solver": "sgd", "learning_rate": "invscaling"}], ids=str)
def test_partial_fit(task, changes):
    both, y = pair(task, **changes)
    for mlp in both:
        first = {"classes": np.arange(3) if y.ndim == 2 else np.unique(y)}
        mlp.partial_fit(X[:40], y[:40], **first if hasattr(mlp, "predict_proba") else {})
        mlp.set_params(alpha=1).partial_fit(sparse.csr_array(X[30:]), y[30:], WEIGHTS[30:])
        mlp.coefs_[0][0] = 0.5
        mlp.partial_fit(X, y)
    assert_alike(*both)


@on_each_task
def test_warm_start_and_refit(task):
    both, y = pair(task, warm_start=True)
    assert_alike(*(mlp.fit(X, y).set_params(learning_rate_init=0.03).fit(X, y) for mlp in both))
    assert_alike(*(mlp.partial_fit(X, y) for mlp in both))
    assert_alike(*(mlp.set_params(warm_start=False).fit(X[:, 1:], y) for mlp in both), X[:, 1:])


def test_verbose_prints_the_same(capsys):
    both, y = pair("binary", verbose=True, early_stopping=True, n_iter_no_change=1, tol=1)
    found, expected = ((mlp.fit(X, y), capsys.readouterr().out)[1] for mlp in both)
    assert found == expected
