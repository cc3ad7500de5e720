"""How the dtypes of data are found."""

import numpy as np
import pytest

import typednn as tn
from tests.training.layers import Apply
from typednn import Array, Float

RNG = np.random.default_rng(0)
COUNTS, LABELS = RNG.integers(1, 5, (8, 3)), RNG.integers(0, 3, 8)


def test_an_annotation_settles_it_without_a_run():
    runs = []

    @tn.record
    class Log:
        def forward(self, x: Float[Array, "batch dim"], ctx):
            runs.append(len(x))
            return np.log(x), None

        def backward(self, cache, grad):
            return grad, self

    assert tn.predict(tn.sequential(Log()), COUNTS).dtype == np.float32
    assert runs == [8]


@pytest.mark.parametrize("first", [lambda x: x, np.asarray], ids=["traced", "untraceable"])
def test_each_of_many_inputs_gets_the_dtype_that_its_layer_wants(first):
    table, linear, runs = tn.Embedding.init(40, 2, rng=0), tn.Linear.init(3, 2, rng=0), []

    def function(inputs, ctx):
        runs.append(0)
        ids, counts = [first(x) for x in inputs[::2]], [first(x) for x in inputs[1::2]]
        looked_up = sum(tn.forward(table, x)[0].sum(1) for x in ids)
        return looked_up + sum(tn.forward(linear, x[:, ::-1][:, ::-1])[0] for x in counts)

    inputs = tuple(COUNTS + i for i in range(24))
    converted = tuple(x.astype(np.float32) if i % 2 else x for i, x in enumerate(inputs))
    found = tn.predict(Apply(function), inputs)
    assert len(runs) <= 2 * 13 + 1
    np.testing.assert_array_equal(found, function(converted, None))


def test_a_model_is_never_given_rows_that_the_data_lacks():
    def function(x, ctx):
        assert np.asarray(x).min() > 0
        return x

    model = tn.sequential(Apply(function), tn.Linear.init(3, 3, rng=0))
    expected = tn.evaluate(model, tn.CrossEntropy(), COUNTS.astype(np.float32), LABELS)
    assert tn.evaluate(model, tn.CrossEntropy(), COUNTS, LABELS * 1.0) == expected


def test_only_the_targets_that_a_loss_refuses_become_labels():
    @tn.record
    class Both:
        def forward(self, outputs, targets, weight=None):
            error, cache = tn.MSE().forward(outputs, targets["values"])
            return error + tn.CrossEntropy().forward(outputs, targets["labels"])[0], cache

        def backward(self, cache):
            raise NotImplementedError

    model, values = tn.mlp([3, 3], rng=0), COUNTS / 7
    found, expected = (
        tn.evaluate(model, Both(), COUNTS, {"values": values, "labels": labels})
        for labels in (LABELS * 1.0, LABELS)
    )
    assert found == expected


def in_a_scan(x, layer):
    return tn.ops.scan(lambda c, row: (c, tn.forward(layer, row)[0]), None, x.T[..., None])[1]


@pytest.mark.parametrize(
    "function",
    [in_a_scan, lambda x, layer: tn.forward(layer, (x / 5).astype(x.dtype)[..., None])[0]],
)
def test_a_refusal_that_no_edge_leads_back_from(function):
    model = Apply(lambda x, ctx: function(x, tn.Linear.init(1, 2, rng=0)))
    np.testing.assert_array_equal(tn.predict(model, COUNTS), tn.predict(model, COUNTS * 1.0))


@pytest.mark.parametrize("scale", [1, 2])
def test_ids_beside_counts_in_a_model_that_cannot_be_traced(scale):
    table, linear = tn.Embedding.init(5, 2, rng=0), tn.Linear.init(3, 2, rng=0)

    def function(x, ctx):
        assert x["ids"].max() < 5
        return tn.forward(table, x["ids"])[0].sum(1) + tn.forward(linear, x["n"] * scale)[0]

    found = tn.predict(Apply(function), {"ids": COUNTS, "n": COUNTS.copy()})
    np.testing.assert_array_equal(found, function({"ids": COUNTS, "n": COUNTS * 1.0}, None))
