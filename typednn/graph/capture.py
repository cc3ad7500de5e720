"""Running a function once on symbolic arrays to get its graph."""

import traceback
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from typednn.core.dispatch import recorder
from typednn.core.errors import TraceError
from typednn.core.signature import signature
from typednn.core.structure import Structure, structure_of
from typednn.graph import rules as rules  # registers them
from typednn.graph.code import users_code
from typednn.graph.effects import Effects
from typednn.graph.node import Graph, Node
from typednn.graph.outside import Outside
from typednn.graph.simplify import fingerprint
from typednn.graph.tape import Tape, show_line, supported
from typednn.graph.tracer import Memory, Tracer, lift, require_plain

_LEAK = (
    "it stores an array outside its results, which compiled code would never do again. "
    "Return the array instead."
)


@dataclass(eq=False)
class Captured:
    """A function's graph, with the trees that its inputs and outputs are the leaves of."""

    graph: Graph
    arguments: Structure
    results: Structure
    scalars: list[bool]  # for each output, whether NumPy would give a scalar
    returned: Hashable  # all of the results but their numbers


class Trace(NamedTuple):
    captured: Captured
    outside: Outside | None  # what else the graph depends on, unless all the code is the kit's

    def is_current(self) -> bool:
        return self.outside is None or self.outside.is_current()


def capture(
    function: Callable[..., Any], *arguments: Any, note: Callable[[], object] | None = None
) -> Captured:
    """Trace `function(*arguments)`. Only the shapes and dtypes of the arrays in them are used."""
    layout = structure_of(arguments)
    tape = Tape(note)
    token = recorder.set(tape)
    try:
        inputs = [Node("input", (), leaf.shape, supported(leaf.dtype)) for leaf in layout.leaves]
        tracers: list[Any] = [
            Tracer(node, Memory(writable=False), is_scalar=isinstance(x, np.generic))
            for node, x in zip(inputs, map(require_plain, layout.flatten(arguments)))
        ]
        result = function(*layout.build(tracers))
        results = structure_of(result)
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
    graph = Graph(inputs, tape.nodes, outputs)
    return Captured(graph, layout, results, scalars, (signature(result), *scalars))


def _may_hide_arrays(value: object) -> bool:
    if value is None or isinstance(value, bool | int | float | str | np.dtype):
        return False
    members = [value, *getattr(value, "__dict__", {}).values()]
    return isinstance(value, Iterator) or Outside(members).holds_symbolic_array


def capture_pure(function: Callable[..., Any], *arguments: Any) -> Trace:
    """`capture`, with what must stay as it is for the graph to serve again."""
    return _observed(function, arguments, is_watched=True)[0]


def capture_repeatable(
    function: Callable[..., Any], *arguments: Any, is_watched: bool = False
) -> Trace:
    """For a graph that will run many times in place of the function."""
    trace, effects = _observed(function, arguments, is_watched=is_watched)
    if effects and (change := effects.change()):
        raise change
    if effects and effects.outside.is_opaque:  # only the graph can show a change
        again = capture(function, *arguments).graph
        if fingerprint(again) != fingerprint(trace.captured.graph):
            raise effects.unrepeatable()
    return trace


def _observed(
    function: Callable[..., Any], arguments: tuple[Any, ...], *, is_watched: bool
) -> tuple[Trace, Effects | None]:
    """For a trace that `is_watched`, it pays to know which code ran: that reads far less."""
    layout = structure_of(arguments)
    if layout.unhashable:
        raise TraceError(
            f"cannot compile for the value at arguments{layout.unhashable[0]}: all but arrays is "
            "part of the cache key, so it must be hashable; pass an array or a record"
        )
    if not (roots := users_code(function, layout)):
        return Trace(capture(function, *arguments), None), None
    effects = Effects(roots)
    captured = effects.run(partial(capture, function, *arguments), notes_code=is_watched)
    if draw := effects.draw():
        raise draw
    changed = dict(effects.outside.watch.changes())
    if changed and Outside(roots).holds_symbolic_array:
        raise effects.refusal(_LEAK)
    if not is_watched:
        return Trace(captured, effects.outside), effects
    outside = Outside(roots, effects.ran)
    # It has changed what it reads, so its next run may go another way.
    outside.watch.has_gaps |= not changed.keys().isdisjoint(outside.watch.entries)
    return Trace(captured, outside), effects
