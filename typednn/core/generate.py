"""Functions written at run time, where a loop over fields or arguments would be too slow."""

import functools
import linecache
import string
from collections.abc import Callable
from inspect import Parameter, Signature
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any


def define(source: str, scope: dict[str, Any]) -> Any:
    """The one function in `source`, with `scope` as its globals."""
    # Python tunes a code object to the types that it meets, so each function gets its own copy.
    return FunctionType(_compiled(source).replace(), scope)


def wrapping(
    function: Callable[..., Any],
    parameters: list[Parameter],
    template: string.Template,
    words: dict[str, str],
    helpers: dict[str, Any],
) -> Any:
    """A wrapper with the function's own `$parameters`, as passing on *args takes longer than most
    wrappers do.

    Its own names have an underscore at each end, so that they hide no parameter. It finds the
    function as `_wrapper_.__wrapped__`, which IPython's autoreload replaces.
    """
    bare = [Parameter(p.name, p.kind) for p in parameters]
    source = template.substitute(
        words,
        parameters=str(Signature(bare))[1:-1],
        arguments=", ".join(f"{p}={p}" if p.kind is p.KEYWORD_ONLY else str(p) for p in bare),
    )
    wrapper = define(source, {f"_{name}_": helper for name, helper in helpers.items()})
    wrapper.__globals__["_wrapper_"] = wrapper
    optional = [p for p in parameters if p.default is not p.empty]
    wrapper.__defaults__ = tuple(p.default for p in optional if p.kind is not p.KEYWORD_ONLY)
    wrapper.__kwdefaults__ = {p.name: p.default for p in optional if p.kind is p.KEYWORD_ONLY}
    return functools.update_wrapper(wrapper, function)


@functools.cache
def _compiled(source: str) -> CodeType:
    file = str(Path(__file__).with_name(f"<generated {hash(source) & 0xFFFFFFFF:08x}>"))
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    module = compile(source, file, "exec")
    return next(code for code in module.co_consts if isinstance(code, CodeType))
