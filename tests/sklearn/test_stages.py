import pickle

import numpy as np
import pytest
from scipy import sparse

import typednn as tn
from tests.reference import assert_trees_close
from typednn.engines.protocol import BLAS
from typednn.sklearn import MLPClassifier, MLPRegressor
from typednn.sklearn.sparse import SparseLinear
from typednn.sklearn.stages import Costs, Stage

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 400)) * (RNG.random((90, 400)) < 0.05)
Y = RNG.integers(0, 3, 90)


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr("typednn.sklearn.stages.thread_limit", lambda: 2)


def engines(sizes, rows, batch_size, count, earlier=0):
    x = np.broadcast_to(0.0, (rows, sizes[0]))
    costs = Costs(tn.mlp(sizes, rng=0, dtype=np.float64), x, batch_size, "adam")
    stages = costs.stages(count, 11, earlier)
    assert sum(stage.epochs for stage in stages) == count
    return [stage.engine for stage in stages]


@pytest.mark.parametrize(
    ("fit", "expected"),
    [
        (([4, 100, 3], 150, 150, 1), ["numpy"]),
        (([4, 100, 3], 150, 150, 1, 0.1), [BLAS]),
        (([4, 100, 3], 150, 150, 1, 10), ["native"]),
        (([64, 100, 10], 1198, 200, 200), ["native"]),
        (([700, 900, 10], 3000, 1500, 9), [BLAS]),
        (([700, 900, 10], 3000, 1500, 200), [BLAS, "native"]),
        (([700, 900, 10], 60_000, 1500, 200), ["native"]),
        (([30, 90, 40, 50, 30, 900, 600, 5], 346, 160, 10), [BLAS]),
    ],
    ids=str,
)
def test_the_whole_step_is_compiled_where_that_is_repaid(fit, expected):
    assert engines(*fit) == expected


def test_a_sparse_linear_model_stays_with_scipy():
    model = tn.sequential(SparseLinear(np.zeros((4000, 1)), np.zeros((1, 1))))
    x = sparse.random_array((5000, 4000), density=0.03, format="csr", rng=0)
    assert Costs(model, x, 2500, "sgd").stages(500, 11, 0) == [Stage(BLAS, 500)]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dropout_and_batch_norm_are_the_same_on_each_engine(form, dtype, on_stages):
    def model(*stages):
        on_stages(*stages)
        mlp = MLPClassifier((100, 9), dropout=0.2, batch_norm=True, solver="sgd", batch_size=44)
        return mlp.set_params(max_iter=4, random_state=0).fit(form(X.astype(dtype)), Y).model_

    expected = model(Stage("numpy", 4))
    assert_trees_close(model(Stage(BLAS, 4)), expected)
    if dtype is np.float64:
        assert_trees_close(model(Stage(BLAS, 2), Stage("native", 2)), expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_divergence_is_reported(form, uncompiled_engine):
    mlp = MLPRegressor(solver="sgd", learning_rate_init=1e9, batch_size=10)
    with pytest.raises(ValueError, match="non-finite parameter weights"):
        mlp.fit(form(X), Y)
    assert all(matrix.flags.writeable for matrix in mlp.coefs_)


@pytest.mark.parametrize("batch_size", [1, 30])
def test_sparse_input_to_weights_of_mixed_dtypes(batch_size, uncompiled_engine):
    def fitted(x):
        mlp = MLPRegressor(max_iter=1, batch_size=batch_size, warm_start=True, random_state=0)
        mlp.coefs_[0] = mlp.fit(x, Y).coefs_[0].astype(np.float32)
        return mlp.fit(x, Y).coefs_

    assert_trees_close(fitted(sparse.csr_array(X)), fitted(X), 1e-4)


def test_a_sparse_product_is_the_same_on_several_cores(on_stages, monkeypatch):
    on_stages(Stage(BLAS, 2))
    x = sparse.random_array((400, 300), density=0.07, format="csr", rng=0)
    mlp = MLPRegressor(batch_size=400, random_state=0)
    alone = mlp.fit(x, x.sum(axis=1)).model_
    monkeypatch.setattr("typednn.engines.blas.operations._SPARSE_PART", 1)
    monkeypatch.setattr("typednn.engines.blas.operations.thread_limit", lambda: 3)
    assert mlp.fit(x, x.sum(axis=1)).model_ == alone


def test_one_batch_with_dropout_is_still_shuffled():
    def loss(shuffle):
        return (
            MLPRegressor(max_iter=1, dropout=0.5, shuffle=shuffle, random_state=0).fit(X, Y).loss_
        )

    assert loss(True) != pytest.approx(loss(False))


def test_a_validation_set_without_weight_is_refused():
    with pytest.raises(ValueError, match="validation set has a weight of zero"):
        MLPRegressor(early_stopping=True, random_state=0).fit(X, Y, np.arange(90) == 0)


def test_weights_stay_the_users_own(uncompiled_engine):
    mlp = MLPRegressor(max_iter=2, random_state=0).fit(X, Y)
    held, copies = mlp.coefs_, [weight.copy() for weight in mlp.coefs_]
    twin = pickle.loads(pickle.dumps(mlp))
    assert mlp.partial_fit(X, Y).model_ == twin.partial_fit(X, Y).model_
    assert all(a.flags.writeable and (a == b).all() for a, b in zip(held, copies))


def test_ctrl_c_between_stages_keeps_the_first(on_stages, monkeypatch):
    def stages():
        yield Stage(BLAS, 3)
        raise KeyboardInterrupt

    on_stages(Stage(BLAS, 3))
    expected = MLPRegressor(random_state=0).fit(X, Y).model_
    monkeypatch.setattr(Costs, "stages", lambda *_: stages())
    with pytest.warns(UserWarning, match="interrupted"):
        assert MLPRegressor(random_state=0).fit(X, Y).model_ == expected
