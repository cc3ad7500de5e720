# ruff: noqa: PLW0108  # each lambda is the user's line that a refusal must show
import contextlib
import inspect
import math

import numpy as np
import pytest

import typednn as tn
from tests.reference import message_of, ones

TABLE = np.eye(3)

REFUSED = [
    (lambda x: np.unwrap(x), "np.unwrap: typednn has no rule"),
    (lambda x: np.linalg.pinv(x), "np.linalg.pinv"),
    (lambda x: np.frexp(x), "np.frexp"),
    (lambda x: np.add.accumulate(x), "np.add.accumulate"),
    (lambda x: np.add(x, x, where=x > 0, out=x * 1), "np.add with where="),
    (lambda x: np.sum(x, where=x > 0), "np.sum with these arguments"),
    (lambda x: np.where(x > 0), "np.where with these arguments"),
    (lambda x: x.reshape(9, order="F"), "np.reshape with order="),
    (lambda x: x.ravel("F"), "np.ravel with these arguments"),
    (lambda x: x.flatten("F"), "np.ravel with these arguments"),
    (lambda x: np.einsum("ii", x), "np.einsum with a label twice"),
    (lambda x: x.tolist(), "ndarray.tolist"),
    (lambda x: x.sum().item(), "ndarray.item"),
    (lambda x: x.astype(np.float16), "an array of float16"),
    (lambda x: x * 1j, "an array of complex64"),
    (lambda x: x if x.sum() > 0 else -x, "`if` on an array's value: use np.where"),
    (lambda x: max(x.sum(), 1), "`if` on an array's value"),
    (lambda x: float(x.sum()), "an array's value used as a Python number"),
    (lambda x: math.exp(x.sum()), "an array's value used as a Python number"),
    (lambda x: f"{x.sum():.2f}", "an array's value used as a Python number"),
    (lambda x: x[: x.argmax()], "an array's value used as a Python number"),
    (lambda x: x[x > 0], "indexing with a mask"),
    (lambda x: np.asarray(x), "a conversion to a real array"),
    (lambda x: np.array([x, x]), "a conversion to a real array"),
    (lambda x: TABLE[x.argmax(0)], "a conversion to a real array"),
    (lambda x: np.add(x, 1, out=np.zeros((3, 3))), "np.add into a plain array"),
    (lambda x: np.negative(x, out=x), "a write to an input"),
    (lambda x: np.negative(x[0], out=x[0]), "a write to an input"),
    (lambda x: np.broadcast_to(x * 2, (2, 3, 3))[0].fill(0), "a write to a broadcast view"),
    (lambda x: np.add.at(x.astype(int), [0], 0.5), "np.add.at of other numbers into int64"),
    (lambda x: memoryview(x), "a call that needs a real array"),
]


@pytest.mark.parametrize(("function", "operation"), REFUSED)
def test_a_refusal_names_the_operation_and_the_user_s_line(function, operation):
    headline, place, line = message_of(tn.TraceError, tn.jit(function), ones(3, 3)).splitlines()
    assert headline.startswith(f"cannot compile {operation}")
    assert place == f'  File "{__file__}", line {function.__code__.co_firstlineno}, in <lambda>'
    assert line.strip() == inspect.getsource(function).strip()


def write_through_a_slice(x):
    y = x * 2
    row = y[0]
    row += 1  # the write
    return y


def write_under_a_transpose(x):
    y = x * 2
    flipped = y.T
    y[0] = 1  # the write
    return flipped


def write_through_a_reshape(x):
    y = x * 2
    y.reshape(-1)[0] = 1  # the write
    return y


def write_through_a_split(x):
    y = x * 2
    np.split(y, 3)[0][...] = 1  # the write
    return y


def write_through_an_einsum(x):
    y = x * 2
    np.einsum("ij->ji", y)[0] = 1  # the write
    return y


def write_to_a_record_s_field(x):
    layer = tn.Linear(x * 2, x[:1])
    layer.weight[0] = 1  # the write
    return layer


@pytest.mark.parametrize(
    "function",
    [
        write_through_a_slice,
        write_under_a_transpose,
        write_through_a_reshape,
        write_through_a_split,
        write_through_an_einsum,
        write_to_a_record_s_field,
    ],
)
def test_a_write_through_an_alias_is_refused_at_the_write(function):
    message = message_of(tn.TraceError, tn.jit(function), ones(3, 3))
    assert message.startswith("cannot compile a write")
    assert message.endswith("# the write")


def test_a_record_keeps_the_value_from_before_a_write():
    def function(x):
        y = x * 2
        layer = tn.Linear(y, y[:1])
        y += 1
        return layer

    assert tn.jit(function)(ones(3, 3)) == function(ones(3, 3))


def test_a_refusal_that_the_function_swallows_still_counts():
    def function(x):
        with contextlib.suppress(Exception):
            return np.unwrap(x)
        return x

    with pytest.raises(tn.TraceError, match=r"np\.unwrap"):
        tn.jit(function)(ones(3))


def test_arrays_cannot_be_returned_inside_an_unknown_object():
    class Holder:
        def __init__(self, value):
            self.value = value

    with pytest.raises(tn.TraceError, match="returns a Holder"):
        tn.jit(Holder)(ones(3))
    with pytest.raises(tn.TraceError, match="returns a generator"):
        tn.jit(lambda x: (row * 2 for row in x))(ones(3))
    with pytest.raises(tn.TraceError, match="returns a function"):
        tn.jit(lambda x: lambda: x)(ones(3))


def test_an_argument_that_cannot_be_a_key_is_refused():
    with pytest.raises(tn.TraceError, match=r"arguments\[1\]: .* must be hashable"):
        tn.jit(lambda x, names: x)(ones(3), {"a"})
