import pickle

import numpy as np
import pytest

import typednn as tn
from tests.reference import message_of, on_each_engine, ones, reference_data, reference_state
from typednn import Array, Float


def linear(*sizes):
    return tn.Linear.init(*sizes, rng=0)


def test_widths_that_do_not_chain_are_refused_when_the_model_is_built():
    assert message_of(tn.ShapeError, tn.sequential, linear(2, 64), tn.ReLU(), linear(32, 3)) == (
        'model.layers[2] (Linear): axis "in" is 64 in x, but 32 in weight\n'
        '  weight  "in out"     (32, 3)\n'
        '  x       "*batch in"  (..., 64)   from model.layers[0] (Linear), through ReLU\n'
        "Did you mean Linear.init(64, 3)?"
    )


def test_the_same_fault_at_run_time_shows_the_batch():
    with tn.checks(False):
        model = tn.sequential(linear(2, 64), tn.ReLU(), linear(32, 3))
    assert message_of(tn.ShapeError, tn.forward, model, ones(32, 2)) == (
        'model.layers[2] (Linear): axis "in" is 64 in x, but 32 in weight\n'
        '  weight  "in out"     (32, 3)\n'
        '  x       "*batch in"  (32, 64)   from model.layers[0] (Linear), through ReLU\n'
        "Did you mean Linear.init(64, 3)?"
    )


def test_a_nested_layer_is_named_by_its_whole_path():
    inner = tn.sequential(tn.Tanh(), linear(5, 3))
    message = message_of(tn.ShapeError, tn.sequential, linear(2, 4), inner)
    assert message.startswith('model.layers[1].layers[1] (Linear): axis "in" is 4 in x, but 5 in')
    message = message_of(tn.ShapeError, tn.forward, tn.sequential(tn.ReLU(), inner), ones(1, 4))
    assert message.startswith("model.layers[1].layers[1] (Linear)")


@on_each_engine
def test_data_of_the_wrong_width(engine):
    _, y = reference_data()
    assert message_of(tn.ShapeError, tn.fit, reference_state(), ones(32, 5), y, engine=engine) == (
        'model.layers[0] (Linear): axis "in" is 5 in x, but 2 in weight\n'
        '  weight  "in out"     (2, 64)\n'
        '  x       "*batch in"  (32, 5)\n'
        "Did you mean Linear.init(5, 64)?"
    )


def test_a_wrong_number_of_axes():
    assert message_of(tn.ShapeError, tn.Linear, ones(2, 3), ones(3)) == (
        'Linear: bias has 1 axis, but "1 out" needs 2\n  bias  "1 out"  (3,)'
    )


def test_a_wrong_fixed_size():
    assert message_of(tn.ShapeError, tn.Linear, ones(2, 3), ones(2, 3)) == (
        'Linear: axis "1" is 2 in bias, but must be 1\n  bias  "1 out"  (2, 3)'
    )


def test_a_wrong_dtype_is_a_shape_error_and_a_type_error():
    for kind in (tn.ShapeError, TypeError, ValueError):
        assert message_of(kind, tn.forward, linear(2, 3), np.ones((4, 2), np.int64)) == (
            'Linear: x must be Float[Array, "*batch in"], '
            "but is an array of int64 with shape (4, 2)"
        )


def test_a_function_s_wrong_result():
    @tn.checked
    def row_sums(x: Float[Array, "rows columns"]) -> Float[Array, "rows"]:
        return x.sum(axis=0)

    assert message_of(tn.ShapeError, row_sums, ones(2, 3)) == (
        'row_sums: axis "rows" is 3 in result, but 2 in x\n'
        '  x       "rows columns"  (2, 3)\n'
        '  result  "rows"          (3,)'
    )


@pytest.mark.parametrize("x", [ones(4, 5), np.ones((4, 2), int)])
def test_an_error_can_cross_to_another_process(x):
    class Local(tn.Linear):
        pass

    with pytest.raises(tn.ShapeError) as caught:
        tn.forward(Local(ones(2, 3), ones(1, 3)), x)
    copied = pickle.loads(pickle.dumps(caught.value))
    assert (type(copied), str(copied)) == (caught.type, str(caught.value))
