import pickle

import numpy as np
import pytest
from scipy import sparse

from tests.reference import assert_trees_close
from typednn.engines.native.program import Program
from typednn.sklearn import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 400)) * (RNG.random((90, 400)) < 0.05)
Y = RNG.integers(0, 3, 90)


@pytest.fixture
def compiled(monkeypatch, fresh_caches):
    made, build = [], Program.__init__
    monkeypatch.setattr(Program, "__init__", lambda *args: made.append(build(*args)))
    return made


def test_a_fit_of_a_few_steps_compiles_nothing_and_one_of_thousands_does(compiled):
    MLPClassifier(max_iter=2).fit(X, Y)
    assert not compiled
    MLPClassifier(max_iter=300, batch_size=9, n_iter_no_change=np.inf).fit(X, Y)
    assert len(compiled) == 1


def test_many_short_calls_come_to_be_compiled(compiled):
    mlp = MLPRegressor(random_state=0, batch_size=9).partial_fit(X, Y)
    assert not compiled
    for _ in range(300):
        mlp.partial_fit(X, Y)
    assert len(compiled) == 1


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dropout_and_batch_norm_are_the_same_on_each_engine(form, dtype, on_engine):
    def model(engine):
        on_engine(engine)
        mlp = MLPClassifier((100, 9), dropout=0.2, batch_norm=True, solver="sgd", batch_size=44)
        return mlp.set_params(max_iter=4, random_state=0).fit(form(X.astype(dtype)), Y).model_

    assert_trees_close(model("native"), model("numpy"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_divergence_is_reported(form, either_engine):
    mlp = MLPRegressor(solver="sgd", learning_rate_init=1e9, batch_size=10)
    with pytest.raises(ValueError, match="non-finite parameter weights"):
        mlp.fit(form(X), Y)
    assert all(matrix.flags.writeable for matrix in mlp.coefs_)


@pytest.mark.parametrize("batch_size", [1, 30])
def test_sparse_input_to_weights_of_mixed_dtypes(batch_size, either_engine):
    def fitted(x):
        mlp = MLPRegressor(max_iter=1, batch_size=batch_size, warm_start=True, random_state=0)
        mlp.coefs_[0] = mlp.fit(x, Y).coefs_[0].astype(np.float32)
        return mlp.fit(x, Y).coefs_

    assert_trees_close(fitted(sparse.csr_array(X)), fitted(X), 1e-4)


def test_one_batch_with_dropout_is_still_shuffled():
    def loss(shuffle):
        return (
            MLPRegressor(max_iter=1, dropout=0.5, shuffle=shuffle, random_state=0).fit(X, Y).loss_
        )

    assert loss(True) != pytest.approx(loss(False))


def test_a_validation_set_without_weight_is_refused():
    with pytest.raises(ValueError, match="validation set has a weight of zero"):
        MLPRegressor(early_stopping=True, random_state=0).fit(X, Y, np.arange(90) == 0)


def test_weights_stay_the_users_own(either_engine):
    mlp = MLPRegressor(max_iter=2, random_state=0).fit(X, Y)
    held, copies = mlp.coefs_, [weight.copy() for weight in mlp.coefs_]
    twin = pickle.loads(pickle.dumps(mlp))
    assert mlp.partial_fit(X, Y).model_ == twin.partial_fit(X, Y).model_
    assert all(a.flags.writeable and (a == b).all() for a, b in zip(held, copies))
