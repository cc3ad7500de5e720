"""A hashable summary of everything about a value except the numbers in its arrays.

Two values with one signature pass the same shape checks and run the same compiled code. A record
works out its signature once, when it is built, so looking it up later costs one attribute read.
"""

import dataclasses
from collections.abc import Hashable, Iterable
from typing import Any, cast

import numpy as np
from numpy import ndarray

from typednn.core.memo import Memo


class Signature:
    """Stands for one kind of record. It hashes by identity, which is far quicker than its key."""

    __slots__ = ("key", "mark", "verified")

    def __init__(self, key: tuple[Hashable, ...]) -> None:
        self.key = key
        self.mark = 0  # above 0 for a record of gradients: see `core/gradients.py`
        self.verified = False


class Unhashable:
    """Stands for a value that cannot be part of a key, and so is known only by its type."""

    def __init__(self, value: object) -> None:
        self.kind = type(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Unhashable) and self.kind is other.kind

    def __hash__(self) -> int:
        return hash(self.kind)


interned: Memo[tuple[Hashable, ...], Signature] = Memo(16384)


SETTINGS = frozenset({type(None), bool, int, str})
NUMPY_SCALARS = frozenset(np.dtype(code).type for code in "?bBhHiIlLqQefd")


def signatures(values: Iterable[Any]) -> tuple[Hashable, ...]:
    """The signature of each value. Every checked call runs this, so the usual cases are inline."""
    parts: list[Hashable] = []
    for value in values:
        kind: Any = type(value)
        if kind is ndarray:
            parts.append((value.shape, value.dtype))
        elif kind in SETTINGS:
            parts.append((kind, value))
        elif kind in NUMPY_SCALARS:
            parts.append(kind)
        else:
            parts.append(getattr(value, "_signature", None) or signature(value))
    return tuple(parts)


def signature(value: Any) -> Hashable:
    kind: Any = type(value)
    if kind is tuple:
        return kind, signatures(value)
    if kind is ndarray:
        return value.shape, value.dtype
    known: Hashable = getattr(value, "_signature", None)
    if known is not None:
        return known
    if kind in NUMPY_SCALARS:
        return cast(Hashable, kind)
    if isinstance(value, dict):
        return kind, tuple(value), signatures(value.values())
    if isinstance(value, ndarray | np.generic):
        return kind, value.shape, value.dtype
    if isinstance(value, float | complex):
        return kind, repr(value)  # unlike ==, this tells 0.0 from -0.0 and matches NaN
    if isinstance(value, tuple | list):
        return kind, signatures(value)
    if hasattr(kind, "__dataclass_fields__"):
        return kind, signatures(getattr(value, f.name) for f in dataclasses.fields(kind))
    try:
        hash(value)
    except TypeError:
        return Unhashable(value)
    return kind, value


def spelled_out(key: Hashable) -> Hashable:
    """`key` with each record's stand-in replaced by its contents, which outlast the memo."""
    if isinstance(key, Signature):
        return spelled_out(key.key)
    return tuple(map(spelled_out, key)) if type(key) is tuple else key
