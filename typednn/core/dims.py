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


class Symbol:
    """A size known only by name, as a function's own "batch" is while mypy reads its body.

    A variadic one stands for a run of axes.
    """

    def __init__(self, text: str, variadic: bool = False) -> None:
        self.text = text
        self.variadic = variadic

    def differs_from(self, other: "int | Symbol") -> bool:
        """Whether it is a mistake to need the two to be equal."""
        return False


# None is an axis of unknown size, and `...` an unknown number of axes.
# A shape holds at most one run of axes: `...` or a variadic symbol.
Size: TypeAlias = int | Symbol | EllipsisType | None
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

    size: int | Symbol | PartialShape
    source: str


class Conflict(NamedTuple):
    """Why a shape does not fit. Without an axis, it is the number of axes that is wrong."""

    axis: Axis | None
    found: int | Symbol | PartialShape
    expected: int | Symbol | PartialShape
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


def size_of(axis: Axis, bindings: Mapping[str, Binding]) -> int | Symbol | None:
    """The size that one plain axis must have, if the names bound so far settle it."""
    if axis.kind == "fixed":
        return int(axis.text)
    if axis.kind == "named":
        bound = bindings.get(axis.text)
        return None if bound is None or isinstance(bound.size, tuple) else bound.size
    sizes = {name: b.size for name, b in bindings.items() if isinstance(b.size, int)}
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
    parts = align(pattern, shape)
    if parts is None:
        found = sum(not is_run(size) for size in shape)
        return Conflict(None, found, sum(not axis.variadic for axis in pattern))
    for axis, size in sorted(zip(pattern, parts), key=lambda pair: pair[0].kind == "expression"):
        if size is None or axis.kind == "anonymous" or (axis.broadcasts and size == 1):
            continue
        bound = bindings.get(axis.text)
        expected = bound.size if bound else None if axis.variadic else size_of(axis, bindings)
        if expected is None:
            if axis.kind == "named":
                bindings[axis.text] = Binding(size, source)
        elif not agree(size, expected, axis.broadcasts):
            return Conflict(axis, size, expected, bound.source if bound else None)
    return None


def is_run(size: Size) -> bool:
    return size is ... or (isinstance(size, Symbol) and size.variadic)


def find_run(shape: PartialShape) -> int | None:
    return next((index for index, size in enumerate(shape) if is_run(size)), None)


def align(pattern: Pattern, shape: PartialShape) -> list[int | Symbol | PartialShape | None] | None:
    """The part of `shape` under each axis of `pattern`, or None if the ranks cannot agree."""
    star = next((i for i, axis in enumerate(pattern) if axis.variadic), None)
    before = len(pattern) if star is None else star
    after = 0 if star is None else len(pattern) - star - 1
    gap = find_run(shape)
    if gap is not None and (star is None or not before <= gap < len(shape) - after):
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
    sizes = [None if size is ... else size for size in shape]
    if star is None:
        return list(sizes)
    end = len(shape) - after
    return [*sizes[:before], shape[before:end], *sizes[end:]]


def differ(a: Size, b: Size) -> bool:
    """Whether two sizes are known not to be the same."""
    if a is b or a is None or b is None or a is ... or b is ...:
        return False
    if isinstance(a, Symbol):
        return a.differs_from(b) or (isinstance(b, Symbol) and b.differs_from(a))
    return b.differs_from(a) if isinstance(b, Symbol) else a != b


def agree(
    found: int | Symbol | PartialShape,
    expected: int | Symbol | PartialShape,
    broadcasts: bool = False,
) -> bool:
    if not (isinstance(found, tuple) and isinstance(expected, tuple)):
        is_mixed = isinstance(found, tuple) or isinstance(expected, tuple)
        return not is_mixed and not differ(found, expected)  # type: ignore[arg-type]
    has_runs = any(map(is_run, found + expected))
    if not broadcasts and not has_runs and len(found) != len(expected):
        return False
    for a, b in zip(reversed(found), reversed(expected)):
        if is_run(a) or is_run(b):
            break
        if differ(a, b) and not (broadcasts and 1 in (a, b)):
            return False
    return True


def show(size: Size | PartialShape) -> str:
    """A size or a shape as a message prints it, such as `(..., ?, 64)`."""
    if not isinstance(size, tuple):
        return f'"{size.text}"' if isinstance(size, Symbol) else _word(size)
    return f"({', '.join(map(_word, size))}{',' * (len(size) == 1 and size != UNKNOWN)})"


def _word(size: Size) -> str:
    if isinstance(size, Symbol):
        return "*" * size.variadic + size.text
    return "..." if size is ... else "?" if size is None else str(size)
