"""Reading the annotations of functions and records."""

import inspect
import re
import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jaxtyping import AbstractArray

from typednn.core import dims
from typednn.core.nodes import walk
from typednn.core.running import frames

if sys.version_info >= (3, 14):
    import annotationlib


def signature_of(function: Callable[..., Any], **options: Any) -> inspect.Signature:
    """`inspect.signature`, which from Python 3.14 on would evaluate the annotations."""
    if sys.version_info >= (3, 14):
        return inspect.signature(function, annotation_format=annotationlib.Format.STRING, **options)
    return inspect.signature(function, **options)


def annotations_of(owner: Any) -> dict[str, Any]:
    """As text, if one of them names what does not exist yet."""
    if sys.version_info >= (3, 14):
        try:
            return annotationlib.get_annotations(owner)
        except NameError:
            return annotationlib.get_annotations(owner, format=annotationlib.Format.STRING)
    return inspect.get_annotations(owner)


def note_local_names(owner: Any) -> None:
    """Keep what `owner`'s quoted annotations name, if it may be gone by the time they are read.

    A function's locals go when it returns; a script's globals stay behind when cloudpickle sends
    its classes to another process.
    """
    is_script = owner.__module__ == "__main__"
    if not is_script and "<locals>" not in owner.__qualname__:
        return
    scopes = set(owner.__qualname__.split("."))
    wanted = set(re.findall(r"\w+", repr(annotations_of(owner)))) - scopes

    def kept(names: Mapping[str, Any]) -> dict[str, Any]:
        return {name: x for name, x in names.items() if name in wanted and _can_annotate(x)}

    local: dict[str, Any] = {}
    for frame in frames():
        if frame.f_code.co_name in scopes:
            local = kept(frame.f_locals) | local
    owner._local_names = kept(_globals_of(owner)) if is_script else {}, local


def _can_annotate(value: object) -> bool:
    """Data that happens to share its name with an axis must not be kept."""
    is_construct = typing.get_origin(value) is not None or type(value).__module__ == "typing"
    return is_construct or isinstance(value, type | types.ModuleType | str | int)


def _globals_of(owner: Any) -> dict[str, Any]:
    module = sys.modules.get(owner.__module__)
    return getattr(inspect.unwrap(owner), "__globals__", None) or (vars(module) if module else {})


def hint_of(owner: Any, name: str, nearby: Iterable[object] = ()) -> Any:
    """The annotation of one argument or field, with quoted names resolved.

    The classes of the values in `nearby` resolve too, so a local class can name itself.
    """
    if isinstance(owner, type):
        owner = next(base for base in owner.__mro__ if name in annotations_of(base))
    written = annotations_of(owner).get(name, Any)
    if isinstance(written, type):
        return written
    scope = _globals_of(owner)
    script, local = vars(owner).get("_local_names", ({}, {}))
    seen = {type(node).__name__: type(node) for _, node in walk(tuple(nearby))}
    classes = {key: kind for key, kind in seen.items() if key[0].isupper()}
    local = {key: value for key, value in (script | classes).items() if key not in scope} | local
    local |= {parameter.__name__: parameter for parameter in getattr(owner, "__type_params__", ())}
    # Inside a local class its own name means itself, whatever the module calls by that name.
    local |= {
        key: kind for key, kind in classes.items() if f"<locals>.{key}." in owner.__qualname__
    }
    holder = types.SimpleNamespace(__annotations__={name: written})
    try:
        return typing.get_type_hints(holder, scope, local, include_extras=True)[name]
    except NameError as error:
        raise NameError(
            f"the annotation of {name!r} in {owner.__qualname__} cannot be checked: {error}"
        ) from None


def loose_hint(function: Any, name: str, nearby: Iterable[object] = ()) -> Any:
    """Any, if it names what only a type checker imports, or a class that is defined later."""
    try:
        return hint_of(function, name, nearby)
    except (NameError, AttributeError, TypeError, SyntaxError):
        return Any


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


def forward_hints(layer: Any, argument: int = 0) -> tuple[str, Any, Any]:
    """The name and the annotation of an argument of `forward`, and the annotation of its output."""
    method = getattr(layer, "_annotated_method", "forward")
    forward = inspect.unwrap(getattr(type(layer), method, type(layer).forward))
    name = [*signature_of(forward).parameters, "", ""][argument + 1]
    taken, result = (loose_hint(forward, x, [layer]) for x in (name, "return"))
    return name, taken, (*typing.get_args(result), Any)[0] if method == "forward" else result
