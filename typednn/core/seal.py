"""Filling a new record: freeze its values, work out its signature, and check that if it is new.

A training step builds a dozen records, so each class gets straight-line code for its own fields.
"""

import functools
import string
from collections.abc import Callable, Hashable
from typing import Any

from numpy import ndarray

from typednn.core.freeze import FrozenDict, freeze, freeze_array, freeze_scalar
from typednn.core.generate import define
from typednn.core.hints import alternatives, hint_of, is_array_hint
from typednn.core.signature import NUMPY_SCALARS, SETTINGS, Signature, interned, signature
from typednn.core.switch import checks_enabled
from typednn.core.verify import verify_record

_EMPTY = FrozenDict(), signature(FrozenDict())

_FIELD = string.Template("""
    _kind = type(value$i)
    if _kind is ndarray:
        value$i = freeze_array(value$i)
        _part$i = value$i.shape, value$i.dtype
    elif _kind in SETTINGS:
        _part$i = _kind, value$i
    elif type(_part$i := getattr(value$i, "_signature", None)) is not Signature:
        value$i, _part$i = frozen(_self, name$i, value$i)
    _fields[name$i] = value$i""")

_SEAL = string.Template("""
def seal(_self, $values):
    _fields = _self.__dict__$each_field
    _known = _fields["_signature"] = intern((type(_self), $parts))
    if not _known.verified:
        check(_self, _known)""")


@functools.cache
def _source(fields: int) -> str:
    return _SEAL.substitute(
        values=", ".join(f"value{i}" for i in range(fields)),
        parts=", ".join(f"_part{i}" for i in range(fields)),
        each_field="".join(_FIELD.substitute(i=i) for i in range(fields)),
    )


def sealer(names: tuple[str, ...]) -> Callable[..., None]:
    """A function of an empty record and one value for each of `names`."""
    scope = {f"name{i}": name for i, name in enumerate(names)} | {
        "ndarray": ndarray,
        "SETTINGS": SETTINGS,
        "Signature": Signature,
        "freeze_array": freeze_array,
        "frozen": _frozen,
        "intern": intern,
        "check": _check,
    }
    seal: Callable[..., None] = define(_source(len(names)), scope)
    # Naming the parameters last lets all classes with this many fields share one compilation.
    code = seal.__code__
    seal.__code__ = code.replace(co_varnames=("_self", *names, *code.co_varnames[len(names) + 1 :]))
    return seal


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


def _check(record: Any, known: Signature) -> None:
    if checks_enabled():
        verify_record(record)
        if hasattr(record, "check_shapes"):
            record.check_shapes()
        known.verified = True
