"""The traces made so far, and their machine code."""

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from typednn.core.annotations import Array
from typednn.core.collector import without_collecting
from typednn.core.memo import Memo
from typednn.core.signature import signatures, spelled_out
from typednn.core.switch import checks_enabled
from typednn.engines.protocol import Engine, backend
from typednn.graph.capture import Captured, Trace, capture_pure, capture_repeatable
from typednn.graph.simplify import fingerprint

Run = Callable[[list[Array]], Sequence[Array]]

# An engine keeps its machine code only as long as the graph lives, so these bound both.
_traces: Memo[Hashable, Trace] = Memo(128)
_by_graph: Memo[Hashable, Captured] = Memo(128)
_compiled: weakref.WeakKeyDictionary[Captured, dict[Engine, Run]] = weakref.WeakKeyDictionary()


def traced(function: Callable[..., Any], *arguments: Any) -> Trace:
    """An earlier trace, for as long as what it read is seen to be the same."""
    key = function, checks_enabled(), signatures(arguments)
    # Records' signatures are forgotten now and then, but what they spell out stays equal.
    trace = _traces.get(key) or _traces.get(spelled_out(key))
    if trace is None or not trace.is_current():
        with without_collecting():
            trace = _shared(capture_pure(function, *arguments), function, arguments)
        _traces.remember(spelled_out(key), trace)
    return trace if _traces.get(key) is trace else _traces.remember(key, trace)


@without_collecting()
def traced_afresh(function: Callable[..., Any], *arguments: Any, is_watched: bool) -> Trace:
    """A new trace, which is to stand for many runs of the function."""
    return _shared(
        capture_repeatable(function, *arguments, is_watched=is_watched), function, arguments
    )


def _shared(trace: Trace, function: object, arguments: tuple[Any, ...]) -> Trace:
    """A trace that gives an earlier one's graph takes its place, and so finds its machine code."""
    captured = trace.captured
    if trace.outside is None or captured.results.unhashable:
        return trace
    forms = spelled_out((signatures(arguments), captured.returned))
    key = function, fingerprint(captured.graph), forms
    return trace._replace(captured=_by_graph.get(key) or _by_graph.remember(key, captured))


def compiled(captured: Captured, engine: Engine) -> Run:
    runs = _compiled.setdefault(captured, {})
    if engine not in runs:
        runs[engine] = backend(engine).compile_function(captured)
    return runs[engine]
