"""The planted mistakes and the correct functions, under mypy and at run time."""

import importlib
import inspect
import itertools
import typing

import numpy as np
import pytest

import typednn as tn
from tests.mypy_plugin import harness
from typednn.core import dims
from typednn.core.hints import alternatives, is_array_hint


def functions(prefix):
    for path in sorted(harness.CASES.glob(f"{prefix}_*.py")):
        module = importlib.import_module(f"tests.mypy_plugin.cases.{path.stem}")
        for name, function in inspect.getmembers(module, inspect.isfunction):
            if function.__module__ == module.__name__:
                yield pytest.param(function, id=name)


WRONG, CORRECT = list(functions("wrong")), list(functions("correct"))


def arguments_for(function):
    """Arrays that fit the annotations, with a size of its own for each name."""
    sizes = {"three": 3, "also_three": 3, "six": 6}
    spare = itertools.count(9, 2)
    rng = np.random.default_rng(0)

    def make(hint):
        hint = alternatives(hint)[0]
        if hint is np.ndarray:
            return np.ones(1)
        if not is_array_hint(hint):
            return hint(*map(make, typing.get_type_hints(hint).values()))
        shape = []
        for axis in dims.parse(hint.dim_str):
            if axis.text not in sizes:
                sizes[axis.text] = int(axis.text) if axis.kind == "fixed" else next(spare)
            shape += [2] * axis.variadic + [sizes[axis.text]]
        values = rng.uniform(0.1, 1, shape)
        return {"Bool": values > 0.5, "Integer": (values > 0.5) * 1}.get(
            hint.dtype.__name__, values
        )

    hints = typing.get_type_hints(function)
    return [make(hints[name]) for name in inspect.signature(function).parameters]


def test_there_are_enough_cases():
    assert min(len(WRONG), len(CORRECT)) >= 60


def test_mypy_reports_each_mistake_on_its_line_and_nothing_else(project):
    paths = sorted(harness.CASES.glob("*.py"))
    modules = [part for path in paths for part in ("-m", f"tests.mypy_plugin.cases.{path.stem}")]
    reports = harness.run(project, *modules, env={"MYPYPATH": str(harness.ROOT)})
    expected = {(p.name, line): text for p in paths for line, text in harness.planted(p).items()}
    assert len(expected) == len(WRONG)
    assert sorted((r.file, r.line, r.code) for r in reports) == sorted(
        (*place, "shape") for place in expected
    )
    assert [r for r in reports if expected[r.file, r.line] not in r.message] == []


@pytest.mark.parametrize("function", WRONG)
def test_a_mistake_also_fails_at_run_time(function):
    arguments = arguments_for(function)
    with pytest.raises((ValueError, IndexError)):
        tn.checked(function)(*arguments)


@pytest.mark.parametrize("function", CORRECT)
def test_a_correct_function_runs_and_keeps_its_annotations(function):
    assert tn.checked(function)(*arguments_for(function)) is not None
