"""What the plugin knows of a value.

A known int, bool, string, None or `...` is itself, a named size is its `Symbol`, and a tuple, a
list or a slice holds such values. The classes here stand for the rest.
"""

import contextlib
import enum
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from mypy.nodes import TypeInfo
from mypy.types import CallableType

from typednn.core import dims
from typednn.core.dims import PartialShape, Size, Symbol
from typednn.core.partial_shapes import Mistake, Unsure, either_shape, names_in, same_shape
from typednn.core.report import Entry

Value: TypeAlias = Any


class Vague(enum.Enum):
    ANYTHING = enum.auto()
    NUMBER = enum.auto()
    INTEGER = enum.auto()


ANYTHING, NUMBER, INTEGER = Vague


@dataclass(frozen=True)
class Array:
    shape: PartialShape = dims.UNKNOWN
    is_integer: bool = False  # and so, as an index, no mask


@dataclass(frozen=True)
class Run:
    """Any number of items in a tuple or a list: `*others`, or the "*batch" in `x.shape`."""

    size: Size = ...


@dataclass(frozen=True)
class Record:
    """An instance of a class: the shapes that give its names their sizes, and its known fields."""

    info: TypeInfo
    entries: tuple[Entry, ...] = ()
    fields: Mapping[str, Value] = field(default_factory=dict)


@dataclass(frozen=True)
class Class:
    info: TypeInfo


@dataclass(frozen=True)
class Function:
    """An annotated function, with the record that it is bound to if it is a method."""

    name: str
    signature: CallableType
    owner: Record | None = None


@dataclass(frozen=True)
class Rule:
    """A function whose result the plugin works out itself, with the arguments it is bound to."""

    name: str
    apply: Callable[..., Value]
    bound: tuple[Value, ...] = ()
    is_numpy: bool = False


def is_integer(value: Value) -> bool:
    return type(value) is int or value is INTEGER or isinstance(value, Symbol)


def is_number(value: Value) -> bool:
    return is_integer(value) or value is NUMBER or isinstance(value, bool)


def is_closed(value: Value) -> bool:
    """Whether `value` is a tuple or a list of known length."""
    return isinstance(value, tuple | list) and not any(isinstance(item, Run) for item in value)


def shape_of(value: Value) -> PartialShape:
    """The shape that `np.asarray(value)` has."""
    if isinstance(value, Array):
        return value.shape
    if is_number(value):
        return ()
    if is_closed(value) and value:
        with contextlib.suppress(Mistake):  # ragged, which an array of objects may be
            return (len(value), *functools.reduce(same_shape, map(shape_of, value)))
    raise Unsure


def as_size(value: Value) -> Size:
    if isinstance(value, Run):
        return value.size
    return value if type(value) is int or isinstance(value, Symbol) else None


def from_size(size: Size) -> Value:
    return Run(size) if dims.is_run(size) else INTEGER if size is None else size


def as_shape(value: Value) -> PartialShape:
    """The shape that an argument such as that of `np.zeros` asks for."""
    if is_integer(value):
        return (as_size(value),)
    if not isinstance(value, tuple | list):
        raise Unsure
    shape = tuple(map(as_size, value))
    runs = [index for index, size in enumerate(shape) if dims.is_run(size)]
    return shape if len(runs) < 2 else (*shape[: runs[0]], ..., *shape[runs[-1] + 1 :])


def either(a: Value, b: Value) -> Value:
    """What is known of a value that is one or the other."""
    if isinstance(a, Array) and isinstance(b, Array):
        return Array(either_shape(a.shape, b.shape), a.is_integer and b.is_integer)
    if isinstance(a, Record) and isinstance(b, Record) and a.info is b.info:
        entries = [
            one._replace(shape=either_shape(one.shape, other.shape))
            for one, other in zip(a.entries, b.entries)
            if one[:2] == other[:2]
        ]
        fields = {
            name: either(a.fields[name], b.fields[name]) for name in a.fields & b.fields.keys()
        }
        return Record(a.info, tuple(entries), fields)
    if type(a) is type(b) is tuple and len(a) == len(b) and is_closed(a + b):
        return tuple(map(either, a, b))
    if type(a) is type(b) and a == b:
        return a
    if is_number(a) and is_number(b):
        return INTEGER if is_integer(a) and is_integer(b) else NUMBER
    return ANYTHING


def lasting(value: Value) -> Value:
    """What stays true of `value` once a variable holds it: a list can change at any time."""
    if isinstance(value, tuple):
        return tuple(map(lasting, value))
    if isinstance(value, Record):
        return replace(value, fields={name: lasting(v) for name, v in value.fields.items()})
    return ANYTHING if isinstance(value, list) else value


def note_assumed_equal(a: Value, b: Value) -> None:
    """`if residual: y = y + x` is right for the callers whose sizes are equal."""
    if isinstance(a, Array) and isinstance(b, Array) and len(a.shape) == len(b.shape):
        pairs = [(m, n) for m, n in zip(a.shape, b.shape) if m != n]
        note_tested([pair for pair in pairs if all(isinstance(size, Symbol) for size in pair)])


def note_tested(value: Value) -> None:
    """The code has looked at these sizes, and may go on to rely on what it saw."""
    if isinstance(value, tuple | list):
        for item in value:
            note_tested(item)
    for name in names_in([as_size(value)]):
        name.was_tested = True
