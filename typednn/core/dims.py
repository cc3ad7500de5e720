"""Dimension strings such as "*batch in": parsing them, and matching shapes that are partly known.

jaxtyping decides whether real arrays fit. This module says why they do not, and serves the checks
that run before any array exists.
"""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from types import EllipsisType
from typing import Literal, NamedTuple, TypeAlias

# None is an axis of unknown size; `...` is an unknown number of axes, and appears at most once.
Size: TypeAlias = int | EllipsisType | None
PartialShape: TypeAlias = tuple[Size, ...]
UNKNOWN: PartialShape = (...,)

_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*\b(?!\()")


@dataclass(frozen=True)
class Axis:
    kind: Literal["fixed", "named", "expression", "anonymous"]
    text: str
    variadic: bool = False
    broadcasts: bool = False

    def __str__(self) -> str:
        return "#" * self.broadcasts + "*" * self.variadic + self.text


Pattern: TypeAlias = tuple[Axis, ...]


class Binding(NamedTuple):
    """The size that a name stands for, and the array that gave it."""

    size: int | PartialShape
    source: str


class Conflict(NamedTuple):
    """Why a shape does not fit. Without an axis, it is the number of axes that is wrong."""

    axis: Axis | None
    found: int | PartialShape
    expected: int | PartialShape
    bound_by: str | None = None


@functools.lru_cache(maxsize=4096)
def parse(dims: str) -> Pattern:
    return tuple(_parse_axis(word) for word in dims.split())


def _parse_axis(word: str) -> Axis:
    if word == "...":
        return Axis("anonymous", "_", variadic=True)
    word = re.sub(r"\w+=(?!=)", "", word, count=1)  # "rows=3" is 3, with a label for the reader
    text = word.lstrip("#*?")
    marks = word[: len(word) - len(text)]
    variadic, broadcasts = "*" in marks, "#" in marks
    if not text or text.startswith("_"):
        return Axis("anonymous", "_", variadic)
    if text.isdigit():
        return Axis("fixed", text, variadic, broadcasts)
    return Axis("named" if text.isidentifier() else "expression", text, variadic, broadcasts)


def escape_names(text: str) -> str:
    """Rename every axis so that Python can evaluate it: "in*2" holds a keyword."""
    return _NAME.sub(lambda name: f"dim_{name[0]}", text)


def size_of(axis: Axis, bindings: Mapping[str, Binding]) -> int | None:
    """The size that one plain axis must have, if the names bound so far settle it."""
    if axis.kind == "fixed":
        return int(axis.text)
    sizes = {name: b.size for name, b in bindings.items() if isinstance(b.size, int)}
    if axis.kind == "named":
        return sizes.get(axis.text)
    if axis.kind == "anonymous" or "{" in axis.text or set(_NAME.findall(axis.text)) - set(sizes):
        return None
    return int(eval(escape_names(axis.text), {f"dim_{name}": n for name, n in sizes.items()}))


def resolve(pattern: Pattern, bindings: Mapping[str, Binding]) -> PartialShape:
    """The shape that `pattern` stands for, as far as it is known."""
    shape: list[Size] = []
    for axis in pattern:
        if not axis.variadic:
            shape.append(None if axis.broadcasts else size_of(axis, bindings))
            continue
        bound = None if axis.broadcasts else bindings.get(axis.text)
        shape.extend(bound.size if bound and isinstance(bound.size, tuple) else UNKNOWN)
    return tuple(shape)


def bind(
    pattern: Pattern, shape: PartialShape, source: str, bindings: dict[str, Binding]
) -> Conflict | None:
    """Match `shape` with `pattern` and add its names to `bindings`. Unknown sizes fit anything."""
    parts = _align(pattern, shape)
    if parts is None:
        return Conflict(None, len(shape) - (... in shape), sum(not a.variadic for a in pattern))
    for axis, size in sorted(zip(pattern, parts), key=lambda pair: pair[0].kind == "expression"):
        if size is None or axis.kind == "anonymous" or (axis.broadcasts and size == 1):
            continue
        bound = bindings.get(axis.text)
        expected = bound.size if bound else None if axis.variadic else size_of(axis, bindings)
        if expected is None:
            if axis.kind == "named":
                bindings[axis.text] = Binding(size, source)
        elif not _agree(size, expected, axis.broadcasts):
            return Conflict(axis, size, expected, bound.source if bound else None)
    return None


def _align(pattern: Pattern, shape: PartialShape) -> list[int | PartialShape | None] | None:
    """The part of `shape` under each axis of `pattern`, or None if the ranks cannot agree."""
    star = next((i for i, axis in enumerate(pattern) if axis.variadic), None)
    before = len(pattern) if star is None else star
    after = 0 if star is None else len(pattern) - star - 1
    if ... in shape:
        gap = shape.index(...)
        head, tail = shape[:gap], shape[gap + 1 :]
        if star is None:
            if len(shape) - 1 > before:
                return None
            shape = head + (None,) * (before - len(shape) + 1) + tail
        elif (len(head) > before and len(tail) < after) or (
            len(tail) > after and len(head) < before
        ):
            # The known sizes may lie under the star or beside it.
            shape = (
                (head + (None,) * before)[:before] + UNKNOWN + ((None,) * after + tail)[len(tail) :]
            )
        else:
            padding = (None,) * (before - len(head)) + UNKNOWN + (None,) * (after - len(tail))
            shape = head + padding + tail
    if len(shape) < before + after or (star is None and len(shape) > before):
        return None
    sizes = [size if isinstance(size, int) else None for size in shape]
    if star is None:
        return list(sizes)
    end = len(shape) - after
    return [*sizes[:before], shape[before:end], *sizes[end:]]


def _agree(found: int | PartialShape, expected: int | PartialShape, broadcasts: bool) -> bool:
    if isinstance(found, int) or isinstance(expected, int):
        return found == expected
    if not broadcasts and ... not in found + expected and len(found) != len(expected):
        return False
    for a, b in zip(reversed(found), reversed(expected)):
        if a is ... or b is ...:
            break
        if a != b and None not in (a, b) and not (broadcasts and 1 in (a, b)):
            return False
    return True


def show(size: int | PartialShape) -> str:
    """A size or a shape as a message prints it, such as `(..., ?, 64)`."""
    if isinstance(size, int):
        return str(size)
    words = ["..." if n is ... else "?" if n is None else str(n) for n in size]
    return f"({', '.join(words)}{',' * (len(words) == 1 and size != UNKNOWN)})"
