"""The traces made so far, so that a function is traced once for each signature."""

from collections.abc import Callable, Hashable
from typing import Any

from typednn.core.memo import Memo
from typednn.core.signature import signatures, spelled_out
from typednn.core.switch import checks_enabled
from typednn.engines.collector import without_collecting
from typednn.graph.capture import Captured, capture_pure

# An engine keeps its machine code only as long as the trace lives, so this bounds both.
_traces: Memo[Hashable, Captured] = Memo(128)


@without_collecting()
def _capture(function: Callable[..., Any], *arguments: Any) -> Captured:
    return capture_pure(function, *arguments)


def traced(function: Callable[..., Any], *arguments: Any) -> Captured:
    key = function, checks_enabled(), signatures(arguments)
    captured = _traces.get(key)
    if captured is None:
        # Records' signatures are forgotten now and then, but what they spell out stays equal.
        lasting = spelled_out(key)
        captured = _traces.get(lasting) or _traces.remember(lasting, _capture(function, *arguments))
        _traces.remember(key, captured)
    if captured.outside and not captured.outside.is_unchanged():
        captured = _traces[key] = _traces[spelled_out(key)] = _capture(function, *arguments)
    return captured
