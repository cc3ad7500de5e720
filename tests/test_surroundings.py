"""Forks, hardened services, notebooks, other Pythons and unusual arrays."""

import array
import os
import platform
import sys

import numpy as np
import pytest

import typednn as tn
from tests.reference import (
    assert_trees_close,
    on_each_engine,
    reference_data,
    reference_state,
    run_python,
)

X, Y = reference_data()
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it calls into Linux")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_child_forked_while_another_thread_compiles_can_compile():
    script = """
        import itertools, os, signal, threading, time
        import numpy as np, typednn as tn

        def compile_for(size):
            assert tn.jit(lambda x: np.tanh(x @ x.T))(np.zeros((size, 3))).shape == (size, size)

        def keep_compiling():
            for size in itertools.takewhile(lambda _: not done, itertools.count(3)):
                compile_for(size)

        done, statuses = False, set()
        threading.Thread(target=keep_compiling).start()
        for turn in range(29):
            time.sleep(0.003 * turn)
            if not (child := os.fork()):
                signal.alarm(60)
                compile_for(2)
                os._exit(0)
            statuses.add(os.waitpid(child, 0)[1])
        done = True
        print(statuses)
    """
    assert run_python("-c", script) == "{0}\n"


@on_linux
def test_where_new_code_may_not_run_training_goes_on_in_numpy():
    script = """
        import ctypes, sys, warnings
        import numpy as np, typednn as tn
        from typednn.sklearn import MLPClassifier

        if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE
            sys.exit(print("unsupported"))
        x, y = tn.datasets.spiral(3000)
        state = tn.TrainState.init(tn.mlp([2, 256, 256, 3], rng=0), tn.CrossEntropy(), tn.SGD(0.1))
        with warnings.catch_warnings(record=True, action="always") as caught:
            found = tn.fit(state, x, y, validation=(x, y))
        assert found == tn.fit(state, x, y, validation=(x, y), engine="numpy")
        assert MLPClassifier(max_iter=20, random_state=0).fit(x, y).score(x, y) > 0.5
        print(*[warning.message for warning in caught])
    """
    printed = run_python("-c", script)
    if printed == "unsupported\n":
        pytest.skip("this kernel cannot deny executable memory")
    assert printed.count("running on NumPy") == 1


@on_linux
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets a register of x86")
def test_helper_threads_flush_to_zero_when_the_caller_does():
    script = """
        import ctypes
        import numpy as np, typednn as tn

        x, halve = np.full((1500, 1500), 2e-38, np.float32), tn.jit(lambda x: x * np.float32(0.25))
        assert halve(x).all()
        library, settings = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
        library.fegetenv(settings)
        settings[7] |= 0x8040
        library.fesetenv(settings)
        print({int(np.count_nonzero(halve(x).view(np.int32))) for _ in range(300)})
    """
    assert run_python("-c", script) == "{0}\n"


def test_integers_under_any_of_c_s_names():
    script = """
        import array, numpy as np, typednn as tn

        state = tn.TrainState.init(tn.mlp([2, 3], rng=0), tn.CrossEntropy(), tn.SGD(0.1))
        x, labels = np.ones((2, 2)), [array.array(code, [0, 2]) for code in "qQlLiIhb"]
        print(len({tn.fit(state, x, y)[1]["loss"][0] for y in [*labels, np.array([0, 2])]}))
    """
    assert run_python("-c", script) == "1\n"
    assert tn.train_step(reference_state(), X[:2], np.asarray(array.array("q", [0, 2])))[1] > 0


@on_each_engine
def test_big_endian_arrays_are_numbers_like_any_other(engine):
    def swapped(tree):
        return tn.map_leaves(lambda x: x.astype(x.dtype.newbyteorder(">")), tree)

    state, (x, y), table = reference_state(), swapped((X, Y)), swapped(np.arange(2.0))
    assert_trees_close(tn.jit(lambda x: x * table + x, engine=engine)(x), X * table + X)
    step = tn.jit(tn.train_step, engine=engine)
    assert_trees_close(step(state, x, y), tn.train_step(state, X, Y))
    other = tn.TrainState.init(swapped(state.model), state.loss, state.optimizer)
    assert tn.fit(other, x, y, engine=engine) == tn.fit(state, X, Y, engine=engine)
    assert_trees_close(tn.predict(other.model, x, engine=engine), tn.predict(state.model, X))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("kind", [lambda x: np.ma.array(x, mask=x > 1), np.matrix])
def test_arrays_with_arithmetic_of_their_own_are_refused(kind):
    plain, square = np.arange(4.0).reshape(2, 2), tn.jit(lambda x: (x * x).sum())
    special = kind(plain)
    assert square(plain) == 14
    for call in (lambda: square(special), lambda: tn.jit(lambda x: x * special)(plain)):
        with pytest.raises(tn.TraceError, match="pass a plain array"):
            call()


@pytest.mark.peers
def test_a_tensor_is_no_argument():
    import torch

    with pytest.raises(tn.TraceError, match=r"Tensor.*np\.asarray"):
        tn.jit(lambda x, t: x * t.numpy())(X, torch.ones(2))


CELL = """
@tn.record
class Cache:
    x: Float[Array, "batch dim"]

@tn.record
class Scale:
    gain: Float[Array, "dim"]

    @tn.checked
    def forward(self, x: Float[Array, "batch dim"], ctx: tn.Context) -> tuple[Array, Cache]:
        return x * self.gain, Cache(x)

    @tn.checked
    def backward(self, cache: Cache, grad: Array) -> tuple[Array, "Scale"]:
        return grad * self.gain, Scale((grad * cache.x).sum(axis=0))
"""


def notebook():
    return {"__name__": "__main__", "tn": tn, "Array": tn.Array, "Float": tn.Float}


def assert_trains(layer):
    state = tn.TrainState.init(tn.sequential(layer), tn.MSE(), tn.SGD(0.1))
    np.testing.assert_array_equal(tn.predict(state.model, X), X)
    assert_trees_close(tn.fit(state, X, -X)[0].model, tn.train_step(state, X, -X)[0].model)


def test_a_model_outlives_a_second_run_of_the_cell_that_defines_it():
    exec(CELL, scope := notebook())
    older = scope["Scale"](np.ones(2, np.float32))
    exec(CELL, scope)
    assert_trains(older)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_annotations_that_are_evaluated_late():
    exec(CELL.replace('"Scale"', "Scale"), scope := notebook())
    assert_trains(scope["Scale"](np.ones(2, np.float32)))
    exec("def metric(outputs: Unknown, targets: Unknown): return 7", scope)
    scores = tn.evaluate(tn.ReLU(), tn.MSE(), X, X, metrics=[scope["metric"]], sample_weight=Y)
    assert scores["metric"] == 7
