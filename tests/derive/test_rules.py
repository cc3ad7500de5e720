"""Each gradient's rule against finite differences and PyTorch, and each rule of `vmap`."""

import numpy as np
import pytest

import typednn as tn
from tests.derive.support import assert_two_orders_match, weighted_sum
from tests.graph.test_functions import ARRAYS, SOURCES, as_function
from tests.graph.test_primitives import EXAMPLES, X
from tests.layers.support import COMPILED, ENGINES, assert_close, normal
from typednn.derive.elementwise import RULES
from typednn.graph.node import Primitive
from typednn.graph.primitives import PRIMITIVES

X64 = X.astype(np.float64)
FLOATS = {k: x.astype(np.float64) for k, x in ARRAYS.items() if x.dtype.kind == "f" and k != "odd"}
# Finite differences fail on these: they are not finite, round, or are ill-conditioned.
ROUGH = "odd", "float32", "np.inf", "np.sqrt(n)", "a = n.copy()", "np.linalg.solve(d"


def test_every_primitive_with_arguments_has_both_rules():
    without = {"constant", "positions", "size", "item"}
    for name, kind in PRIMITIVES.items():
        assert name in without or kind.batched is not Primitive.batched, name
        assert name in without | {"require"} or kind.gradients is not Primitive.gradients, name


@pytest.mark.parametrize("name", sorted(EXAMPLES))
@pytest.mark.parametrize("engine", ENGINES)
def test_a_primitive_to_the_second_order(name, engine):
    assert_two_orders_match(lambda x: EXAMPLES[name](x) ** 2, [X64], engine)


@pytest.mark.parametrize("source", [s for s in SOURCES if not any(word in s for word in ROUGH)])
def test_a_function_of_numpy_to_the_second_order(source):
    def function(*floats):
        results = as_function(source)(**ARRAYS | dict(zip(FLOATS, floats)))
        return [np.sin(x) for x in tn.leaves(results).values() if x.dtype.kind == "f"]

    assert_two_orders_match(function, list(map(np.asarray, FLOATS.values())))


@pytest.mark.parametrize("name", sorted(EXAMPLES))
@pytest.mark.parametrize("engine", ENGINES)
def test_a_primitive_under_vmap(name, engine):
    def both(x):
        return EXAMPLES[name](x), tn.grad(lambda x: weighted_sum(EXAMPLES[name](x)))(x)

    examples = np.stack([X64, X64[::-1] * 0.9, X64[:, ::-1]])
    expected = [np.stack(parts) for parts in zip(*map(both, examples))]
    assert_close(list(tn.jit(tn.vmap(both), engine=engine)(examples)), expected, 1e-10)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("mapped", ["xtimk", "ywvdsnu"])
def test_a_function_of_numpy_under_vmap(source, mapped):
    def function(own, shared=ARRAYS):
        return list(tn.leaves(as_function(source)(**shared | own)).values())

    rows = [{k: np.flip(ARRAYS[k]) for k in mapped}, {k: ARRAYS[k] for k in mapped}]
    with np.errstate(all="ignore"):
        expected = [np.stack(parts) for parts in zip(*map(function, rows))]
    found = tn.vmap(function, (0, None))(
        {k: np.stack([r[k] for r in rows]) for k in mapped}, ARRAYS
    )
    for array, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(array, wanted, 1e-5, 1e-5, strict=True)


def looped(a, b):
    def step(carry, row):
        return np.tanh(carry @ b.T @ b / 4 + row), carry * row

    last, rows = tn.ops.scan(step, a[0], a, reverse=True)
    return rows + last


def written(a, b):
    c = a * 1
    c[1:, ::2] = b[:2, 1::2]
    c[[0, 0], [1, 1]] *= 2
    np.add.at(c, [2, 2], b[1:])
    return c


MOVES = [
    lambda a, b: a * b,
    lambda a, b: a / (1 + b * b),
    lambda a, b: np.sin(a) - b[::-1],
    lambda a, b: np.where(a > 0.1, np.tanh(b), np.exp(-a * a)),
    lambda a, b: a @ b.T @ a / 8,
    lambda a, b: a - b.mean(0) / (1 + b.std(1, keepdims=True)),
    lambda a, b: np.concatenate([a[:, :1], b[:, 1:]], 1).cumsum(1) / 2,
    lambda a, b: a[[2, 0, 2]] * b.max(0),
    lambda a, b: tn.ops.softmax(a, 0) * tn.ops.logsumexp(b),
    lambda a, b: np.sort(a + np.sin(np.arange(4)), 1) * tn.ops.sigmoid(b),
    lambda a, b: np.linalg.solve(a @ a.T + np.eye(3), b),
    lambda a, b: tn.vmap(lambda row: np.tanh(row @ b.T) @ b)(a),
    lambda a, b: tn.grad(lambda c: np.sin(c * b).sum())(a),
    looped,
    written,
]


def random_graph(seed):
    def function(*arrays):
        rng, arrays = np.random.default_rng(seed), list(arrays)
        for move in rng.choice(MOVES, 6):
            arrays.append(move(arrays[-1], arrays[rng.integers(len(arrays))]))
        return arrays[-2:]

    return function, [normal(3, 4, seed=seed + i, dtype=float) for i in range(2)]


@pytest.mark.parametrize("seed", range(60))
def test_a_random_graph(seed):
    assert_two_orders_match(*random_graph(seed))


@pytest.mark.parametrize("seed", range(100, 108))
@pytest.mark.parametrize("engine", COMPILED)
def test_a_random_graph_compiled(seed, engine):
    assert_two_orders_match(*random_graph(seed), engine)


def assert_as_in_pytorch(ours, theirs, *arrays):
    import torch

    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    result = theirs(*tensors)
    seed = np.cos(1.0 + np.arange(result.numel())).reshape(result.shape)
    result.backward(torch.tensor(seed))
    found = tn.grad(lambda given: (ours(*given) * seed).sum())(arrays)
    for grad, tensor in zip(found, tensors):
        wanted = np.zeros_like(grad) if tensor.grad is None else tensor.grad.numpy()
        finite = np.isfinite(wanted)
        np.testing.assert_allclose(grad[finite], wanted[finite], 1e-9, 1e-12)


@pytest.mark.peers
@pytest.mark.parametrize("name", sorted(RULES.keys() - {"cast", "where", "floor_divide"}))
def test_a_function_of_each_element_as_in_pytorch(name):
    import torch

    values = np.array([0, 1, -1, 0.3, -0.7, 2.5, -3.5, 2])
    arrays = [np.array(x) for x in np.broadcast_arrays(values, values[:, None])]
    theirs = getattr(torch, {"power": "pow", "rint": "round"}.get(name, name))
    ours = tn.ops.erf if name == "erf" else getattr(np, name)
    assert_as_in_pytorch(ours, theirs, *arrays[: len(RULES[name])])


TIED = np.array([[1.0, 3, 3, 0], [0, 0, -2, 0], [2, 1, 1, 4]])
PAIRS = {
    "x.max(1) + x.min()": "x.amax(1) + x.min()",
    "x.prod(1) + x.sum(0)[1:]": "x.prod(1) + x.sum(0)[1:]",
    "x.clip(0, 3)": "x.clip(0, 3)",
    "np.where(x > 1, x, -x).astype(float)": "torch.where(x > 1, x, -x)",
    "np.sort(x, 1)": "x.sort(dim=1, stable=True)[0]",
    "x.cumprod(1) + x.cumsum(0)": "x.cumprod(1) + x.cumsum(0)",
    "np.pad(x.T[::2], 1).reshape(-1)": "F.pad(x.T[::2], [1] * 4).reshape(-1)",
    "np.concatenate([x, x[[1, 1]]])": "torch.cat([x, x[[1, 1]]])",
    "np.take_along_axis(x, i, 1)": "x.gather(1, i)",
    "at(np.add, x, i[0], x[1:] * 2)": "x.index_add(0, i[0], x[1:] * 2)",
    "at(np.maximum, x, i[0], x[1:])": "x.index_reduce(0, i[0], x[1:], 'amax')",
    "np.linalg.norm(x * 0) + (x * 0).std()": "(x * 0).norm() + (x * 0).std(correction=0)",
    "np.linalg.solve(x[:, 1:], x)": "torch.linalg.solve(x[:, 1:], x)",
    "np.linalg.slogdet(x[:, 1:])[1]": "torch.linalg.slogdet(x[:, 1:])[1]",
    "np.linalg.cholesky(x @ x.T)": "torch.linalg.cholesky(x @ x.T)",
    "tn.ops.log_softmax(x, 0) * tn.ops.softmax(x)": "x.log_softmax(0) * x.softmax(1)",
    "tn.ops.logsumexp(x, 0) * tn.ops.sigmoid(x)": "x.logsumexp(0) * x.sigmoid()",
    "tn.ops.conv2d(x[None, ..., None], x[:2, :2, None, None], padding=1)[0, ..., 0]": (
        "F.conv2d(x[None, None], x[None, None, :2, :2], padding=1)[0, 0]"
    ),
    "max_pool2d(x[None, ..., None], window=W)[0, ..., 0]": "F.max_pool2d(x[None], 2, 1)[0]",
    "sum_pool2d(x[None, ..., None], window=W)[0, ..., 0]": "4 * F.avg_pool2d(x[None], 2, 1)[0]",
}


def at(ufunc, x, rows, values):
    x = x.copy()
    ufunc.at(x, rows, values)
    return x


@pytest.mark.peers
@pytest.mark.parametrize("source", PAIRS)
def test_ties_and_zeros_as_in_pytorch(source):
    import torch

    from typednn.ops import pooling, window

    i = np.array([[1, 1], [0, 2], [3, 3]])
    ours = vars(pooling) | globals() | {"i": i, "W": window.Window((2, 2), (1, 1))}
    theirs = {"torch": torch, "F": torch.nn.functional, "i": torch.tensor(i)}
    assert_as_in_pytorch(
        eval(f"lambda x: {source}", ours), eval(f"lambda x: {PAIRS[source]}", theirs), TIED
    )
