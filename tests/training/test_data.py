import decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import typednn as tn
from tests.reference import assert_trees_close, message_of, on_each_engine, reference_state
from tests.training.layers import Apply
from typednn import Array, Float, Int
from typednn.training import tables

RNG = np.random.default_rng(0)
X, Y = RNG.integers(2, size=(70, 2)).astype(np.float32), RNG.integers(3, size=70)
FRAME = pd.DataFrame(X, columns=["age", "size"], index=RNG.permutation(70))
STATE = reference_state()


@pytest.fixture(params=[1 << 20, 256], ids=["one piece", "several"], autouse=True)
def piece_bytes(request, monkeypatch):
    monkeypatch.setattr(tables, "PIECE_BYTES", request.param)


def state_of(model, loss=STATE.loss):
    return tn.TrainState.init(model, loss, STATE.optimizer)


def results(state, x, y, **options):
    fitted, history = tn.fit(state, x, y, validation=(x, y, *options.values()), **options)
    scores = tn.evaluate(state.model, state.loss, x, y, **options)
    trained, _ = tn.train_epoch(state, x, y, engine="numpy", **options)
    numbers = np.array([*np.ravel(list(history.values())), *scores.values()])
    return fitted, trained, numbers, tn.predict(state.model, x, **options)


FORMS = {
    "lists of whole numbers": (X.astype(int).tolist(), Y.tolist()),
    "list of arrays": (list(X), tuple(Y.tolist())),
    "bytes": (X.astype(np.uint8), Y.astype(np.uint64)),
    "booleans": (X > 0, Y.astype(np.int8)),
    "float labels": (X.astype(np.float64), Y.astype(np.float64)),
    "half precision": (X.astype(np.float16), Y.astype(np.float16)),
    "long doubles": (X.astype(np.longdouble), Y.astype(np.longdouble)),
    "backwards": (np.asfortranarray(X[::-1])[::-1], Y),
    "objects": (X.astype(object), [decimal.Decimal(int(label)) for label in Y]),
    "mixed frame": (FRAME.astype({"age": bool, "size": int}), pd.Series(Y, dtype=float)),
    "nullable": (FRAME.astype({"age": "boolean", "size": "Int8"}), pd.Series(Y, dtype="Int64")),
    "categories": (FRAME, pd.Series(Y, dtype="category")),
    "sparse": (scipy.sparse.coo_matrix(X), Y),
    "nothing masked": (np.ma.array(X), Y),
    "one-hot frame": (X, pd.get_dummies(Y)),
    "one-hot integers": (X, np.eye(3, dtype=int)[Y]),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_results(form):
    assert_trees_close(results(STATE, *form), results(STATE, X, Y))


def test_a_memory_map(tmp_path):
    np.save(tmp_path / "x.npy", X.astype(np.int16))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert_trees_close(results(STATE, mapped, Y), results(STATE, X, Y))


def test_a_frame_is_never_converted_whole(monkeypatch):
    sizes, to_numpy = [], pd.DataFrame.to_numpy
    monkeypatch.setattr(tables, "PIECE_BYTES", 256)
    monkeypatch.setattr(
        pd.DataFrame, "to_numpy", lambda df, dtype: sizes.append(len(df)) or to_numpy(df, dtype)
    )
    tn.fit(STATE, *FORMS["nullable"], batch_size=8)
    assert 0 < max(sizes) <= 16


def test_integers_become_floats_behind_a_layer_that_takes_anything():
    state = state_of(tn.sequential(tn.Flatten(), STATE.model))
    with tn.checks(False):
        found = results(state, X.astype(np.uint8)[:, None], Y)
    assert_trees_close(found, results(state, X, Y))
    assert_trees_close(tn.predict(STATE.model, [1, 0]), tn.predict(STATE.model, [1.0, 0.0]))


@tn.record
class IdsAndAmounts:
    table: Float[Array, "vocab dim"]

    @tn.checked
    def forward(self, x: tuple[Int[Array, "batch"], Float[Array, "batch 1"]], ctx: tn.Context):
        return np.take(self.table, x[0], axis=0) * x[1], ()


def test_ids_stay_integers():
    table = np.float32([[1], [2], [3]])
    assert_trees_close(tn.predict(tn.Embedding(table), Y), table[Y])
    found = tn.predict(IdsAndAmounts(table), (Y, Y[:, None]))
    assert_trees_close(found, table[Y] * Y[:, None].astype(np.float32))
    large = np.full((20, 1), 2**24 + 1)
    assert_trees_close(tn.predict(Apply(lambda x, ctx: x), large), large, 0)


def test_float_targets_become_labels_only_where_the_loss_wants_labels():
    @tn.record
    class Wrapped:
        def forward(self, outputs, targets):
            return tn.CrossEntropy().forward(outputs, targets)

    @tn.record
    class Indexing:
        def forward(self, outputs, targets):
            return tn.CrossEntropy().forward(outputs, np.arange(3)[targets])

    expected = tn.evaluate(STATE.model, STATE.loss, X, Y)["loss"]
    assert tn.evaluate(STATE.model, Indexing(), X, Y * 1.0)["loss"] == expected
    assert tn.evaluate(STATE.model, Wrapped(), X, Y * 1.0)["loss"] == expected
    assert tn.evaluate(STATE.model, STATE.loss, X, np.eye(3)[Y])["loss"] == pytest.approx(expected)
    assert tn.evaluate(tn.ReLU(), tn.MSE(), [[1.0]], [[0.5]]) == {"loss": 0.25}
    as_booleans = tn.evaluate(STATE.model, STATE.loss, X, Y > 0)
    assert as_booleans == tn.evaluate(STATE.model, STATE.loss, X, np.minimum(Y, 1))


@pytest.mark.parametrize("junk", [np.nan, np.inf, 1e300])
def test_padding_may_hold_anything(junk):
    mask = np.arange(5) < np.arange(14)[:, None] % 6
    x, y = X.reshape(14, 5, 2) * mask[..., None], Y.reshape(14, 5)
    padded = np.where(mask[..., None], x.astype(float), junk), np.where(mask, y, junk)
    assert_trees_close(results(STATE, *padded, mask=mask), results(STATE, x, y, mask=mask))
    mask[1, 0], mask[2, 4] = False, True
    assert "row 2, position (4, 0)" in message_of(ValueError, tn.fit, STATE, *padded, mask=mask)


@on_each_engine
def test_a_target_without_weight_may_be_missing(engine):
    state, known = state_of(tn.mlp([2, 2], rng=0), tn.MSE()), X > 0
    found = tn.fit(state, X, np.where(known, X, np.nan), sample_weight=known, engine=engine)
    assert found == tn.fit(state, X, X, sample_weight=known, engine=engine)


def with_value(value, dtype=float):
    x = X.astype(dtype)
    x[61, 1] = value
    return x


def frame_with(value, dtype):
    frame = FRAME.astype({"size": dtype})
    frame.iloc[61, 1] = value
    return frame


BAD_FEATURES = {
    "NaN, a missing value, at row 61, column 1": with_value(np.nan, np.float32),
    "infinity (-inf) at row 61, column 1": with_value(-np.inf),
    "1e+60 at row 61, column 1, which would be infinity in float32": with_value(1e60),
    "missing value (None) at row 61, column 1": with_value(None, object).tolist(),
    "the text 'n/a' at row 61, column 1": with_value("n/a", object).tolist(),
    "NaN, a missing value, at row 61, column 'size'": frame_with(np.nan, float),
    "missing value (<NA>) at row 61, column 'size'": frame_with(pd.NA, "Int64"),
    "the text 'big' at row 61, column 'size'": frame_with("big", object),
    "the text 'a' at row 0, column 'size'": FRAME.assign(size="a"),
    "a Timestamp at row 0, column 'size'": FRAME.assign(size=pd.Timestamp(0)),
    "(masked) value at row 61, column 1": np.ma.masked_equal(with_value(9), 9),
    "row 0 has shape (2,), but row 69 has (1,)": [*X[:69].tolist(), [1]],
    "unequal lengths": [*X[:69], X[0, :1]],
    "real numbers, but has dtype complex64": X * 1j,
}


def never(state, x, y):
    pytest.fail("it trained")


@pytest.mark.parametrize("problem", BAD_FEATURES)
def test_bad_features_are_named_before_any_training(problem):
    x = BAD_FEATURES[problem]
    assert problem in message_of(ValueError, tn.fit, STATE, x, Y, step=never)
    assert problem in message_of(ValueError, tn.train_epoch, STATE, x, Y, step=never)
    assert problem in message_of(ValueError, tn.evaluate, STATE.model, STATE.loss, x, Y)
    assert problem in message_of(ValueError, tn.predict, STATE.model, x)


@pytest.mark.parametrize(
    ("label", "problem"),
    [
        (1.5, "y has 1.5 at row 69, but the loss needs whole numbers"),
        (np.nan, "y has NaN, a missing value, at row 69"),
        ("cat", "y must hold numbers, but has the text 'cat' at row 69"),
    ],
)
def test_bad_labels_are_named(label, problem):
    assert problem in message_of(ValueError, tn.fit, STATE, X, [*Y[:69], label], step=never)


@pytest.mark.parametrize("x", [[], X[:0], FRAME[:0]], ids=["list", "array", "frame"])
def test_empty_data_is_an_error(x):
    assert "empty" in message_of(ValueError, tn.fit, STATE, x, [])
    assert "empty" in message_of(ValueError, tn.predict, STATE.model, x)
