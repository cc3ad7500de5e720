"""The hook that names the layer now running, for errors and traces.

It reads the call stack, so a layer pays nothing for it and need not cooperate.
"""

import inspect
import os
from collections.abc import Iterator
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
    calls = []
    for frame in frames():
        code = frame.f_code
        if code.co_name in names and code.co_argcount:
            parameters = code.co_varnames[: min(code.co_argcount, 2)]
            calls.append(Call(code.co_name, tuple(map(frame.f_locals.get, parameters))))
    return calls[::-1]


def describe_layer(layer: object) -> str:
    """Such as "model.layers[2] (Linear)", or just "Linear" when no running layer holds it."""
    path = layer_path(layer)
    return f"{path} ({type(layer).__name__})" if path else type(layer).__name__


def layer_path(layer: object) -> str | None:
    for call in calls_named("forward", "backward"):
        if is_layer(call.arguments[0]) and (path := path_to(call.arguments[0], layer)):
            return f"model{path}"
    return None
