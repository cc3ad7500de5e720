"""`@record`: immutable dataclasses whose fields are checked against each other."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Literal, TypeAlias, TypeVar, dataclass_transform, get_args

import numpy as np
from numpy import ndarray

from typednn.core.freeze import freeze, freeze_array
from typednn.core.hints import alternatives, hint_of, is_array_hint, note_local_names
from typednn.core.memo import Memo
from typednn.core.nodes import children, is_array
from typednn.core.signature import NUMPY_SCALARS, SETTINGS, Signature, interned, signature
from typednn.core.switch import checks_enabled
from typednn.core.verify import verify_record

T = TypeVar("T")
Role: TypeAlias = Literal["weight", "no_decay", "state"]

_variants: Memo[Hashable, Hashable] = Memo(16384)


def field(
    *,
    role: Role = "weight",
    default: Any = dataclasses.MISSING,
    default_factory: Any = dataclasses.MISSING,
    kw_only: Any = dataclasses.MISSING,
) -> Any:
    """Say how optimizers treat a field's arrays.

    A "weight" is trained and decayed, "no_decay" is only trained, and "state" is left alone: its
    new value comes from the gradients.
    """
    if role not in get_args(Role):
        raise ValueError(f"role must be one of {get_args(Role)}, not {role!r}")
    return dataclasses.field(
        default=default, default_factory=default_factory, kw_only=kw_only, metadata={"role": role}
    )


@dataclass_transform(frozen_default=True, field_specifiers=(field, dataclasses.field))
def record(cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass that owns read-only copies of its arrays and compares by value.

    Its fields are checked against their annotations, under one set of dimension names. A method
    `check_shapes(self)`, if there is one, runs next; it must depend on shapes and settings alone,
    as it runs once for each combination of them.
    """
    made: Any = cls
    note_local_names(cls)
    own = set(vars(cls))
    dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
    made._field_names = tuple(f.name for f in dataclasses.fields(made))
    set_fields: Callable[..., None] = made.__init__

    @functools.wraps(set_fields)
    def initialize(self: Any, /, *args: Any, **kwargs: Any) -> None:
        set_fields(self, *args, **kwargs)
        seal(self)

    made.__init__ = initialize
    methods = {"__eq__": _equal, "__hash__": _hash, "__repr__": _repr, "__reduce__": _reduce}
    for name, method in methods.items():
        if name not in own:
            setattr(cls, name, method)
    return cls


def assemble(cls: type[T], values: Iterable[Any]) -> T:
    """Build a record from the values of all its fields, without running `__post_init__`."""
    made: Any = object.__new__(cls)
    made.__dict__.update(zip(made._field_names, values))
    seal(made)
    result: T = made
    return result


def replace(original: T, /, **changes: Any) -> T:
    """A copy of a record with some fields changed, without running `__post_init__`."""
    fields = vars(original)
    made = object.__new__(type(original))
    own = made.__dict__
    for name in original._field_names:  # type: ignore[attr-defined]
        own[name] = fields[name]
    own.update(changes)
    seal(made)
    return made


def with_setting(original: T, name: str, value: str) -> T:
    """`replace` for one string, which leaves nothing to freeze or, the second time, to check."""
    fields = original.__dict__
    key = fields["_signature"], name, value
    if (known := _variants.get(key)) is None:
        known = _variants.remember(key, signature(replace(original, **{name: value})))
    made = object.__new__(type(original))
    object.__setattr__(made, "__dict__", {**fields, name: value, "_signature": known})
    return made


def seal(self: Any) -> None:
    """Freeze the fields, work out the signature, and check it if it is new."""
    fields = self.__dict__
    parts: list[Any] = [type(self)]
    for name in self._field_names:
        value = fields[name]
        kind = type(value)
        if kind is ndarray:
            fields[name] = freeze_array(value)
            parts.append((value.shape, value.dtype))
        elif kind in SETTINGS:
            parts.append((kind, value))
        elif type(known := getattr(value, "_signature", None)) is Signature:
            parts.append(known)
        else:
            if kind in NUMPY_SCALARS and not _holds_array(self, name):
                value = value.item()
            value = fields[name] = freeze(value)
            parts.append(signature(value))
    key = tuple(parts)
    known = fields["_signature"] = interned.get(key) or interned.remember(key, Signature(key))
    if not known.verified and checks_enabled():
        verify_record(self)
        if hasattr(self, "check_shapes"):
            self.check_shapes()
        known.verified = True


def _holds_array(self: Any, name: str) -> bool:
    """Whether a NumPy scalar in this field is a 0-d array rather than a setting."""
    cls = type(self)
    if "_array_fields" not in vars(cls):
        cls._array_fields = {}
    if name not in cls._array_fields:
        members = alternatives(hint_of(cls, name, [self]))
        cls._array_fields[name] = any(map(is_array_hint, members)) or not (
            {bool, int, float, str} & set(members)
        )
    return bool(cls._array_fields[name])


def same_value(a: Any, b: Any) -> bool:
    if is_array(a) or is_array(b):
        if not (is_array(a) and is_array(b) and a.dtype == b.dtype):
            return False
        return bool(np.array_equal(a, b, equal_nan=a.dtype.kind in "fc"))
    left, right = children(a), children(b)
    if left is None or right is None:
        return left is right and bool(a == b)
    others = dict(right)
    return (
        type(a) is type(b)
        and len(left) == len(right)
        and all(step in others and same_value(child, others[step]) for step, child in left)
    )


def _equal(self: Any, other: object) -> Any:
    return same_value(self, other) if type(self) is type(other) else NotImplemented


def _hash(self: Any) -> int:
    # Equal records have equal shapes; reading every number would make hashing a model slow.
    return hash((type(self), *[getattr(child, "shape", None) for _, child in children(self) or ()]))


def _reduce(self: Any) -> tuple[Any, ...]:
    return assemble, (type(self), [getattr(self, name) for name in self._field_names])


def _repr(self: Any) -> str:
    return _show(self, "")


def _show(value: Any, indent: str) -> str:
    """Structure and shapes, not numbers; one line where that fits."""
    if is_array(value):
        if type(value) is np.ndarray and not value.ndim:
            return str(value)
        return f"{value.dtype}[{', '.join(map(str, value.shape))}]"
    parts = children(value)
    is_record = hasattr(value, "_field_names")
    if parts is None or (is_record and indent and vars(type(value)).get("__repr__") is not _repr):
        return repr(value)
    inner = indent + "  "
    if isinstance(value, dict):
        opening, closing, labels = "{", "}", [f"{key!r}: " for key in value]
    elif type(value) is tuple or isinstance(value, list):
        opening, closing = ("[", "]") if isinstance(value, list) else ("(", ")")
        labels = [""] * len(parts)
    else:
        opening, closing = f"{type(value).__name__}(", ")"
        labels = [f"{step[1:]}=" for step, _ in parts]
    items = [label + _show(child, inner) for label, (_, child) in zip(labels, parts)]
    line = opening + ", ".join(items) + "," * (opening == "(" and len(items) == 1) + closing
    if len(indent) + len(line) <= 88 and "\n" not in line:
        return line
    return opening + "".join(f"\n{inner}{item}," for item in items) + f"\n{indent}{closing}"
