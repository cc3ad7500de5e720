"""Running a function once on symbolic arrays to get its graph."""

import traceback
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from typednn.core.dispatch import is_tracing
from typednn.core.errors import TraceError
from typednn.core.signature import signature
from typednn.core.structure import Structure, structure_of
from typednn.graph import rules as rules  # registers them
from typednn.graph.code import users_code
from typednn.graph.effects import Effects
from typednn.graph.node import Graph, Node, placeholder
from typednn.graph.outside import Outside
from typednn.graph.simplify import fingerprint
from typednn.graph.tape import Mode, is_from_tracer, record_graph, run_traced, show_line, supported
from typednn.graph.tracer import Memory, Tracer, lift, require_plain

FOREIGN = "cannot compile a function that uses a symbolic array from another trace"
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
    closure: list[Node]  # of an enclosing trace: the graph takes them after the arguments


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
    inputs = [placeholder(leaf.shape, supported(leaf.dtype)) for leaf in layout.leaves]
    result: Any = None

    def run() -> list[Node]:
        nonlocal result
        tracers: list[Any] = [
            Tracer(node, Memory(writable=False), is_scalar=isinstance(x, np.generic))
            for node, x in zip(inputs, map(require_plain, layout.flatten(arguments)))
        ]
        result = run_traced(function, *layout.build(tracers))
        return list(map(lift, structure_of(result).flatten(result)))

    try:
        graph, closure = record_graph(inputs, run, note, Mode.CAPTURE)
    except (TypeError, AttributeError) as error:
        if "Tracer" not in str(error) or isinstance(error, TraceError) or is_from_tracer(error):
            raise
        # Compiled code that takes only real arrays has complained in its own words.
        last = traceback.extract_tb(error.__traceback__)[-1]
        line = show_line(last.filename, last.lineno or 0, last.name)
        raise TraceError(f"cannot compile a call that needs a real array: {error}{line}") from error
    if closure and not is_tracing():
        raise TraceError(FOREIGN)
    results = structure_of(result)
    if unknown := [value for value in results.settings if _may_hide_arrays(value)]:
        raise TraceError(
            f"cannot compile a function that returns a {type(unknown[0]).__name__}: return arrays, "
            "or records, tuples, lists and dictionaries of them"
        )
    scalars = [isinstance(array, np.generic) for array in results.flatten(result)]
    return Captured(graph, layout, results, scalars, (signature(result), *scalars), closure)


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
    if captured.closure:  # an engine has only the arguments to give it
        raise TraceError(FOREIGN)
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
