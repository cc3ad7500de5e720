"""`@checked`: enforce a function's annotations."""

import functools
import inspect
import re
import string
import typing
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from typednn.core.calls import describe_layer
from typednn.core.generate import wrapping
from typednn.core.hints import (
    alternatives,
    annotations_of,
    hint_of,
    is_array_hint,
    loose_hint,
    note_local_names,
    signature_of,
)
from typednn.core.memo import Memo
from typednn.core.nodes import is_layer
from typednn.core.signature import NUMPY_SCALARS, SETTINGS, signature
from typednn.core.switch import checks_enabled
from typednn.core.verify import Item, verify_call

P = ParamSpec("P")
R = TypeVar("R")


_WRAPPER = string.Template("""
def call_checked($parameters):
    _function_ = _wrapper_.__wrapped__
    if $lacks_cache:
        _require_cache_(self)
    if not _checks_enabled_()$or_needless:
        return _function_($arguments)
    _key_ = ($signatures)
    _expected_ = _passed_.get(_key_)
    if _expected_ is None:
        _verify_(_function_, ($values))
    _result_ = _function_($arguments)
    if _type_(_result_) is _tuple_ and _len_(_result_) == 2:
        _first_, _second_ = _result_
        _found_ = None, $first, $second
    else:
        _found_ = $result
    if _found_ != _expected_:
        if (_key_, _found_) not in _passed_:  # a trace gives arrays where NumPy gives scalars
            _verify_(_function_, ($values), _result_)
            _passed_.remember((_key_, _found_), True)
        _passed_.remember(_key_, _found_)
    return _result_""")

_SIGNATURE = string.Template("""(
        ($x.shape, $x.dtype) if (_kind_ := _type_($x)) is _ndarray_
        else _getattr_($x, "_signature", None)
        or ((_kind_, $x) if _kind_ in _SETTINGS_
            else _kind_ if _kind_ in _SCALARS_
            else _signature_($x)))""")


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Check the arguments, the result and the fields of their records on every call.

    All share one set of dimension names. A combination of types, shapes and dtypes that has passed
    once is remembered, so a repeated call costs about a microsecond.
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
    parameters = signature_of(function).parameters.values()
    helpers = {
        "passed": Memo(),
        "verify": functools.partial(_verify, arrays_only),
        "annotates_arrays": _annotates_arrays,
        "ndarray": np.ndarray,
        "SETTINGS": SETTINGS,
        "SCALARS": NUMPY_SCALARS,
    } | {
        helper.__name__: helper
        for helper in (require_cache, checks_enabled, signature, type, tuple, len, getattr)
    }
    names = [p.name for p in parameters]
    is_backward = function.__name__ == "backward" and names[:1] == ["self"] and len(names) > 1
    words = {
        "values": "".join(f"{x}, " for x in names),
        "lacks_cache": f"{names[1]} is None" if is_backward and not arrays_only else "False",
        "or_needless": " or not _annotates_arrays_(_function_)" * arrays_only,
        "signatures": "".join(_SIGNATURE.substitute(x=x) + "," for x in names),
    } | {x: _SIGNATURE.substitute(x=f"_{x}_") for x in ("first", "second", "result")}
    return cast(Callable[P, R], wrapping(function, list(parameters), _WRAPPER, words, helpers))


def require_cache(layer: Any) -> None:
    """Refuse None as a cache, unless the layer's own annotation asks for it."""
    parameters = list(signature_of(layer.backward).parameters.values())
    if not re.search(r"\bNone", str(parameters[0].annotation)):
        raise ValueError(
            f"{type(layer).__name__}.backward has no cache: forward must be called first, "
            "and the cache that it returns passed to backward"
        )


@functools.lru_cache(maxsize=1024)
def _annotates_arrays(function: Any) -> bool:
    def has_array(hint: Any) -> bool:
        members = alternatives(hint)
        inner = [arg for member in members for arg in typing.get_args(member)]
        return any(map(is_array_hint, members)) or any(map(has_array, inner))

    return any(has_array(loose_hint(function, name)) for name in annotations_of(function))


def _verify(arrays_only: bool, function: Any, values: tuple[Any, ...], *result: Any) -> None:
    nearby = [*values, *result]
    read = loose_hint if arrays_only else hint_of
    owner, items = None, []
    for (name, parameter), value in zip(signature_of(function).parameters.items(), values):
        kind, hint = parameter.kind, read(function, name, nearby)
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
