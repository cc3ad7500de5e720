"""`@checked`: enforce a function's annotations."""

import functools
import inspect
import re
import typing
from collections.abc import Callable, Hashable, Iterable
from typing import Any, ParamSpec, TypeVar

from typednn.core.calls import describe_layer
from typednn.core.hints import (
    alternatives,
    annotations_of,
    hint_of,
    is_array_hint,
    note_local_names,
    signature_of,
)
from typednn.core.memo import Memo
from typednn.core.nodes import is_layer
from typednn.core.signature import signature, signatures
from typednn.core.switch import checks_enabled
from typednn.core.verify import Item, verify_call

P = ParamSpec("P")
R = TypeVar("R")


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Check the arguments, the result and the fields of their records on every call.

    All share one set of dimension names. A combination of types, shapes and dtypes that has passed
    once is remembered, so a repeated call costs a microsecond or two.
    """
    if not inspect.isfunction(function):
        raise TypeError(
            f"@checked takes a function, not a {type(function).__name__}: put it below "
            "@staticmethod, @classmethod or @property, and use @record for a class"
        )
    return _checking(function, arrays_only=False)


def with_arrays_checked(function: Callable[P, R]) -> Callable[P, R]:
    """For a method that has not asked for checks, and so may annotate other values loosely."""
    # A decorator may take other shapes than the function whose annotations it shows.
    is_plain = annotations_of(function) and not hasattr(function, "__wrapped__")
    return _checking(function, arrays_only=True) if is_plain else function


def _checking(function: Callable[P, R], *, arrays_only: bool) -> Callable[P, R]:
    note_local_names(function)
    names = list(signature_of(function).parameters)
    is_backward = function.__name__ == "backward" and names[:1] == ["self"] and not arrays_only
    cache_name = names[1] if is_backward and len(names) > 1 else None
    passed: Memo[Hashable, Hashable] = Memo()  # the signature of a result, by those of arguments

    @functools.wraps(function)
    def call_checked(*args: Any, **kwargs: Any) -> Any:
        function = call_checked.__wrapped__  # which IPython's autoreload replaces
        if cache_name and (args[1] if len(args) > 1 else kwargs.get(cache_name, ())) is None:
            require_cache(args[0])
        if not checks_enabled() or (arrays_only and not _annotates_arrays(function)):
            return function(*args, **kwargs)
        key = (signatures(args), signature(kwargs), None) if kwargs else signatures(args)
        expected = passed.get(key)
        if expected is None:
            _verify(function, arrays_only, args, kwargs)
        result = function(*args, **kwargs)
        if (found := signature(result)) != expected:
            if (key, found) not in passed:  # a trace gives arrays where NumPy gives scalars
                _verify(function, arrays_only, args, kwargs, result)
                passed.remember((key, found), True)
            passed.remember(key, found)
        return result

    return call_checked


def require_cache(layer: Any) -> None:
    """Refuse None as a cache, unless the layer's own annotation asks for it."""
    parameters = list(signature_of(layer.backward).parameters.values())
    if not re.search(r"\bNone", str(parameters[0].annotation)):
        raise ValueError(
            f"{type(layer).__name__}.backward has no cache: forward must be called first, "
            "and the cache that it returns passed to backward"
        )


def _loose_hint(function: Any, name: str, nearby: Iterable[object] = ()) -> Any:
    """It may name what only a type checker imports."""
    try:
        return hint_of(function, name, nearby)
    except (NameError, AttributeError, TypeError, SyntaxError):
        return Any


@functools.lru_cache(maxsize=1024)
def _annotates_arrays(function: Any) -> bool:
    def has_array(hint: Any) -> bool:
        members = alternatives(hint)
        inner = [arg for member in members for arg in typing.get_args(member)]
        return any(map(is_array_hint, members)) or any(map(has_array, inner))

    return any(has_array(_loose_hint(function, name)) for name in annotations_of(function))


def _verify(function: Any, arrays_only: bool, args: Any, kwargs: Any, *result: Any) -> None:
    try:
        bound = signature_of(function).bind(*args, **kwargs)
    except TypeError:  # the call itself says so better
        return
    bound.apply_defaults()
    nearby = [*bound.arguments.values(), *result]
    read = _loose_hint if arrays_only else hint_of
    owner, items = None, []
    for name, value in bound.arguments.items():
        kind, hint = bound.signature.parameters[name].kind, read(function, name, nearby)
        if name == "self" and hasattr(value, "__dataclass_fields__"):
            owner = value
        elif kind is inspect.Parameter.VAR_POSITIONAL:
            items += [Item(f"{name}[{i}]", part, hint) for i, part in enumerate(value)]
        elif kind is inspect.Parameter.VAR_KEYWORD:
            items += [Item(key, part, hint) for key, part in value.items()]
        else:
            items.append(Item(name, value, hint))
    returned = [Item("result", value, read(function, "return", nearby)) for value in result]

    def where() -> str:
        if not is_layer(owner):
            return str(function.__qualname__.rpartition("<locals>.")[2])
        method = "" if function.__name__ == "forward" else f".{function.__name__}"
        return describe_layer(owner) + method

    verify_call(owner, items, returned, where, arrays_only=arrays_only)
