import ast
from pathlib import Path

import pytest

import typednn as tn
from tests.reference import run_python


def test_type_checkers_see_the_names_that_programs_get():
    stub = ast.parse(Path(tn.__file__).with_suffix(".pyi").read_text())
    names = [x for node in stub.body if isinstance(node, ast.ImportFrom) for x in node.names]
    assert sorted(name.asname for name in names) == sorted(tn.__all__)  # `as` makes them public
    assert all(getattr(tn, name) for name in tn.__all__)


def test_names_are_listed_before_they_load_and_only_what_is_used_loads():
    script = """
        import sys, typednn as tn
        assert "LSTM" in dir(tn) and tn.Linear and "typednn.layers.recurrent" not in sys.modules
        from typednn import *
        print(LSTM.__module__, ops.erf.__name__)
    """
    assert run_python("-c", script).split() == ["typednn.layers.recurrent", "erf"]


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="module 'typednn' has no attribute 'Lineer'"):
        _ = tn.Lineer


def test_a_new_process_loads_a_layer_that_it_has_never_named(tmp_path):
    tn.save(tmp_path / "model", tn.GRU.init(2, 3, rng=0))
    script = "import typednn as tn; print(type(tn.load('model', object)).__name__)"
    assert run_python("-c", script, cwd=tmp_path).strip() == "GRU"


@pytest.mark.parametrize("engine", ["native", "numpy"])
def test_a_name_may_first_be_used_while_a_function_is_traced(engine):
    script = f"""
        import numpy as np, typednn as tn
        gelu = tn.jit(lambda x: tn.forward(tn.GELU(), x)[0], engine={engine!r})
        print(gelu(np.ones(1))[0].round(4))
    """
    assert run_python("-W", "error", "-c", script).strip() == "0.8413"
