from xml.etree import ElementTree

import numpy as np
import pytest

import typednn as tn
from tests.layers.cases import CASES
from tests.reference import message_of, ones, reference_data, reference_state
from tests.training.layers import Apply, state_with


def test_the_reference_model():
    assert str(tn.summary(reference_state().model, (32, 2))).splitlines() == [
        "layer        type        output    output memory  parameters  parameter memory",
        "model        Sequential  (32, 3)           384 B         387           1.5 KiB",
        "  layers[0]  Linear      (32, 64)        8.0 KiB         192             768 B",
        "  layers[1]  ReLU        (32, 64)        8.0 KiB",
        "  layers[2]  Linear      (32, 3)           384 B         195             780 B",
        "",
        "387 parameters, of which 387 are trained",
    ]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_layer_s_row_is_what_running_it_gives(case):
    rows, y = tn.summary(case.layer, case.x.shape).rows, tn.forward(case.layer, case.x)[0]
    assert (rows[0].output, rows[0].output_bytes) == (str(y.shape), y.nbytes)
    assert all(row.output for row in rows)


def test_nothing_is_computed_and_a_layer_used_twice_has_two_rows():
    model = tn.mlp([2, 4, 8, 3], activation=tn.Tanh(), rng=0)
    rows = tn.summary(model, (10**12, 2)).rows
    assert [row.output_bytes for row in rows if row.kind == "Tanh"] == [16 * 10**12, 32 * 10**12]


def test_frozen_layers_and_running_statistics_are_not_trained():
    model = tn.sequential(tn.Frozen(tn.Linear.init(2, 4, rng=0)), tn.BatchNorm.init(4))
    found = tn.summary(model, (5, 2))
    assert (found.parameters, found.trainable) == (28, 8)
    assert [row.path for row in found.rows] == ["", "layers[0]", "layers[0].layer", "layers[1]"]


def test_an_example_serves_for_several_inputs():
    (row,) = tn.summary(Apply(lambda x, ctx: (x[0] + x[1], x[0].T)), (ones(5, 2), ones(2))).rows
    assert row.output == "(5, 2), (2, 5)"


def test_a_model_that_cannot_be_traced_shows_what_its_annotations_say():
    rows = tn.summary(state_with(Apply(lambda x, ctx: np.unwrap(x))).model, (5, 2)).rows
    assert [row.output for row in rows] == ["(..., 3)", "(5, 8)", "(...)", "(..., 3)"]


def test_a_wrong_shape_is_named():
    model = reference_state().model
    assert 'axis "in" is 5 in x' in message_of(tn.ShapeError, tn.summary, model, (32, 5))
    assert "whole number" in message_of(ValueError, tn.summary, model, (None, 2))
    assert "must be a tuple" in message_of(TypeError, tn.summary, model, 2)


def test_html_is_a_table_in_which_names_stay_text():
    name = "<script>&"
    state = state_with(type(name, (Apply,), {})(lambda x, ctx: 2 * x))
    for shown in (tn.summary(state.model, (5, 2)), tn.trace(state, *reference_data())):
        page = ElementTree.fromstring(f"<div>{shown._repr_html_()}</div>")
        assert page.find(".//script") is None
        assert any(name in (cell.text or "") for cell in page.iter("td"))
        assert len(page.findall("table/tbody/tr")) == len(shown.rows)
