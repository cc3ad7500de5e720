"""The full check of values against annotations, through jaxtyping and beartype.

It runs once for each signature; `checked` and `record` remember what has passed.
"""

import collections.abc
import dataclasses
import functools
import typing
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import AnnotationError, jaxtyped

from typednn.core import dims
from typednn.core.annotations import Array, DType, Shape
from typednn.core.errors import ShapeError, TypeCheckError
from typednn.core.fork import no_fork
from typednn.core.hints import alternatives, annotations_of, hint_of, is_array_hint
from typednn.core.nodes import is_array, is_layer, is_record, is_same_class
from typednn.core.report import Entry, Mismatch, first_conflict

# Or else its first use imports JAX, if that is installed, only to tidy JAX's tracebacks.
jaxtyped.__globals__["_tb_flag"] = False

_SEQUENCES = (list, collections.abc.Sequence)
_MAPPINGS = (dict, collections.abc.Mapping)


class Item(NamedTuple):
    """A value, what it is called in messages, and its annotation."""

    name: str
    value: Any
    hint: Any
    is_parameter: bool = False
    union: tuple[Any, ...] = ()  # what `hint` was chosen from


def field_items(record: Any, prefix: str = "") -> list[Item]:
    return [
        Item(
            prefix + f.name,
            getattr(record, f.name),
            hint_of(type(record), f.name, [record]),
            not prefix,
        )
        for f in dataclasses.fields(record)
    ]


def array_entries(record: Any) -> list[Entry]:
    """The annotated arrays that a record holds directly."""
    items = _leaf_items(field_items(record))
    return [_entry(item, {}) for item in items if is_array_hint(item.hint) and is_array(item.value)]


def verify_record(record: Any) -> None:
    items = _leaf_items(field_items(record))
    try:
        _verify(items, lambda: type(record).__name__, None, {})
    except TypeCheckError as error:
        advise_init(error, type(record), items[0].value)
        raise


def advise_init(error: Exception, cls: type, first_argument: object) -> None:
    """`Linear(2, 3)` is how other libraries draw parameters."""
    if type(first_argument) is int and hasattr(cls, "init") and hasattr(cls, "forward"):
        error.args = (f"{error}\nDid you mean {cls.__name__}.init({first_argument}, ...)?",)


def verify_call(
    owner: Any,
    arguments: Sequence[Item],
    result: Sequence[Item],
    where: Callable[[], str],
    *,
    arrays_only: bool,
) -> None:
    """Check a call's arguments, its result and the fields of their records in one scope.

    `owner` is the record that the function is a method of, or None.
    """
    inputs, outputs = _leaf_items(arguments), _leaf_items(result)
    shared = _leaf_items(field_items(owner)) if owner is not None else []
    rivals = [item.value for item in inputs if _has_fields(item.value)] + [owner]
    counts = Counter(map(_family, rivals))
    for item in inputs:
        shared.append(item)
        # Two layers, or two records of one class, each have their own idea of "in" and "out".
        if _has_fields(item.value) and counts[_family(item.value)] == 1:
            shared += _leaf_items(field_items(item.value, f"{item.name}."))
    returned = Counter(_family(item.value) for item in outputs)
    for item in outputs:
        shared.append(item)
        family = _family(item.value)
        # A layer that comes back alone is a new layer; beside arrays it holds gradients.
        is_new_layer = is_layer(item.value) and len(outputs) == 1
        if _has_fields(item.value) and counts[family] <= 1 == returned[family] and not is_new_layer:
            shared += _leaf_items(field_items(item.value, f"{item.name}."))
    values = {item.name: item.value for item in arguments} | {"self": owner}
    _verify([x for x in shared if is_array_hint(x.hint) or not arrays_only], where, owner, values)


def _has_fields(value: object) -> bool:
    return is_record(value) or dataclasses.is_dataclass(type(value))


def _family(value: object) -> object:
    return "layer" if is_layer(value) and hasattr(value, "backward") else type(value)


def _leaf_items(items: Sequence[Item]) -> list[Item]:
    return [leaf for item in items for leaf in _expand(item)]


def _expand(item: Item) -> Iterator[Item]:
    """Open unions and containers, down to single values."""
    name, value = item.name, item.value
    hint = _choose(value, alternatives(item.hint)) or item.hint
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    parts: list[tuple[str, Any, Any]]
    if origin is tuple and isinstance(value, tuple) and any(map(_is_unpacked, args)):
        parts = []
    elif origin is tuple and isinstance(value, tuple) and (... in args or len(args) == len(value)):
        hints = args[:1] * len(value) if ... in args else args
        parts = [(f"[{i}]", part, h) for i, (part, h) in enumerate(zip(value, hints))]
    elif origin in _SEQUENCES and isinstance(value, origin) and args:
        parts = [(f"[{i}]", part, args[0]) for i, part in enumerate(value)]
    elif origin in _MAPPINGS and isinstance(value, origin) and args:
        parts = [(f"[{key!r}]", part, args[1]) for key, part in value.items()]
    elif isinstance(value, tuple) and type(value) is hint:
        parts = [(f".{n}", getattr(value, n), hint_of(hint, n)) for n in annotations_of(hint)]
    else:
        yield item._replace(hint=hint, union=alternatives(item.hint))
        return
    for step, part, part_hint in parts:
        yield from _expand(Item(name + step, part, part_hint, item.is_parameter))


def _is_unpacked(hint: object) -> bool:
    return typing.get_origin(hint) is typing.Unpack or getattr(hint, "__unpacked__", False)


def _choose(value: object, members: tuple[Any, ...]) -> Any:
    """The member of a union that `value` is meant to be."""
    if len(members) == 1:
        return members[0]
    if is_array(value):
        arrays = [member for member in members if is_array_hint(member)]
        typed = [member for member in arrays if _conforms(value, _loosened(member))]
        for member in typed:
            if not dims.bind(dims.parse(member.dim_str), np.shape(value), "", {}):  # type: ignore[call-overload]
                return member
        if typed or (arrays and not any(_conforms(value, m) for m in members if m not in arrays)):
            return (typed or arrays)[0]
    kinds = [(typing.get_origin(member), member) for member in members]
    return next(
        (m for kind, m in kinds if kind in (tuple, list, dict) and isinstance(value, kind)), None
    )


def _loosened(hint: Any) -> Any:
    return hint.dtype[hint.array_type, "..."]


def _conforms(value: Any, hint: Any) -> bool:
    if hint is typing.Self or hint is Any:
        return True
    if len(members := alternatives(hint)) > 1:
        return (value is None and type(None) in members) or any(
            _conforms(value, member) for member in members
        )
    if isinstance(hint, typing.TypeVar) and not hint.__constraints__:
        return _conforms(value, hint.__bound__ or Any)
    origin = typing.get_origin(hint) or hint
    if _is_only_static(origin):
        return True
    if isinstance(origin, type) and issubclass(origin, typing.Generic):
        hint = origin
    if is_array(value) and (is_array_hint(hint) or origin is np.ndarray):
        # jaxtyping refuses NumPy scalars and C's names for integers, such as longlong for int64.
        # Symbolic arrays have no memory.
        is_whole = value.dtype.kind in "iu"
        if is_whole or type(value) is not np.ndarray:
            value = _stand_in(value.shape, np.dtype(value.dtype.name) if is_whole else value.dtype)
    elif isinstance(value, np.generic) and _is_instance(value.item(), hint):
        return True
    return _is_instance(value, hint)


def _is_only_static(kind: Any) -> bool:
    """Whether it is a protocol that `isinstance` refuses."""
    if typing.Protocol not in getattr(kind, "__bases__", ()):
        return False
    try:
        isinstance(None, kind)
    except TypeError:
        return True
    return False


def takes_dtype(hint: Any, dtype: DType) -> bool:
    """Whether an array of it could fit. Only array annotations rule any out."""
    array = _stand_in((), dtype)
    members = [member for member in alternatives(hint) if member is not type(None)]
    return any(not is_array_hint(x) or _conforms(array, _loosened(x)) for x in members)


@functools.lru_cache(maxsize=256)
def _stand_in(shape: Shape, dtype: DType) -> Array:
    return np.broadcast_to(np.zeros((), dtype), shape)


def _is_instance(value: object, hint: Any) -> bool:
    """beartype is slow to import, so it is left the hints that `isinstance` cannot settle."""
    if isinstance(hint, type) and not typing.is_typeddict(hint):
        if isinstance(value, hint) or any(is_same_class(x, hint) for x in type(value).__mro__):
            return True
        if is_array_hint(hint) or hint is type(None):
            return False
    with no_fork:
        from beartype import BeartypeConf
        from beartype.door import is_bearable

        # A random pick of items would advance the user's `random` state; `_expand` visits all.
        return is_bearable(value, hint, conf=BeartypeConf(is_pep484_tower=True, is_random=False))


def _entry(item: Item, values: Mapping[str, Any]) -> Entry:
    text = item.hint.dim_str
    if "{" in text and values:  # jaxtyping's "{size}" names an argument
        text = eval(f"f{text!r}", dict(values))
    return Entry(item.name, text, item.value.shape, item.is_parameter)


def _verify(
    items: list[Item], where: Callable[[], str], layer: Any, values: Mapping[str, Any]
) -> None:
    for item in items:
        if not _conforms(
            item.value, _loosened(item.hint) if is_array_hint(item.hint) else item.hint
        ):
            raise TypeCheckError(
                f"{where()}: {item.name} must be {_show_hint(item.hint)}, "
                f"but is {describe(item.value)}"
            ).about(item.value)
    arrays = [item for item in items if is_array_hint(item.hint)]
    entries = [_entry(item, values) for item in arrays]
    try:
        if _jaxtyping_accepts(arrays, entries):
            return
    except AnnotationError as error:
        raise ShapeError(
            f"{where()}: an axis is worked out from a name that no array has"
        ) from error
    if found := first_conflict(entries, {}):
        advice = tuple(_dtype_advice(arrays, entries, values))
        culprit = arrays[entries.index(found[0][-1])].value
        raise Mismatch(where(), *found, layer, advice=advice).error().about(culprit)
    shapes = ", ".join(f'{e.name} "{e.dims}" is {dims.show(e.shape)}' for e in entries)
    raise ShapeError(f"{where()}: the shapes do not fit together: {shapes}")


def _dtype_advice(
    arrays: list[Item], entries: list[Entry], values: Mapping[str, Any]
) -> Iterator[str]:
    """An array's dtype picks a member of its union, though its shape may fit another."""
    for index, item in enumerate(arrays):
        for other in filter(is_array_hint, item.union):
            swapped = [
                *entries[:index],
                _entry(item._replace(hint=other), values),
                *entries[index + 1 :],
            ]
            if not first_conflict(swapped, {}):
                wanted = _show_hint(other)
                yield f"Did you mean {item.name} to be {wanted}? It is {item.value.dtype}."


def _jaxtyping_accepts(arrays: list[Item], entries: list[Entry]) -> bool:
    with jaxtyped("context"):
        # Names first, so that an expression may come before the array that binds its names.
        return all(
            _conforms(item.value, _rewritten(item.hint, entry.dims, with_expressions))
            for with_expressions in (False, True)
            for item, entry in zip(arrays, entries)
        )


@functools.lru_cache(maxsize=4096)
def _rewritten(hint: Any, text: str, with_expressions: bool) -> Any:
    words = [
        "_"
        if axis.kind == "expression" and not with_expressions
        else str(axis)
        if axis.kind == "anonymous"
        else dims.escape_names(str(axis))
        for axis in dims.parse(text)
    ]
    return hint.dtype[hint.array_type, " ".join(words)]


def _show_hint(hint: Any) -> str:
    if is_array_hint(hint):
        return f'{hint.dtype.__name__}[Array, "{hint.dim_str}"]'
    if len(members := alternatives(hint)) > 1:
        return " | ".join(map(_show_hint, members))
    if hint is type(None):
        return "None"
    if typing.get_origin(hint) is tuple:
        return f"tuple[{', '.join(map(_show_hint, typing.get_args(hint)))}]"
    return hint.__name__ if isinstance(hint, type) else str(hint).replace("typing.", "")


def describe(value: Any) -> str:
    if is_array(value):
        return f"an array of {value.dtype} with shape {value.shape}"
    if value is None or isinstance(value, bool | int | float | str):
        return repr(value)
    return f"of type {type(value).__name__}"
