"""What one run of users' code does besides giving its result."""

import datetime
import os
import pickle
import random
import sys
import time
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeVar

import numpy as np

from typednn.core.collector import without_collecting
from typednn.core.errors import TraceError
from typednn.core.running import frames
from typednn.graph.code import PLAIN_PACKAGES
from typednn.graph.outside import CACHE, Outside

R = TypeVar("R")

_CLOCK_NAMES = ("time", "monotonic", "perf_counter", "process_time")
_CLOCKS = {getattr(time, name + unit) for name in _CLOCK_NAMES for unit in ("", "_ns")}
_UNREPEATABLE = {*_CLOCKS, datetime.datetime.now, os.urandom}
_SEEDING = random.Random.seed.__code__


class Effects:
    """Made just before the run, from the parts of it that are users'."""

    def __init__(self, roots: list[object]) -> None:
        self.roots, self.outside = roots, Outside(roots)
        self.ran: dict[int, CodeType] | None = None  # the code that was heard
        self._has_drawn = False
        outside = self.outside
        self._may_draw = outside.is_opaque or outside.may_draw
        self.are_possible = outside.is_changeable or self._may_draw

    @property
    def are_likely(self) -> bool:
        return bool(self.outside.generators) or self.outside.keeps_a_tally

    def run(self, action: Callable[[], R], *, notes_code: bool = False) -> R:
        before = self._random_states()
        # Hearing doubles the time.
        result = self._heard(action) if notes_code or self._may_draw else action()
        self._has_drawn |= self._random_states() != before
        return result

    def _heard(self, action: Callable[[], R]) -> R:
        """A generator that is made and dropped leaves nothing to compare, so calls are heard."""
        ran: dict[int, CodeType] = {}
        self.ran, profiler = ran, sys.getprofile()

        def hear(frame: FrameType, event: str, called: Any) -> None:
            if event == "call":
                code = frame.f_code
                ran[id(code)] = code
                if code is _SEEDING and frame.f_locals["a"] is None:
                    self._has_drawn |= not _is_importing()
            elif event == "c_call" and called in _UNREPEATABLE:
                self._has_drawn |= _reaches_users(frame, called) and not _is_importing()

        with without_collecting():  # which would run others' code, and that may read a clock
            sys.setprofile(hear)
            try:
                return action()
            finally:
                # Before Python 3.12, `cProfile` can be put back only by itself.
                profiler.enable() if hasattr(profiler, "enable") else sys.setprofile(profiler)  # type: ignore[union-attr]

    def draw(self) -> TraceError | None:
        return self.unrepeatable() if self._has_drawn else None

    def change(self) -> TraceError | None:
        name = next((x for key, x in self.outside.watch.changes() if key[1] != CACHE), None)
        if name is None and self.outside.iterator:
            name = Outside(self.roots, self.ran).iterator  # if the code that ran reaches it
        if name is None:
            return None
        return self.refusal(
            f"it changes {name}, which compiled code would not do. Keep what changes in the "
            'state: in a field with role="state", or worked out from state.step.'
        )

    def unrepeatable(self) -> TraceError:
        return self.refusal(
            "it draws random numbers or reads something else that changes from call to call, and "
            "compiled code would repeat one value for ever. Draw from the context instead: "
            "ctx.normal(shape) or ctx.uniform(shape)."
        )

    def refusal(self, reason: str) -> TraceError:
        names = sorted({getattr(x, "__name__", type(x).__name__) for x in self.roots})
        return TraceError(f"cannot compile {' or '.join(names)}: {reason}")

    def _random_states(self) -> bytes:
        states = [
            *map(_state_of, self.outside.generators),
            np.random.get_state(),
            random.getstate(),
        ]
        if self._may_draw and hasattr(torch := sys.modules.get("torch"), "get_rng_state"):
            states.append(torch.get_rng_state().numpy())  # type: ignore[union-attr]
        return pickle.dumps(states)


def _state_of(generator: Any) -> object:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return getattr(generator, "bit_generator", generator)


def _reaches_users(frame: FrameType, called: object) -> bool:
    if called is not os.urandom:  # `logging`, for one, reads the clock for its own ends
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        return package not in PLAIN_PACKAGES and package not in sys.stdlib_module_names
    # `np.random.RandomState(seed)` asks for entropy, only to overwrite it.
    caller = frame.f_back or frame
    names, arguments = caller.f_code.co_names, caller.f_code.co_code[caller.f_lasti + 1]
    return not (arguments and "RandomState" in names and "default_rng" not in names)


def _is_importing() -> bool:
    return any(frame.f_code.co_filename.startswith("<frozen importlib") for frame in frames())
