"""Each entry of the table of primitives, on the evaluator and on every back end."""

import numpy as np
import pytest

import typednn as tn
from tests.graph.test_functions import ARRAYS, SOURCES, UFUNCS, as_function
from tests.onnx.support import Apply, assert_runs_alike, exported
from tests.reference import JAX, assert_trees_close
from typednn.graph.capture import capture
from typednn.graph.evaluate import evaluate
from typednn.graph.node import Graph, Node
from typednn.graph.open import leave_open
from typednn.graph.primitives import PRIMITIVES, Matrix, names_of
from typednn.graph.replay import replay_graph
from typednn.graph.simplify import drop_dead
from typednn.graph.sizes import OpenSize, named, size_at
from typednn.graph.tracer import Tracer, lift
from typednn.ops import convolution, pooling
from typednn.ops.window import Window

X = np.random.default_rng(0).uniform(0.1, 0.9, (2, 4, 4, 2)).astype(np.float32)
POOL = {"window": Window((2, 2), (2, 2))}
CONV = POOL | {"groups": 1}


def ids(x):
    return (x * 2).astype(np.int64)


def small(x):
    return x[:, :2, :2]


def squares(x):
    return x @ x.mT + np.eye(4, dtype=x.dtype)


def scattered(x):
    y = x.copy()
    y[[1, 1], [0, 2]] = 5
    return y


def through_ufunc(name):
    ufunc = getattr(np, name)
    if any(loop.startswith("f") for loop in ufunc.types):
        return lambda x: ufunc(*[x + (name == "arccosh"), x[::-1]][: ufunc.nin])
    return lambda x: ufunc(*[ids(x * 9), ids(x)][: ufunc.nin])


# For each primitive, a function of X that uses it.
EXAMPLES = {name: through_ufunc(name) for name in UFUNCS if name in PRIMITIVES}
EXAMPLES |= {
    name: lambda x, name=name: getattr(np, name)(x, 1)
    for name in ["sum", "prod", "max", "min", "argmax", "argmin", "sort", "argsort"]
}
EXAMPLES |= {
    "constant": lambda x: x * np.float32([1, 2]),
    "positions": scattered,
    "where": lambda x: np.where(x > 0.5, x, 0),
    "cast": ids,
    "erf": tn.ops.erf,
    "einsum": lambda x: x @ x.mT,
    "reshape": lambda x: x.reshape(8, 8),
    "broadcast": lambda x: np.broadcast_to(x, (3, *x.shape)),
    "transpose": lambda x: x.T,
    "slice": lambda x: x[:, ::-2, 1:],
    "pad": lambda x: np.pad(x, 1, constant_values=3),
    "concatenate": lambda x: np.concatenate([x, -x], 2),
    "take": lambda x: x[:, ids(x[0, 0])],
    "take_along_axis": lambda x: np.take_along_axis(x, ids(x), 1),
    "scatter": scattered,
    "solve": lambda x: np.linalg.solve(squares(x), x),
    "cholesky": lambda x: np.linalg.cholesky(squares(x)),
    "det_sign": lambda x: np.linalg.det(x[..., :2, :]),
    "log_abs_det": lambda x: np.linalg.slogdet(squares(x)).logabsdet,
    "require": lambda x: tn.require(x > 0, "not positive", x) or x,
    "scan": lambda x: tn.ops.scan(lambda c, row: (c * row + x[0],) * 2, x[1], x, reverse=True)[1],
    "item": lambda x: x.cumsum(1),
    "conv2d": lambda x: convolution.conv2d(x, small(x), **CONV),
    "conv2d_weight_grad": lambda x: convolution.conv2d_weight_grad(x, small(x), **CONV),
    "conv2d_input_grad": lambda x: convolution.conv2d_input_grad(
        small(x), small(x), input_size=(4, 4), **CONV
    ),
    "max_pool2d": lambda x: pooling.max_pool2d(x, **POOL),
    "max_pool2d_grad": lambda x: pooling.max_pool2d_grad(
        x, pooling.max_pool2d(x, **POOL), small(x), **POOL
    ),
    "sum_pool2d": lambda x: pooling.sum_pool2d(x, **POOL),
    "sum_pool2d_grad": lambda x: pooling.sum_pool2d_grad(small(x), input_size=(4, 4), **POOL),
}
NOT_IN_ONNX = {"conv2d_weight_grad", "max_pool2d_grad", "sum_pool2d_grad", *names_of(Matrix)}
# No engine is given a "size", which has the tests of open sizes below, or a "custom".
on_each_primitive = pytest.mark.parametrize("name", sorted(PRIMITIVES.keys() - {"size", "custom"}))


@on_each_primitive
def test_in_the_evaluator(name):
    graph = drop_dead(capture(EXAMPLES[name], X).graph)
    assert name in [node.op.name for node in graph.nodes]
    assert_trees_close(evaluate(graph, [X]), [EXAMPLES[name](X)])


@on_each_primitive
@pytest.mark.parametrize("engine", ["native", JAX])
def test_on_an_engine(name, engine):
    assert_trees_close([tn.jit(EXAMPLES[name], engine=engine)(X)], [EXAMPLES[name](X)])


@on_each_primitive
def test_in_an_onnx_file(name, tmp_path):
    model, x = Apply(lambda _, x: EXAMPLES[name](x), (X,)), np.zeros(2)
    if name in NOT_IN_ONNX:
        with pytest.raises(tn.TraceError, match=f"cannot export {name}"):
            exported(model, x, tmp_path)
    else:
        assert_runs_alike(exported(model, x, tmp_path)[0], model, x)


@pytest.mark.parametrize("source", SOURCES)
def test_the_evaluator_gives_what_the_function_does(source):
    function = as_function(source)
    with np.errstate(all="ignore"):
        expected = list(tn.leaves(function(*ARRAYS.values())).values())
    found = evaluate(capture(function, *ARRAYS.values()).graph, list(ARRAYS.values()))
    assert_trees_close(found, expected, 2e-6)


def test_the_evaluator_raises_what_numpy_does():
    graph = capture(lambda x, i: x[i], X, np.zeros(2, int)).graph
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        evaluate(graph, [X, np.array([1, 7])])


def through_its_graph(function, x):
    """As a transformation of functions would call it."""
    inner = capture(function, x)
    return Tracer(replay_graph(inner.graph, [lift(x), *inner.closure])[inner.graph.outputs[0]])


@pytest.mark.parametrize("engine", ["native", JAX])
def test_traces_nest_and_close_over_one_another(engine):
    def nested(call):
        def outer(x):
            scale = np.tanh(x)

            def middle(y):
                shift = y + scale
                return call(lambda z: (z * scale).cumsum(0) + shift, y * 2)

            return tn.ops.scan(lambda c, row: (call(middle, c + row), None), x, x)[0]

        return outer

    expected = nested(lambda function, x: function(x))(X)
    assert_trees_close([tn.jit(nested(through_its_graph), engine=engine)(X)], [expected])


def test_a_summary_inside_a_trace_may_read_its_arrays():
    def rows(x):
        return len(tn.summary(Apply(lambda y: y + x), x.shape).rows), x

    assert tn.jit(rows)(X)[0] == 1


def bind(graph, sizes):
    def bound(value):
        if isinstance(value, Graph):
            return bind(value, sizes)
        if type(value) is tuple:
            return tuple(map(bound, value))
        return size_at(value, sizes) if isinstance(value, OpenSize) else value

    new = {}
    for node in graph.inputs + graph.nodes:
        op = type(node.op)(*map(bound, vars(node.op).values()))
        new[node] = Node(op, tuple(new[x] for x in node.args), bound(node.shape), node.dtype)
    return Graph(*([new[x] for x in part] for part in (graph.inputs, graph.nodes, graph.outputs)))


def test_two_axes_can_be_left_open():
    def function(x):
        batch, time, _ = x.shape
        flat = np.pad(x, ((0, 0), (1, 0), (0, 0))).reshape(batch * (time + 1), 2)
        return (x[:, -1] * np.arange(batch)[:, None]).sum() / batch, flat, x.mean(1).cumsum(0)

    def open_in_batch(time):
        traces = {n: capture(function, np.zeros((n, time, 2))).graph for n in (3, 4, 5, 6)}
        return leave_open(traces, "batch")

    graph = leave_open({time: open_in_batch(time) for time in (7, 8, 9, 10)}, "time")
    assert graph.outputs[1].shape == (named("batch") * (named("time") + 1), 2)
    assert "size" in [node.op.name for node in graph.nodes]
    for shape in [(1, 1, 2), (13, 2, 2), (2, 40, 2)]:
        x = np.random.default_rng(0).normal(size=shape)
        bound = bind(graph, {"batch": shape[0], "time": shape[1]})
        assert_trees_close(evaluate(bound, [x]), list(function(x)), 1e-12)
