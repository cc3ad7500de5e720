"""`jit`: the same function, as machine code."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

from typednn.core.annotations import Array
from typednn.core.calls import current_hook
from typednn.core.dispatch import is_tracing
from typednn.core.errors import TraceError
from typednn.core.memo import Memo
from typednn.core.signature import signatures
from typednn.core.structure import structure_of
from typednn.core.switch import checks_enabled
from typednn.core.tree import in_native_order
from typednn.engines import cache
from typednn.engines.protocol import Engine, require_engine
from typednn.graph.outside import Outside

P = ParamSpec("P")
R = TypeVar("R")


class _Compiled(NamedTuple):
    flatten: Callable[[Any], list[Array]]
    run: cache.Run
    build: Callable[[Sequence[Array]], Any]
    outside: Outside | None


def jit(function: Callable[P, R], *, engine: Engine = "native") -> Callable[P, R]:
    """Compile a pure function of arrays and records, on its first call with each set of shapes.

    Arrays are the inputs of the compiled code; every other argument is part of its cache key.
    Annotations are checked once, while tracing. Raises `TraceError` for what cannot be compiled.
    """
    require_engine(engine)
    if engine == "numpy":
        return function
    compiled: Memo[Hashable, _Compiled] = Memo(64)

    @functools.wraps(function)
    def call_compiled(*args: Any, **kwargs: Any) -> Any:
        if is_tracing() or current_hook():  # a module must see each call of its layers
            return function(*args, **kwargs)
        if kwargs:
            args = function, args, kwargs
        key = signatures(args), not kwargs, checks_enabled()
        entry = compiled.get(key)
        if entry is None or (entry.outside is not None and not entry.outside.is_current()):
            entry = compiled.remember(key, _compile(_call if kwargs else function, args, engine))
        flatten, run, build, _ = entry
        return build(run(flatten(args)))

    return call_compiled


def _call(function: Callable[..., R], args: tuple[Any, ...], kwargs: dict[str, Any]) -> R:
    return function(*args, **kwargs)


def _compile(function: Callable[..., Any], args: tuple[Any, ...], engine: Engine) -> _Compiled:
    layout = structure_of(args)
    for value in layout.settings:
        if hasattr(type(value), "__array__"):
            raise TraceError(
                f"cannot compile for a {type(value).__name__} as an argument, as only NumPy's "
                "arrays are inputs of compiled code: pass np.asarray(x)"
            )
    captured, outside = cache.traced(function, *args)
    run = cache.compiled(captured, engine)
    flatten = layout.flatten if layout.is_native else lambda x: layout.flatten(in_native_order(x))
    return _Compiled(flatten, run, captured.results.build, outside)
