"""Telling our frames from users', so that a warning or a refusal can name the user's line."""

import inspect
import os
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


def is_our_code(code: CodeType) -> bool:
    return code.co_filename.startswith(_PACKAGE)


def frames() -> Iterator[FrameType]:
    """The call stack, innermost first."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame
