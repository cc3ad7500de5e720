import io
import itertools
import re
import sys
import types

import pytest

import typednn as tn
from tests.reference import reference_data, reference_state, run_python
from typednn.training import progress

X, Y = reference_data(70)


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.fixture
def drawn(monkeypatch):
    def fit(stream, seconds_a_piece, *data, **options):
        clock = itertools.count(0, seconds_a_piece)
        monkeypatch.setattr(progress, "time", types.SimpleNamespace(monotonic=clock.__next__))
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", stream)
            state = tn.with_leaves(reference_state(), {"epoch": 10})
            tn.fit(state, *data or (X, Y), epochs=3, engine="numpy", **options)
        return stream.getvalue()

    return fit


@pytest.mark.parametrize("stream", [Terminal, Notebook])
def test_a_long_run_shows_its_scores_and_the_time_left(drawn, stream):
    frames = drawn(stream(), 0.6, validation=(X, Y)).split("\r")
    scores = r"loss=[\d.]+ val_loss=[\d.]+ val_accuracy=[\d.]+"
    assert any(re.match(rf"epoch 12/13 .* \d\d:\d\d left, {scores}", x) for x in frames)
    assert re.match(rf"epoch 13/13 .* took \d\d:\d\d, {scores} *\n", frames[-1])


def test_logs_and_short_runs_are_quiet_unless_asked(drawn):
    assert not drawn(io.StringIO(), 9)
    assert not drawn(Terminal(), 0.01)
    assert not drawn(Terminal(), 9, progress=False)
    assert "epoch 13/13" in drawn(io.StringIO(), 0.01, progress=True)


def test_a_source_of_unknown_length_shows_its_steps(drawn):
    assert "epoch 11/13, step 2 " in drawn(Terminal(), 9, lambda: iter([(X, Y)] * 3))


def test_a_quiet_run_imports_nothing_that_it_does_not_use():
    script = """
        import sys, typednn as tn
        state = tn.TrainState.init(tn.mlp([2, 3], rng=0), tn.CrossEntropy(), tn.SGD(0.1))
        tn.fit(state, *tn.datasets.spiral(10))
        print(*{"tqdm", "safetensors", "matplotlib", "pandas"} & set(sys.modules))
    """
    assert not run_python("-c", script).strip()
