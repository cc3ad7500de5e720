"""A file agrees with `predict` at every batch size, and takes what that takes."""

import numpy as np
import pandas as pd
import pytest

import typednn as tn
from tests.onnx.support import Apply, assert_runs_alike, exported
from tests.reference import ones, reference_data, reference_state

X, Y = reference_data(20)
LIMIT = 777


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if len(x) == 1 else x - x.mean(0),
        lambda x: x * (1 + (len(x) == 2)),
        lambda x: -x if len(x) > 1000 else x,
        lambda x: -x if len(x) == LIMIT else x,
        lambda x: x / min(len(x), 500),
        lambda x: x.squeeze(),
    ],
)
def test_another_path_at_some_batch_size_is_refused(function, tmp_path):
    with pytest.raises(tn.TraceError, match="batch"):
        exported(Apply(function), ones(1, 2), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_short_cut_with_the_same_result_is_exported(tmp_path):
    model = Apply(lambda x: x * 0 if len(x) == 1 else x - x.mean(0))
    run, _ = exported(model, ones(1, 2), tmp_path)
    for x in (X[:1], X):
        np.testing.assert_allclose(run(x)[0], tn.predict(model, x), atol=1e-6)


@pytest.mark.parametrize(
    "form", [lambda x: (x * 9).astype(int), lambda x: x > 0, np.ndarray.tolist]
)
def test_features_are_converted_as_for_predict(form, tmp_path):
    model = reference_state().model
    run, _ = exported(model, form(X[:2]), tmp_path)
    np.testing.assert_allclose(run(np.asarray(form(X)))[0], tn.predict(model, form(X)), atol=1e-5)


def test_a_file_takes_columns_in_the_order_of_training(tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = tn.fit(reference_state(), frame, Y)[0].model
    run, _ = exported(model, frame[["b", "a"]], tmp_path)
    np.testing.assert_allclose(run(X)[0], tn.predict(model, frame), atol=1e-5)


def test_a_mask_of_zeros_and_ones(tmp_path):
    model, x = tn.LastStep(), X.reshape(5, 4, 2)
    mask = np.tri(5, 4, dtype=np.int64)
    run, _ = exported(model, x, tmp_path, mask=mask)
    np.testing.assert_array_equal(run(x, mask)[0], tn.predict(model, x, mask=mask == 1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("place", [0, 1, 3])
def test_a_maximum_passes_nan_on(place, dtype, tmp_path):
    def extremes(x):
        pooled = tn.forward(tn.MaxPool2d(2), x.reshape(-1, 2, 2, 1))[0]
        return x.max(1), x.min(1), x.argmax(1), x.argmin(1), pooled

    x = X.reshape(10, 4).astype(dtype)
    x[::2, place] = np.nan
    assert_runs_alike(exported(Apply(extremes), x, tmp_path)[0], Apply(extremes), x)
