"""The hook that names the layer now running, for errors and traces.

It reads the call stack, so a layer pays nothing for it and need not cooperate.
"""

import contextvars
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

from typednn.core.nodes import is_layer, path_to

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


class Call(NamedTuple):
    function: str
    arguments: tuple[Any, ...]


def is_our_code(code: CodeType) -> bool:
    return code.co_filename.startswith(_PACKAGE)


def frames() -> Iterator[FrameType]:
    """The call stack, innermost first."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def calls_named(*names: str) -> list[Call]:
    """The running functions with one of `names` and their first two arguments, outermost first."""
    return [_call(frame) for frame in frames() if _is_named(frame, names)][::-1]


def returns_of(action: Callable[[], object], *names: str) -> list[tuple[Call, Any]]:
    """Run `action`, and list the calls with one of `names` and their results, as they return."""
    from concurrent.futures import ThreadPoolExecutor

    returns = []

    def note(frame: FrameType, event: str, result: Any) -> None:
        if event == "return" and _is_named(frame, names):
            returns.append((_call(frame), result))

    # On a thread of its own, the hook displaces no profiler.
    with ThreadPoolExecutor(1, initializer=sys.setprofile, initargs=(note,)) as thread:
        thread.submit(contextvars.copy_context().run, action).result()
    return returns


def _is_named(frame: FrameType, names: tuple[str, ...]) -> bool:
    return frame.f_code.co_name in names and frame.f_code.co_argcount > 0


def _call(frame: FrameType) -> Call:
    code = frame.f_code
    parameters = code.co_varnames[: min(code.co_argcount, 2)]
    return Call(code.co_name, tuple(map(frame.f_locals.get, parameters)))


def describe_layer(layer: object) -> str:
    """Such as "model.layers[2] (Linear)", or just "Linear" when no running layer holds it."""
    path = layer_path(layer)
    return f"{path} ({type(layer).__name__})" if path else type(layer).__name__


def layer_path(layer: object) -> str | None:
    for call in calls_named("forward", "backward"):
        if is_layer(call.arguments[0]) and (path := path_to(call.arguments[0], layer)):
            return f"model{path}"
    return None
