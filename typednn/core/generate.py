"""Functions written at run time, where a loop over fields or arguments would be too slow."""

import functools
import linecache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any


def define(source: str, scope: dict[str, Any]) -> Any:
    """The one function in `source`, with `scope` as its globals."""
    # Python tunes a code object to the types that it meets, so each function gets its own copy.
    return FunctionType(_compiled(source).replace(), scope)


@functools.cache
def _compiled(source: str) -> CodeType:
    file = str(Path(__file__).with_name(f"<generated {hash(source) & 0xFFFFFFFF:08x}>"))
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    module = compile(source, file, "exec")
    return next(code for code in module.co_consts if isinstance(code, CodeType))
