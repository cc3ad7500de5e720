"""The graphs that one call of `fit`, `evaluate` or `predict` has traced.

Users' code may read its settings in any way, so its graphs last only until more of it has run.
"""

import warnings
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from typednn.core.errors import TraceError
from typednn.core.memo import Memo
from typednn.core.running import frames, is_our_code
from typednn.core.structure import structure_of
from typednn.core.switch import checks_enabled
from typednn.engines.cache import traced, traced_afresh
from typednn.graph.capture import Captured, Trace
from typednn.graph.code import users_code
from typednn.graph.effects import Effects
from typednn.graph.tape import is_from_tracer

_of_the_kit: Memo[Hashable, Captured] = Memo(128)


class Traces:
    """A key must tell the function, and the signatures of its arguments."""

    def __init__(self) -> None:
        self._of_users: Memo[Hashable, Trace] = Memo(128)
        self.is_watched = False  # whether `recheck` will be called

    def get(self, key: Hashable) -> Captured | None:
        trace = self._of_users.get(key) if self._of_users else None
        return trace.captured if trace else _of_the_kit.get((key, checks_enabled()))

    def add(self, key: Hashable, function: Callable[..., Any], *arguments: Any) -> Captured:
        if users_code(function, structure_of(arguments)):
            trace = traced_afresh(function, *arguments, is_watched=self.is_watched)
            return self._of_users.remember(key, trace).captured
        return _of_the_kit.remember((key, checks_enabled()), traced(function, *arguments).captured)

    def forget(self) -> None:
        """After a callback or a metric, or a step that ran as Python."""
        self._of_users.clear()

    def recheck(self) -> None:
        """After each batch of a source, which comes too often to trace again for no reason."""
        for key, (_, outside) in list(self._of_users.items()):
            if outside and not outside.watch.is_unchanged():
                del self._of_users[key]


class Rehearsal(NamedTuple):
    """A run on real arrays. If it had an effect, it counts as its batch's run: none is undone."""

    result: Any
    draw: TraceError | None
    change: TraceError | None


def possible_effects(function: Callable[..., Any], *arguments: Any) -> Effects | None:
    """None if tracing this call could neither change Python's state nor use up a random number."""
    roots = users_code(function, structure_of(arguments))
    effects = Effects(roots) if roots else None
    return effects if effects and effects.are_possible else None


def rehearse(effects: Effects, function: Callable[..., Any], *arguments: Any) -> Rehearsal:
    with np.errstate(all="ignore"):
        result = effects.run(partial(function, *arguments))
    return Rehearsal(result, effects.draw(), effects.change())


def warn(message: str) -> None:
    """From the user's line."""
    depth = [is_our_code(frame.f_code) for frame in list(frames())].index(False)
    warnings.warn(message, RuntimeWarning, stacklevel=depth + 1)


def raise_if_our_bug(error: Exception) -> None:
    """For an error from tracing a call that has since succeeded on real arrays."""
    if is_from_tracer(error):
        error.add_note('This is a bug in the tracer of typednn. engine="numpy" goes round it.')
        raise error


def warn_of_numpy(refusal: Exception) -> None:
    warn(f"running on NumPy, which is slower: {refusal}")
