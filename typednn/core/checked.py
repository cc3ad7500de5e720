"""`@checked`: enforce a function's annotations."""

import functools
import inspect
import re
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

from typednn.core.hints import hint_of, note_local_names
from typednn.core.memo import Memo
from typednn.core.nodes import is_layer
from typednn.core.running import describe_layer
from typednn.core.signature import signature, signatures
from typednn.core.switch import checks_enabled
from typednn.core.verify import Item, verify_call

P = ParamSpec("P")
R = TypeVar("R")


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Check the arguments, the result and the fields of their records on every call.

    All share one set of dimension names. A combination of types, shapes and dtypes that has passed
    once is remembered, so a repeated call costs a few microseconds.
    """
    note_local_names(function)
    passed: Memo[Hashable, object] = Memo()
    is_backward = function.__name__ == "backward"

    @functools.wraps(function)
    def call_checked(*args: P.args, **kwargs: P.kwargs) -> Any:
        if is_backward and len(args) > 1 and args[1] is None:
            require_cache(args[0])
        if not checks_enabled():
            return function(*args, **kwargs)
        key = signatures(args)
        if kwargs:
            key += (signature(kwargs),)
        expected = passed.get(key)
        if expected is None:
            _verify(function, args, kwargs)
        result: Any = function(*args, **kwargs)
        found = signatures(result) if type(result) is tuple else [signature(result)]
        if found != expected:
            _verify(function, args, kwargs, result)
            passed.remember(key, found)
        return result

    return call_checked


def require_cache(layer: Any) -> None:
    """Refuse None as a cache, unless the layer's own annotation asks for it."""
    parameters = list(inspect.signature(layer.backward).parameters.values())
    if not re.search(r"\bNone", str(parameters[0].annotation)):
        raise ValueError(
            f"{type(layer).__name__}.backward has no cache: forward must be called first, "
            "and the cache that it returns passed to backward"
        )


def _verify(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], *result: Any) -> None:
    parameters = inspect.signature(function)
    try:
        bound = parameters.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{function.__qualname__}(): {error}") from None
    bound.apply_defaults()
    nearby = [*bound.arguments.values(), *result]
    owner, items = None, []
    for name, value in bound.arguments.items():
        kind = parameters.parameters[name].kind
        hint = hint_of(function, name, nearby)
        if name == "self" and hasattr(value, "__dataclass_fields__"):
            owner = value
        elif kind is inspect.Parameter.VAR_POSITIONAL:
            items += [Item(f"{name}[{i}]", part, hint) for i, part in enumerate(value)]
        elif kind is inspect.Parameter.VAR_KEYWORD:
            items += [Item(key, part, hint) for key, part in value.items()]
        else:
            items.append(Item(name, value, hint))
    returned = [Item("result", value, hint_of(function, "return", nearby)) for value in result]

    def where() -> str:
        if not is_layer(owner):
            return str(function.__qualname__.rpartition("<locals>.")[2])
        method = "" if function.__name__ == "forward" else f".{function.__name__}"
        return describe_layer(owner) + method

    verify_call(owner, items, returned, where)
