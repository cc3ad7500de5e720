"""Arguments, results and errors of compiled code.

A fresh `partial` makes a function compile anew for each machine.
"""

import functools
import gc
import sys
import weakref

import numpy as np
import pytest

import typednn as tn
from typednn.engines.native import program


def reference_state(lr=0.03, seed=0):
    return tn.TrainState.init(tn.mlp([2, 64, 3], rng=seed), tn.CrossEntropy(), tn.SGD(lr))


def reference_batch(rows=32):
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, 2)).astype(np.float32), rng.integers(0, 3, rows)


@pytest.fixture
def compilations(monkeypatch, fresh_caches):
    made = []
    compile_text = program.MachineCode

    def counted(*arguments, **options):
        made.append(compile_text(*arguments, **options))
        return made[-1]

    monkeypatch.setattr(program, "MachineCode", counted)
    return made


def test_new_rates_and_parameters_do_not_recompile(compilations):
    step, (x, y) = tn.jit(tn.train_step), reference_batch(37)
    for seed, lr in enumerate([0.1, 0.2, 0.003]):
        state = reference_state(lr, seed)
        found, expected = step(state, x, y)[0], tn.train_step(state, x, y)[0]
        np.testing.assert_allclose(
            found.model.layers[0].weight, expected.model.layers[0].weight, atol=1e-6
        )
        tn.train_epoch(state, x, y, batch_size=37)
    assert len(compilations) == 2


def test_code_compiled_in_many_parts_gives_the_bits_of_one(monkeypatch, compilations, fresh_caches):
    results = []
    for cores in (1, 9):
        monkeypatch.setattr("typednn.engines.native.machine.thread_limit", lambda n=cores: n)
        fresh_caches()
        step = tn.jit(tn.train_step)
        results.append(step(reference_state(), *reference_batch(43)))
    assert results[0] == results[1]
    assert len(compilations) == 2


@pytest.mark.parametrize("switch", [gc.disable, gc.enable])
def test_compiling_leaves_the_collector_as_it_was(switch):
    switch()
    try:
        assert tn.jit(lambda x: x + 1)(np.zeros(3)).sum() == 3
        assert gc.isenabled() == (switch is gc.enable)
    finally:
        gc.enable()


@pytest.mark.parametrize("count", [7, 300])
def test_rows_that_are_an_outer_product_are_scattered(machine, count):
    def totals(ids, factors, rows):
        terms = factors[..., None] * rows[:, None]
        return tn.ops.scatter_add(ids.ravel(), terms.reshape(ids.size, -1), 11)

    rng = np.random.default_rng(0)
    factors, rows = (rng.integers(-3, 4, (count, n)).astype(np.float32) for n in (5, 19))
    arguments = rng.integers(-11, 11, (count, 5)), factors, rows
    np.testing.assert_array_equal(tn.jit(totals)(*arguments), totals(*arguments), strict=True)


def unaligned(x):
    raw = np.zeros(x.nbytes + 1, np.uint8)
    moved = np.ndarray(x.shape, x.dtype, raw, 1)
    moved[...] = x
    return moved


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        unaligned,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    ],
)
def test_any_layout_of_an_argument_is_read_right(arrange):
    x = arrange(np.arange(35, dtype=np.float32).reshape(5, 7))
    np.testing.assert_array_equal(tn.jit(lambda x: x @ x.T)(x), x @ x.T)


def test_results_are_what_numpy_would_give():
    state, batch = reference_state(), reference_batch()
    new, loss = tn.jit(tn.train_step)(state, *batch)
    assert type(loss) is np.float32
    assert state == reference_state()
    for array in tn.leaves(new).values():
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.setflags(write=True)
    first, second, same = tn.jit(lambda x: (x + 1, x + 1, x))(batch[0])
    first += 1
    assert not np.shares_memory(first, second)
    assert not np.shares_memory(same, batch[0])


def test_the_states_of_a_large_model_stay_as_they_were_handed_out():
    state = tn.TrainState.init(tn.mlp([2, 300, 300, 3], rng=0), tn.CrossEntropy(), tn.Adam())
    seen = []

    def keep(state, scores):
        seen.append((state, tn.map_leaves(np.copy, state)))

    tn.fit(state, *reference_batch(), epochs=3, callback=keep)
    assert all(state == copy for state, copy in seen)
    with pytest.raises(ValueError, match="WRITEABLE"):
        seen[0][0].model.layers[2].weight.setflags(write=True)


def test_calls_leak_no_references():
    step, state, (x, y) = tn.jit(tn.train_step), reference_state(), reference_batch()
    result = weakref.ref(step(state, x, y)[0].model.layers[0].weight)
    before = [sys.getrefcount(thing) for thing in (x, x.dtype, state.key)]
    for _ in range(100):
        step(state, x, y)
    assert [sys.getrefcount(thing) for thing in (x, x.dtype, state.key)] == before
    assert result() is None


@pytest.mark.parametrize("bad", [5, -6, 2**40, -(2**62)])
@pytest.mark.parametrize(
    "function",
    [
        lambda table, ids: table[ids],
        lambda table, ids: np.take_along_axis(table, ids[:, None], 0),
        lambda table, ids: tn.ops.scatter_add(ids, np.ones((40, 3), np.float32), 5) + table,
    ],
)
def test_a_bad_index_raises_what_numpy_does(machine, function, bad):
    table, ids = np.ones((5, 3), np.float32), np.zeros(40, np.int64)
    ids[[17, 39]] = bad, 77
    with pytest.raises(IndexError) as expected:
        function(table, ids)
    with pytest.raises(IndexError) as found:
        tn.jit(functools.partial(function))(table, ids)
    assert str(found.value) == str(expected.value)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.uint64, bool])
def test_the_first_failed_check_is_reported_with_its_value(machine, dtype):
    def function(x, ok):
        tn.require(ok | (x == x), "never")
        tn.require(ok, "bad value {}", x)
        tn.require(ok, "later")
        return x

    x = (
        np.linspace(-2.2, 90, 300)
        .astype(np.float32)
        .astype(np.int64 if dtype == np.uint64 else dtype)
    )
    x, ok = x.astype(dtype).reshape(100, 3), np.ones((100, 3), bool)
    ok[[1, 99], [1, 0]] = False
    with pytest.raises(ValueError, match="bad value") as found:
        tn.jit(function)(x, ok)
    assert str(found.value) == f"bad value {x[1, 1]!s}"


def scan_that_fails_twice():
    def function(x):
        def step(total, row):
            tn.require(row >= 0, "negative", row)
            return total + row, None

        return tn.ops.scan(step, np.zeros_like(x[:, 0]), x.T, reverse=True)[0]

    x = np.ones((9, 4), np.float32)
    x[0, 1], x[8, 2] = -1, -2
    return function, x


def test_a_check_in_a_scan_reports_the_earliest_step(machine):
    function, x = scan_that_fails_twice()
    with pytest.raises(ValueError, match=r"negative: -2\.0"):
        tn.jit(function)(x)


def test_an_epoch_stops_at_its_first_bad_label(machine):
    x, y = reference_batch(640)
    y[[100, 200]] = 7, 9
    with pytest.raises(ValueError, match="label 7 "):
        tn.train_epoch(
            reference_state(), x, y, shuffle=False, step=functools.partial(tn.train_step)
        )


@pytest.mark.parametrize("optimizer", [tn.SGD(0.1), tn.Adam(0.01)])
def test_an_epoch_matches_numpy(machine, optimizer):
    model = tn.mlp([2, 33, 17, 3], activation=tn.Tanh(), rng=0)
    state, (x, y) = tn.TrainState.init(model, tn.CrossEntropy(), optimizer), reference_batch(150)
    found, found_loss = tn.train_epoch(
        state, x, y, batch_size=29, step=functools.partial(tn.train_step)
    )
    expected, loss = tn.train_epoch(state, x, y, batch_size=29, engine="numpy")
    assert found_loss == pytest.approx(loss, rel=1e-5)
    for path, array in tn.leaves(expected).items():
        np.testing.assert_allclose(tn.leaves(found)[path], array, atol=1e-5, err_msg=path)


def test_machine_code_is_freed_when_the_caches_are_full():
    double = tn.jit(lambda x: 2 * x)
    for size in range(1, 301):
        double(np.ones(size, np.float32))
    gc.collect()
    assert len(program._programs) <= 200
