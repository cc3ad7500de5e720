import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import datasets, neural_network
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_info

import typednn as tn
from tests.reference import run_python
from typednn.engines.native.program import Program
from typednn.sklearn import MLPClassifier, MLPRegressor
from typednn.sklearn.progress import Progress

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = datasets.make_classification(100, 5, weights=[0.8], flip_y=0, random_state=0)
FORMS = np.asarray, sparse.csr_array
WIDE = np.pad(X, ((0, 0), (0, 200)))


def quick(**settings):
    defaults = {"max_iter": 10, "learning_rate_init": 0.02, "random_state": 0}
    return MLPClassifier(**{"hidden_layer_sizes": (8,)} | defaults | settings)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_no_check_fails_that_scikit_learns_own_passes(kind):
    def failures(kind):
        results = check_estimator(kind(max_iter=60, learning_rate_init=0.01), on_fail=None)
        return {x["check_name"]: x["exception"] for x in results if x["status"] == "failed"}

    theirs = failures(getattr(neural_network, kind.__name__))
    assert {name: error for name, error in failures(kind).items() if name not in theirs} == {}


@pytest.mark.parametrize("name", ["digits", "wine", "breast_cancer", "diabetes"])
def test_scores_match_scikit_learns(name):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    kind, y = (MLPRegressor, y / y.std()) if name == "diabetes" else (MLPClassifier, y)
    x, x_test, y, y_test = train_test_split(StandardScaler().fit_transform(x), y, random_state=0)
    ours, theirs = (
        np.mean([k(max_iter=30, random_state=n).fit(x, y).score(x_test, y_test) for n in range(2)])
        for k in (kind, getattr(neural_network, kind.__name__))
    )
    assert ours == pytest.approx(theirs)


def test_text_labels_with_early_stopping():
    labels = np.array(["cat", "dog"])[Y]
    mlp = quick(early_stopping=True, max_iter=60, validation_fraction=0.3).fit(X, labels)
    assert set(mlp.predict(X)) == {"cat", "dog"}
    assert mlp.score(X, labels) > 0.85


def test_a_pipeline_in_a_parallel_grid_search():
    pipeline = make_pipeline(StandardScaler(), quick())
    grid = {"mlpclassifier__alpha": [1e-4, 100], "mlpclassifier__dropout": [0, 0.2]}
    alone, shared = (GridSearchCV(pipeline, grid, cv=2, n_jobs=n).fit(X, Y) for n in (1, 2))
    scores = [search.cv_results_["mean_test_score"] for search in (alone, shared)]
    np.testing.assert_array_equal(*scores)


def test_other_rates_and_penalties_do_not_compile(monkeypatch, on_engine):
    on_engine("native")
    quick(max_iter=200).fit(X, Y)
    monkeypatch.setattr(Program, "__init__", lambda *_: pytest.fail("compiled again"))
    quick(max_iter=200, alpha=0, learning_rate_init=1e-3, random_state=1).fit(X, Y)


def test_a_pickle_predicts_and_trains_on_alike():
    mlp = quick(dropout=0.2, batch_norm=True).fit(X, Y)
    copy = pickle.loads(pickle.dumps(mlp))
    np.testing.assert_array_equal(*(m.partial_fit(X, Y).predict_proba(X) for m in (mlp, copy)))


def test_the_model_is_a_typednn_model(tmp_path):
    mlp = quick(dropout=0.2, batch_norm=True).fit(sparse.csr_array(X), Y)
    kinds = [tn.Linear, tn.BatchNorm, tn.ReLU, tn.Dropout, tn.Linear]
    assert list(map(type, mlp.model_.layers)) == kinds
    assert mlp.model_.layers[1].running_mean.all()
    tn.save(tmp_path / "model", mlp.model_)
    logits = tn.predict(tn.load(tmp_path / "model"), X)[:, 0]
    np.testing.assert_allclose(1 / (1 + np.exp(-logits)), mlp.predict_proba(X)[:, 1])
    with pytest.raises(NotFittedError):
        quick().model_  # noqa: B018


def test_dropout_draws_anew_in_each_call():
    frozen = {"learning_rate_init": 1e-30, "max_iter": 1, "warm_start": True, "shuffle": False}
    for dropout, distinct in [(0, 1), (0.5, 4)]:
        mlp = quick(dropout=dropout, **frozen).fit(X, Y).fit(X, Y)
        assert len(set(mlp.partial_fit(X, Y).partial_fit(X, Y).loss_curve_)) == distinct


def test_batch_norm_takes_a_lone_last_row_in_either_form():
    mlp = quick(batch_norm=True, batch_size=33, shuffle=False)
    dense, thin = (mlp.fit(x, Y).loss_curve_ for x in (WIDE, sparse.csr_array(WIDE)))
    np.testing.assert_allclose(dense, thin)


@pytest.mark.parametrize(
    ("class_weight", "y", "expected"),
    [
        ("balanced", Y, 50 / np.bincount(Y)[Y]),
        ({"dog": 3}, np.array(["cat", "dog"])[Y], np.where(Y, 3, 1)),
        ([{0: 1, 1: 2}, {0: 3, 1: 1}], np.column_stack([Y, 1 - Y]), np.where(Y, 6, 1)),
    ],
)
def test_class_weights_are_sample_weights(class_weight, y, expected):
    found = quick(class_weight=class_weight).fit(X, y, np.full(100, 2))
    np.testing.assert_allclose(found.loss_curve_, quick().fit(X, y, 2 * expected).loss_curve_)


def test_a_batch_without_weight_changes_nothing():
    settings = {"batch_size": 50, "shuffle": False, "solver": "sgd", "momentum": 0, "alpha": 1}
    found = quick(**settings).fit(X, Y, np.arange(100) < 50)
    np.testing.assert_allclose(found.coefs_[0], quick(**settings).fit(X[:50], Y[:50]).coefs_[0])


@pytest.mark.parametrize("form", FORMS)
def test_float32_stays_float32(form):
    x = form(WIDE.astype(np.float32))
    mlp = MLPRegressor(max_iter=2, solver="sgd").fit(x, Y).partial_fit(form(WIDE), Y)
    assert {a.dtype for a in [*mlp.coefs_, *mlp.intercepts_, mlp.predict(x)]} == {x.dtype}


def test_a_sparse_matrix_is_never_made_dense(monkeypatch):
    x = sparse.random_array((100, 5000), density=0.002, format="csr", rng=0)
    toarray = sparse.csr_array.toarray

    def only_labels(matrix):
        assert matrix.shape[1] <= 2
        return toarray(matrix)

    monkeypatch.setattr(sparse.csr_array, "toarray", only_labels)
    assert quick(max_iter=20).fit(x, Y).score(x, Y) > 0.95
    assert quick(early_stopping=True).fit(x, Y).validation_scores_


def test_one_long_row_among_sparse_ones():
    x = np.zeros((100, 4000))
    x[7], x[::3, 5] = 0.01, 2
    dense, thin = (quick(batch_size=2, max_iter=1).fit(form(x), Y) for form in FORMS)
    np.testing.assert_allclose(dense.coefs_[0], thin.coefs_[0], atol=1e-9)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("form", FORMS)
def test_predictions_follow_writes_to_large_weights_and_a_taken_model_does_not(form, order):
    mlp = MLPRegressor(hidden_layer_sizes=200, max_iter=1).fit(WIDE, Y)
    mlp.coefs_[0] = np.array(mlp.coefs_[0], order=order)
    model, before = mlp.model_, mlp.predict(form(WIDE))
    mlp.coefs_[0] *= -1
    np.testing.assert_allclose(mlp.predict(form(-WIDE)), before, atol=1e-12)
    np.testing.assert_allclose(tn.predict(model, WIDE)[:, 0], before, atol=1e-12)


def test_threads_that_predict_leave_blas_as_it_was():
    mlp, before = quick(hidden_layer_sizes=500).fit(X, Y), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        assert len({labels.tobytes() for labels in pool.map(mlp.predict, [X] * 100)}) == 1
    assert threadpool_info() == before


def test_frames_keep_their_column_names():
    frame = pd.DataFrame(X, columns=list("abcde"))
    mlp = quick().fit(frame, pd.Series(Y).astype("category"))
    with pytest.raises(ValueError, match="feature names"):
        mlp.predict(frame[list("edcba")])


def test_running_out_of_epochs_warns():
    with pytest.warns(ConvergenceWarning, match=r"Maximum iterations \(10\)"):
        quick().fit(X, Y)


def test_ctrl_c_keeps_the_epochs_so_far(monkeypatch):
    expected = quick(max_iter=3).fit(X, Y)

    def interrupt(progress, text):
        if text.startswith("Iteration 3"):
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "_say", interrupt)
    with pytest.warns(UserWarning, match="interrupted"):
        np.testing.assert_array_equal(quick().fit(X, Y).coefs_[0], expected.coefs_[0])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: quick(solver="lbfgs").fit(X, Y), "does not offer solver='lbfgs'"),
        (lambda: quick(dropout=1).fit(X, Y), "'dropout' parameter"),
        (lambda: quick(hidden_layer_sizes=(3, 0)).fit(X, Y), "hidden_layer_sizes must be > 0"),
        (lambda: quick(batch_norm=True, batch_size=1).fit(X, Y), "at least 2 rows"),
        (lambda: quick(class_weight=[{0: 1}]).fit(X, Y), "list only for multi-label"),
        (lambda: quick(class_weight="balanced").partial_fit(X, Y, classes=[0, 1]), "balanced"),
        (lambda: quick().partial_fit(X, Y), "classes must be passed"),
        (lambda: quick().partial_fit(X, Y, classes=[0, 2]), "classes not in"),
        (lambda: quick(early_stopping=True).partial_fit(X, Y, classes=[0, 1]), "early_stopping"),
        (lambda: quick(warm_start=True).fit(X, Y).fit(X, Y + 1), "same classes"),
        (lambda: quick().fit(X, Y).set_params(batch_norm=True).partial_fit(X, Y), "cannot go on"),
        (lambda: quick().fit(X, Y).partial_fit(X, np.eye(2)[Y]), "earlier targets were binary"),
        (lambda: quick().fit(X, Y, -Y), "Negative values"),
        (lambda: quick(early_stopping=True).fit(X[:9], np.arange(9) % 3), "too small"),
        (lambda: MLPRegressor("poisson").fit(X, -Y), "no negative target"),
        (lambda: MLPRegressor(solver="sgd").fit(X * 1e30, Y), "non-finite parameter weights"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_import_says_what_to_install():
    script = """
        import sys, typednn
        assert "sklearn" not in sys.modules
        sys.modules["sklearn"] = None
        try:
            import typednn.sklearn
        except ImportError as error:
            print(error)
    """
    assert "pip install scikit-learn" in run_python("-c", script)


@pytest.mark.filterwarnings("ignore:.* encountered in")
def test_a_fit_that_diverges_under_early_stopping_keeps_its_best_weights():
    x, y = load_iris(return_X_y=True)
    options = {"activation": "identity", "solver": "sgd", "learning_rate_init": 1}
    with pytest.warns(ConvergenceWarning, match="diverged"):
        mlp = MLPRegressor(**options, early_stopping=True, random_state=0).fit(x, y)
    assert np.isnan(mlp.validation_scores_[-1])
    assert mlp.best_validation_score_ == np.nanmax(mlp.validation_scores_)
    assert np.isfinite(mlp.predict(x)).all()
