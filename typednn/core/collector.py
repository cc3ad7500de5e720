"""Pausing Python's cycle collector."""

import contextlib
import gc
import os
from collections.abc import Iterator

_pauses: list[None] = []


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    """Compiling makes enough objects to set off a search of the whole heap, which may be large."""
    if not gc.isenabled():
        yield
        return
    _pauses.append(None)
    gc.disable()
    try:
        yield
    finally:
        _resume()


def _resume() -> None:
    if _pauses:
        gc.enable()
        _pauses.clear()


if hasattr(os, "register_at_fork"):  # the thread that paused it is not in the child
    os.register_at_fork(after_in_child=_resume)
