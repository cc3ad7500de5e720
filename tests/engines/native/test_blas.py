"""The engine that compiles only element-wise chains, for each processor that native code knows."""

import random

import numpy as np
import pytest

import typednn as tn
from tests.engines.native.random_graphs import SIZES, Builder, random_array
from tests.reference import assert_trees_close
from typednn.core.memo import Memo
from typednn.core.pool import Pool
from typednn.engines.blas import operations, passes
from typednn.engines.protocol import BLAS
from typednn.graph.capture import capture


@pytest.fixture(autouse=True)
def every_chain_is_compiled_anew(monkeypatch):
    monkeypatch.setattr("typednn.engines.blas.chains._COMPILING", -1)
    monkeypatch.setattr(passes, "_functions", Memo(256))


class DenseBuilder(Builder):
    """What a dense network's step is made of."""

    def reduce(self, x):
        function, axis = self.choose((np.sum, np.max)), self.choose((None, 0, -1))
        return [lambda x: function(x, axis, keepdims=True)]

    def matmul(self, x):
        return np.matmul, self.operand((x.shape[-1], self.choose(SIZES)))

    def spread(self, x):
        return lambda x, row: x + np.broadcast_to(row, x.shape), self.operand(x.shape[-1:])

    join = pad = gather = spread
    scatter = scan = windowed = Builder.binary


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed, machine, request):
    choose = random.Random(request.node.name).choice
    builder = DenseBuilder(choose, choose((np.float32, np.float64)))
    builder.new(random_array(choose, (choose(SIZES), choose(SIZES)), builder.dtype, seed % 3 == 0))
    while len(builder.steps) < 16:
        builder.grow()
        if builder.values[-1].ndim > 2:
            builder.values[-1] = builder.values[-1] > 0  # which nothing goes on from

    def program(*arguments):
        values = dict(zip(builder.inputs, arguments))
        for place, step, operands in builder.steps:
            values[place] = step(*(values[i] for i in operands))
        return [values[place] for place, _, _ in builder.steps[::-3]]

    arguments = list(builder.inputs.values())
    expected = program(*arguments)
    for found, wanted in zip(tn.jit(program, engine=BLAS)(*arguments), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)
    assert_trees_close(program(*arguments), expected, 0)


@pytest.mark.parametrize(("width", "turns"), [(1, False), (37, False), (600, False), (600, True)])
def test_an_epoch_overwrites_nothing_that_others_hold(width, turns, monkeypatch):
    monkeypatch.setattr(operations, "_has_avx512_kernels", lambda: turns)
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1100, width)), rng.normal(size=(1100, width))
    model = tn.mlp([width, width, 1, width], activation=tn.Tanh(), rng=0, dtype=np.float64)
    start, seen = tn.TrainState.init(model, tn.MSE(), tn.Adam()), {}
    for engine in ("numpy", BLAS):
        states = seen[engine] = [start]
        options = {"batch_size": 500, "shuffle": False, "engine": engine}
        tn.fit(start, x, y, epochs=3, callback=lambda s, _, kept=states: kept.append(s), **options)
    assert_trees_close(seen[BLAS], seen["numpy"], 1e-9)


@pytest.mark.parametrize(
    ("kernels", "turns"), [("SkylakeX", True), ("Haswell", False), (None, False)]
)
def test_a_narrow_product_is_turned_only_for_kernels_that_gain(kernels, turns, monkeypatch):
    library = {"architecture": kernels} if kernels else {}
    monkeypatch.setattr("threadpoolctl.threadpool_info", lambda: [library])
    uncached = operations._has_avx512_kernels.__wrapped__
    monkeypatch.setattr(operations, "_has_avx512_kernels", uncached)
    [product] = capture(np.matmul, np.ones((1000, 300)), np.ones((300, 4))).graph.outputs
    assert operations._is_quicker_on_its_side(product) == turns


def test_layers_of_any_size_share_their_code():
    def functions_after(sizes):
        state = tn.TrainState.init(tn.mlp(sizes, rng=0), tn.CrossEntropy(), tn.Adam())
        tn.train_epoch(state, np.ones((32, sizes[0])), np.ones(32, int), engine=BLAS)
        return len(passes._functions)

    assert functions_after([5, 7, 3]) == functions_after([9, 33, 4, 18, 61, 3]) > 0


def test_what_it_cannot_run_is_named():
    with pytest.raises(tn.TraceError, match="concatenate"):
        tn.jit(lambda x: np.concatenate([x, x]), engine=BLAS)(np.ones(3))


def test_users_cannot_name_it():
    with pytest.raises(ValueError, match="engine must be one of"):
        tn.jit(abs, engine="blas")


def test_a_pool_lends_memory_again_only_when_no_view_of_it_is_left():
    pool, kind = Pool(), ((100, 100), np.dtype(np.float64))
    view = pool.empty(*kind)[0].T
    address = view.ctypes.data
    assert pool.empty(*kind).ctypes.data != address
    del view
    assert address in [array.ctypes.data for array in (pool.empty(*kind), pool.empty(*kind))]
