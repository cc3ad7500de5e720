"""Filling a new record: freeze its values, work out its signature, and check that if it is new."""

from collections.abc import Hashable, Iterable
from typing import Any

from numpy import ndarray

from typednn.core.freeze import FrozenDict, freeze, freeze_array, freeze_scalar
from typednn.core.hints import alternatives, hint_of, is_array_hint
from typednn.core.signature import NUMPY_SCALARS, SETTINGS, Signature, interned, signature
from typednn.core.switch import checks_enabled
from typednn.core.verify import verify_record

_EMPTY = FrozenDict(), signature(FrozenDict())


def seal(record: Any, values: Iterable[Any]) -> None:
    """A training step builds a dozen records, so the usual kinds of value are inline."""
    fields = record.__dict__
    key: list[Any] = [type(record)]
    for name, value in zip(record._field_names, values):
        kind = type(value)
        if kind is ndarray:
            value = freeze_array(value)
            part: Any = value.shape, value.dtype
        elif kind in SETTINGS:
            part = kind, value
        elif type(part := getattr(value, "_signature", None)) is not Signature:
            value, part = _frozen(record, name, value)
        fields[name] = value
        key.append(part)
    known = fields["_signature"] = intern(tuple(key))
    if not known.verified and checks_enabled():
        verify_record(record)
        if hasattr(record, "check_shapes"):
            record.check_shapes()
        known.verified = True


def intern(key: tuple[Hashable, ...]) -> Signature:
    return interned.get(key) or interned.remember(key, Signature(key))


def _frozen(record: Any, name: str, value: Any) -> tuple[Any, Hashable]:
    kind = type(value)
    if kind is dict and not value:  # the state of a plain optimizer, at every step
        return _EMPTY
    if kind not in NUMPY_SCALARS:
        value = freeze(value)
    elif record._array_fields.get(name) or _holds_array(record, name):
        return freeze_scalar(value), ((), value.dtype)
    else:
        value = value.item()
    return value, signature(value)


def _holds_array(record: Any, name: str) -> bool:
    """Whether a NumPy scalar in this field is a 0-d array rather than a setting."""
    known: dict[str, bool] = record._array_fields
    if name not in known:
        members = alternatives(hint_of(type(record), name))
        is_setting = {bool, int, float, str} & set(members)
        known[name] = any(map(is_array_hint, members)) or not is_setting
    return known[name]
