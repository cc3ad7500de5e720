"""Running a function once on symbolic arrays to get its graph."""

import pickle
import random
import traceback
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from typednn.core.dispatch import recorder
from typednn.core.errors import TraceError
from typednn.core.structure import Structure
from typednn.graph import rules as rules  # registers them
from typednn.graph.node import Graph, Node
from typednn.graph.outside import Outside
from typednn.graph.simplify import fingerprint
from typednn.graph.tape import Tape, show_line, supported
from typednn.graph.tracer import Memory, Tracer, lift

_RANDOM = (
    "cannot compile {}: it draws random numbers or reads something else that changes from call "
    "to call, and compiled code would repeat one value for ever. Draw from the context instead: "
    "ctx.normal(shape) or ctx.uniform(shape)."
)
_LEAK = (
    "cannot compile {}: it stores an array outside its results, which compiled code would never "
    "do again. Return the array instead."
)


@dataclass(eq=False)
class Captured:
    """A function's graph, with the trees that its inputs and outputs are the leaves of."""

    graph: Graph
    arguments: Structure
    results: Structure
    scalars: list[bool]  # for each output, whether NumPy would give a scalar
    outside: Outside | None = None  # what else the graph depends on


def capture(
    function: Callable[..., Any], *arguments: Any, note: Callable[[], object] | None = None
) -> Captured:
    """Trace `function(*arguments)`. Only the shapes and dtypes of the arrays in them are used."""
    layout = Structure(arguments)
    tape = Tape(note)
    token = recorder.set(tape)
    try:
        inputs = [Node("input", (), leaf.shape, supported(leaf.dtype)) for leaf in layout.leaves]
        tracers: list[Any] = [
            Tracer(node, Memory(writable=False), is_scalar=isinstance(x, np.generic))
            for node, x in zip(inputs, layout.flatten(arguments))
        ]
        result = function(*layout.build(tracers))
        results = Structure(result)
        arrays = results.flatten(result)
        outputs = [lift(array) for array in arrays]
    except Exception as error:
        if tape.refusal is not None and tape.refusal is not error:
            raise tape.refusal from None
        if isinstance(error, TypeError | AttributeError) and "Tracer" in str(error):
            # Compiled code that takes only real arrays has complained in its own words.
            last = traceback.extract_tb(error.__traceback__)[-1]
            line = show_line(last.filename, last.lineno or 0, last.name)
            raise TraceError(
                f"cannot compile a call that needs a real array: {error}{line}"
            ) from error
        raise
    finally:
        recorder.reset(token)
    if tape.refusal is not None:
        raise tape.refusal
    used = {arg for node in tape.nodes for arg in node.args}.union(outputs)
    if not used <= {*inputs, *tape.nodes}:
        raise TraceError("cannot compile a function that uses a symbolic array from another trace")
    if unknown := [value for value in results.settings if _may_hide_arrays(value)]:
        raise TraceError(
            f"cannot compile a function that returns a {type(unknown[0]).__name__}: return arrays, "
            "or records, tuples, lists and dictionaries of them"
        )
    scalars = [isinstance(array, np.generic) for array in arrays]
    return Captured(Graph(inputs, tape.nodes, outputs), layout, results, scalars)


def _may_hide_arrays(value: object) -> bool:
    if _is_plain(value):
        return False
    members = [value, *getattr(value, "__dict__", {}).values()]
    return isinstance(value, Iterator) or Outside(members).holds_symbolic_array


def capture_pure(function: Callable[..., Any], *arguments: Any) -> Captured:
    """`capture`, for a graph that will run again: the function must repeat itself."""
    layout = Structure(arguments)
    if layout.unhashable:
        raise TraceError(
            f"cannot compile for the value at arguments{layout.unhashable[0]}: all but arrays is "
            "part of the cache key, so it must be hashable; pass an array or a record"
        )
    involved = [function, *layout.classes, *(x for x in layout.settings if not _is_plain(x))]
    culprits = [x for x in involved if not _is_ours(x)]
    if not culprits:
        return capture(function, *arguments)

    names = " or ".join(sorted({getattr(x, "__name__", type(x).__name__) for x in culprits}))
    before = Outside(involved)
    states = _random_states(before.generators)
    try:
        captured = capture(function, *arguments)
        if Outside(involved).holds_symbolic_array:
            raise TraceError(_LEAK.format(names))
        has_drawn = _random_states(before.generators) != states
        if has_drawn or fingerprint(captured.graph) != fingerprint(
            capture(function, *arguments).graph
        ):
            raise TraceError(_RANDOM.format(names))
    except BaseException:
        before.restore()  # a run on NumPy may follow, and must not find the user's counters moved
        raise
    captured.outside = Outside(involved) or None
    return captured


def _is_ours(thing: object) -> bool:
    """A method of ours does not count, as its object may hold users' layers."""
    package = str(getattr(thing, "__module__", "")).partition(".")[0]
    return package == "typednn" and not isinstance(thing, types.MethodType)


def _is_plain(value: object) -> bool:
    return value is None or isinstance(value, bool | int | float | str | np.dtype)


def _random_states(generators: list[Any]) -> bytes:
    return pickle.dumps([np.random.get_state(), random.getstate(), *generators])
