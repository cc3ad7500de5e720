import numpy as np
import pytest

import typednn as tn
from tests.reference import ones, reference_data, reference_state
from tests.training.layers import Apply, Scale, five_lines, state_with

X, Y = reference_data()


def rows_of(table, phase):
    return [(row.layer, row.operation, row.reads) for row in table.rows if row.phase == phase]


def test_the_reference_step_is_the_textbook_s_table():
    table = tn.trace(reference_state(), X, Y)
    phases = [row.phase for row in table.rows]
    assert phases == sorted(phases, key=["forward", "loss", "backward", "update"].index)
    assert rows_of(table, "forward") == [
        ("layers[0] Linear", "(32,2) @ (2,64)", ""),
        ("layers[0] Linear", "(32,64) + (1,64)", ""),
        ("layers[1] ReLU", "maximum 0, (32,64)", ""),
        ("layers[1] ReLU", "(32,64) > 0", ""),
        ("layers[2] Linear", "(32,64) @ (64,3)", ""),
        ("layers[2] Linear", "(32,3) + (1,3)", ""),
    ]
    assert {"max (32,3) over axis 1", "(32,3) - (32,1)", "exp (32,3)", "log (32,1)"} <= {
        operation for _, operation, _ in rows_of(table, "loss")
    }
    assert [row for row in rows_of(table, "backward") if "Linear" in row[0]] == [
        ("layers[2] Linear", "(32,3) @ (3,64)", ""),
        ("layers[2] Linear", "(64,32) @ (32,3)", "LinearCache.x"),
        ("layers[2] Linear", "sum (32,3) over axis 0", ""),
        ("layers[0] Linear", "(32,64) @ (64,2)", ""),  # nothing uses it, and it is still shown
        ("layers[0] Linear", "(2,32) @ (32,64)", "LinearCache.x"),
        ("layers[0] Linear", "sum (32,64) over axis 0", ""),
    ]
    assert "ReLUCache.positive" in [row.reads for row in table.rows]
    assert [row[:2] for row in rows_of(table, "update") if " - " in row[1]] == [
        ("layers[0].weight SGD", "(2,64) - (2,64)"),
        ("layers[0].bias SGD", "(1,64) - (1,64)"),
        ("layers[2].weight SGD", "(64,3) - (64,3)"),
        ("layers[2].bias SGD", "(1,3) - (1,3)"),
    ]


def test_it_prints_in_columns():
    lines = str(tn.trace(reference_state(), X, Y)).splitlines()
    assert lines[0].split() == ["phase", "layer", "operation", "reads"]
    assert lines[1].split()[:3] == ["forward", "layers[0]", "Linear"]
    column = lines[0].index("operation")
    assert lines[1][column:] == "(32,2) @ (2,64) = (32,64)"
    assert lines[2] == " " * column + "(32,64) + (1,64) = (32,64)"


def test_a_user_s_layer_is_shown_by_its_path_with_the_cache_it_reads():
    table = tn.trace(state_with(tn.sequential(tn.Tanh(), Scale(ones(8)))), X, Y)
    name = "layers[1].layers[1] Scale"
    assert (name, "(32,8) * (8,)", "") in rows_of(table, "forward")
    assert (name, "(32,8) * (32,8)", "ScaleCache.x") in rows_of(table, "backward")


def test_a_user_s_step_and_a_step_s_options():
    state = reference_state()
    plain = tn.trace(state, X, Y)
    assert tn.trace(state, X, Y, step=five_lines) == plain
    assert tn.trace(state, X, Y, step=tn.jit(tn.train_step)) == plain
    assert len(tn.trace(state, X, Y, sample_weight=ones(32)).rows) > len(plain.rows)


def test_a_loop_is_shown_once():
    text = str(tn.trace(state_with(Apply(lambda x, ctx: x.cumsum(0))), X, Y))
    assert "scan of 32 steps = (32,8)" in text
    assert text.count("(8,) + (8,)") == 1


def test_nothing_is_computed_but_shapes_are_checked():
    state = reference_state()
    assert tn.trace(state, X * np.nan, Y + 99) == tn.trace(state, X, Y)
    with pytest.raises(tn.ShapeError, match=r"model.layers\[0\] \(Linear\)"):
        tn.trace(state, ones(32, 5), Y)
