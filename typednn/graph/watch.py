"""Values noted at one time, to be compared at another."""

import contextlib
import contextvars
import io
import operator
import pickle
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from typednn.core.freeze import freeze_array

PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic)
MUTABLE = (list, dict, set, deque, types.MappingProxyType, weakref.WeakValueDictionary)
MISSING = object()

_MOST_ITEMS, _MOST_BYTES = 100_000, 1 << 20  # beyond which tracing again is the quicker


class Watch:
    """Each entry is known by its holder's id and its own name, and has a label for messages."""

    def __init__(self, *, takes_large_arrays: bool) -> None:
        self.entries: dict[tuple[int, str], tuple[Callable[[], Any], Any, str]] = {}
        self.has_gaps = False  # whether something was left out
        self._takes_large_arrays = takes_large_arrays

    def note(self, holder: object, name: str, read: Callable[[], Any], label: str) -> Any:
        value = read()
        self.entries[id(holder), name] = read, value, label
        return value

    def note_items(
        self, holder: Any, read: Callable[[], list[Any]], label: str, name: str = ""
    ) -> list[Any]:
        """What is in it, and not what is in that."""
        if isinstance(holder, MUTABLE) and len(holder) > _MOST_ITEMS:
            self.has_gaps = True
            self.note(holder, "", holder.__len__, label)
            return []
        items: list[Any] = self.note(holder, name, lambda: _Items(read()), label)
        return items

    def note_contents(self, value: Any, label: str) -> None:
        """Of an array, or of a library's object."""
        if type(value) is np.ndarray and not value.dtype.hasobject:
            if value.nbytes > _MOST_BYTES and not self._takes_large_arrays:
                self.has_gaps = True
            elif (copy := freeze_array(value)) is not value:
                self.note(value, "", partial(_has_contents, value, copy), label)
        elif isinstance(value, contextvars.ContextVar):
            self.note(value, "", partial(value.get, None), label)
        elif isinstance(value, io.IOBase):
            self.note(value, "", partial(_position, value), label)
        elif not isinstance(value, Iterator):
            self._note_unknown(value, label)

    def _note_unknown(self, value: Any, label: str) -> None:
        """Its pickle is its state; or, for want of one, its attributes."""
        pickled = self.note(value, "", partial(_pickled, value), label)
        self.has_gaps |= pickled == b""
        members = getattr(value, "__dict__", None)
        for name, member in dict(members if not pickled and type(members) is dict else {}).items():
            self.note(value, name, partial(getattr, value, name, MISSING), label)
            if isinstance(member, MUTABLE):
                self.note_items(member, partial(items_of, member), label)

    def changes(self) -> Iterator[tuple[tuple[int, str], str]]:
        for key, (read, before, label) in self.entries.items():
            if (now := read()) is not before and not _is_same(now, before):
                yield key, label

    def is_unchanged(self) -> bool:
        return not self.has_gaps and next(self.changes(), None) is None


class _Items(list[Any]):
    pass


def items_of(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, Mapping) else list(container)


def _has_contents(array: Any, copy: Any) -> bool:
    return bool(array.shape == copy.shape and array.tobytes() == copy.tobytes())


def _position(file: io.IOBase) -> int | None:
    with contextlib.suppress(OSError, ValueError):
        return file.tell()
    return None


def _pickled(value: object) -> bytes | None:
    """Empty if it is too large, and None if it has no pickle."""
    content = bytearray()

    def write(part: Any) -> None:
        if len(content) + memoryview(part).nbytes > _MOST_BYTES:
            raise OverflowError
        content.extend(bytes(part))

    try:
        pickle.dump(value, types.SimpleNamespace(write=write), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        return b"" if isinstance(error, OverflowError) else None
    return bytes(content)


def _is_same(now: Any, before: Any) -> bool:
    if type(now) is not type(before):
        return False
    if type(now) is _Items:
        return len(now) == len(before) and (
            all(map(operator.is_, now, before))
            or all(a is b or _is_same(a, b) for a, b in zip(now, before))
        )
    if type(now) is bytes:
        return bool(now == before)
    return isinstance(now, PLAIN) and repr(now) == repr(before)  # which tells 0.0 from -0.0
