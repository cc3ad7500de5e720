"""Reading the annotations of functions and records."""

import inspect
import re
import sys
import types
import typing
from collections.abc import Iterable
from typing import Any

from jaxtyping import AbstractArray

from typednn.core import dims
from typednn.core.nodes import walk
from typednn.core.running import frames


def note_local_names(owner: Any) -> None:
    """Keep the local names that `owner`'s quoted annotations use; their frame will soon be gone."""
    if "<locals>" not in owner.__qualname__:
        return
    wanted = set(re.findall(r"\w+", repr(inspect.get_annotations(owner))))
    scopes = set(owner.__qualname__.split("."))
    owner._local_names = {
        name: value
        for frame in reversed(list(frames()))
        if frame.f_code.co_name in scopes
        for name, value in frame.f_locals.items()
        if name in wanted
    }


def hint_of(owner: Any, name: str, nearby: Iterable[object] = ()) -> Any:
    """The annotation of one argument or field, with quoted names resolved.

    The classes of the values in `nearby` resolve too, so a local class can name itself.
    """
    if isinstance(owner, type):
        owner = next(base for base in owner.__mro__ if name in inspect.get_annotations(base))
    written = inspect.get_annotations(owner).get(name, Any)
    module = sys.modules.get(owner.__module__)
    scope = getattr(inspect.unwrap(owner), "__globals__", None) or (vars(module) if module else {})
    seen = {type(node).__name__: type(node) for _, node in walk(tuple(nearby))}
    local = {key: kind for key, kind in seen.items() if key not in scope and key[0].isupper()}
    local |= {parameter.__name__: parameter for parameter in getattr(owner, "__type_params__", ())}
    local |= vars(owner).get("_local_names", {})
    holder = types.SimpleNamespace(__annotations__={name: written})
    try:
        return typing.get_type_hints(holder, scope, local, include_extras=True)[name]
    except NameError as error:
        raise NameError(
            f"the annotation of {name!r} in {owner.__qualname__} cannot be checked: {error}"
        ) from None


def is_array_hint(hint: object) -> bool:
    return isinstance(hint, type) and issubclass(hint, AbstractArray)


def alternatives(hint: Any) -> tuple[Any, ...]:
    """The members of a union, or just `hint`."""
    if type(hint).__name__ == "TypeAliasType":
        return alternatives(hint.__value__)
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        return tuple(member for arg in typing.get_args(hint) for member in alternatives(arg))
    return (hint,)


def pattern_of(hint: Any) -> dims.Pattern | None:
    return dims.parse(hint.dim_str) if is_array_hint(hint) else None


def forward_hints(layer: Any) -> tuple[str, Any, Any]:
    """The name of a layer's input, and the annotations of its input and its output."""
    forward = inspect.unwrap(type(layer).forward)
    name = list(inspect.signature(forward).parameters)[1]
    try:
        returned = typing.get_args(hint_of(forward, "return", [layer]))
    except NameError:  # such as a local cache class that is defined later; the first call checks it
        returned = ()
    return name, hint_of(forward, name, [layer]), returned[0] if returned else Any
