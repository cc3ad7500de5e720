"""What goes into the engine and comes out of it, and JAX's settings around that."""

import re

import numpy as np
import pytest

import typednn as tn
from tests.reference import (
    ROOT,
    assert_trees_close,
    message_of,
    reference_data,
    reference_state,
    run_python,
)

X, Y = reference_data(100)
peers = pytest.mark.peers


@pytest.fixture
def jax():
    import jax

    return jax


@pytest.fixture(params=[0, 10**12], ids=["step by step", "one loop"])
def either_loop(request, monkeypatch, fresh_caches):
    from typednn.engines.jax import loop

    monkeypatch.setattr(loop, "_LIGHT_STEP", request.param)


def test_without_jax_the_error_says_what_to_install():
    printed = run_python(
        "-c",
        """
        import sys
        sys.modules["jax"] = None
        import typednn as tn
        state = tn.TrainState.init(tn.mlp([1, 2], rng=0), tn.CrossEntropy(), tn.SGD(0.1))
        try:
            tn.fit(state, [[0.0]], [0], engine="jax")
        except ImportError as error:
            print(error)
        """,
    )
    assert "pip install jax" in printed


@peers
def test_results_are_what_numpy_would_give():
    new, loss = tn.jit(tn.train_step, engine="jax")(reference_state(), X, Y)
    assert type(loss) is np.float32
    for array in tn.leaves(new).values():
        assert type(array) is np.ndarray
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.setflags(write=True)
    first, second, same = tn.jit(lambda x: (x + 1, x + 1, x), engine="jax")(X[::-2])
    first += 1
    np.testing.assert_array_equal(second, X[::-2] + 1)
    assert not np.shares_memory(same, X)


@peers
def test_64_bits_are_kept_and_no_setting_changes(jax):
    before = dict(jax.config.values)
    arguments = np.array([1 + 2.0**-40]), np.array([2**40 + 1])
    found = tn.jit(lambda x, n: (x * 2, n * 2), engine="jax")(*arguments)
    assert_trees_close(found, tuple(2 * array for array in arguments), 0)
    state = reference_state(tn.Adam(0.01), np.float64)
    found, expected = (tn.fit(state, X, Y, engine=engine)[0] for engine in ("jax", "numpy"))
    assert_trees_close(found, expected, 1e-12)
    assert jax.config.values == before
    assert jax.numpy.ones(1).dtype == np.float32


@peers
def test_the_users_strict_settings_do_not_apply_to_us(jax):
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        found = tn.jit(lambda x: x[Y] - x[0], engine="jax")(X)
    np.testing.assert_array_equal(found, X[Y] - X[0])


@peers
def test_products_are_exact_unless_the_user_asks_for_less(jax, monkeypatch):
    """A CPU ignores the precision, so this reads what XLA is told."""
    from typednn.engines.jax import program

    told, evaluate = [], program.evaluate

    def spy(graph, inputs, *rest):
        told.append(str(jax.make_jaxpr(lambda x: evaluate(graph, x, *rest))(inputs)))
        return evaluate(graph, inputs, *rest)

    monkeypatch.setattr(program, "evaluate", spy)
    model = tn.sequential(tn.Conv2d.init(1, 2, 3, rng=0), tn.Flatten(), tn.Linear.init(8, 3, rng=0))
    state = tn.TrainState.init(model, tn.CrossEntropy(), tn.SGD(0.1))
    arguments = state, np.ones((5, 4, 4, 1), np.float32), Y[:5]
    step = tn.jit(tn.train_step, engine="jax")
    step(*arguments)
    with jax.default_matmul_precision("bfloat16"):
        step(*arguments)
    exact, quick = told
    products = exact.count("dot_general[") + exact.count("conv_general_dilated[")
    assert products == 5 == exact.count("precision=(Precision.HIGHEST, Precision.HIGHEST)")
    assert "HIGHEST" not in quick


@peers
def test_a_run_resumes_on_any_engine(tmp_path, either_loop):
    model = tn.sequential(tn.Linear.init(2, 8, rng=0), tn.Dropout(0.5), tn.Linear.init(8, 3, rng=1))
    first = state = tn.TrainState.init(model, tn.CrossEntropy(), tn.Adam(0.01))
    for engine in ("jax", "native", "jax", "numpy"):
        tn.fit(state, X, Y, epochs=2, checkpoint=tmp_path / "run", engine=engine)
        state = tn.load(tmp_path / "run")
    assert_trees_close(state, tn.fit(first, X, Y, epochs=8, engine="numpy")[0])


@peers
def test_steps_never_write_to_a_state_that_the_user_holds(either_loop):
    """The native engine aligns its results, so JAX reads them without a copy."""
    state, _ = tn.jit(tn.train_step)(reference_state(tn.Adam(0.1)), X, Y)
    held = [(state, {path: x.copy() for path, x in tn.leaves(state).items()})]

    def hold(state, scores):
        held.append((state, {path: x.copy() for path, x in tn.leaves(state).items()}))

    tn.fit(state, X, Y, epochs=3, callback=hold, engine="jax")
    for state, copy in held:
        assert_trees_close(tn.leaves(state), copy, 0)


@peers
def test_the_state_stays_on_the_device_during_fit(monkeypatch):
    from typednn.engines.jax.devices import Devices
    from typednn.engines.jax.loop import JaxLoop

    sent, fetched, place, arrays = [], [], Devices.place, JaxLoop.arrays

    def counted(self, given, *args, **kwargs):
        sent.extend(array.shape for array in given)
        return place(self, given, *args, **kwargs)

    monkeypatch.setattr("typednn.training.epoch._REPLAY_SECONDS", np.inf)
    monkeypatch.setattr(Devices, "place", counted)
    monkeypatch.setattr(JaxLoop, "arrays", lambda self: fetched.append(1) or arrays(self))
    state, _ = tn.fit(reference_state(), X, Y, epochs=5, engine="jax")
    assert (sent.count((2, 64)), len(fetched)) == (1, 1)
    tn.predict(state.model, reference_data(9000)[0], engine="jax")  # in three pieces
    assert sent.count((2, 64)) == 2


@peers
def test_an_epoch_reports_its_first_bad_label(either_loop):
    y = Y.copy()
    y[[40, 70]] = 7, 9
    arguments = ValueError, tn.train_epoch, reference_state(), X, y
    assert "label 7 " in message_of(*arguments, shuffle=False, engine="jax")


@peers
def test_the_examples_in_the_manual_run():
    blocks = re.findall(r"```py\n(.*?)```", (ROOT / "docs/jax.md").read_text("utf-8"), re.DOTALL)
    names = {}
    exec("".join(blocks), names)
    assert (names["outputs"].argmax(axis=1) == names["y"]).mean() > 0.9


@peers
def test_sums_that_a_gpu_could_take_in_any_order_give_the_same_bits_each_time():
    rng = np.random.default_rng(0)
    lookup = tn.Embedding.init(5, 16, rng=0), tn.Reshape((4, 4, 16))
    window = tn.Conv2d.init(16, 32, 3, padding=1, rng=0), tn.MaxPool2d(2), tn.Flatten()
    model = tn.sequential(*lookup, *window, tn.Linear.init(128, 3, rng=0))
    state = tn.TrainState.init(model, tn.CrossEntropy(), tn.Adam())
    x, y = rng.integers(0, 5, (256, 16)), rng.integers(0, 3, 256)
    first, second = (tn.train_epoch(state, x, y, batch_size=64, engine="jax") for _ in range(2))
    assert first == second
