"""Sizes known only by name, and arithmetic on shapes that are partly known.

Two names may well stand for one number at run time. They count as different only when the author
has written them side by side, in one signature or one record, and so has said that they may be.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from typednn.core.dims import UNKNOWN, PartialShape, Size, Symbol, differ, find_run, is_run, show


class Mistake(Exception):
    """The shapes cannot fit. The argument is the message."""


class Unsure(Exception):
    """Too little is known to say what the result is."""


@dataclass(eq=False)
class Group:
    """Annotations written side by side, and the numbers that their names are told apart from."""

    numbers: set[int] = field(default_factory=set)


class Name(Symbol):
    """An axis name in the annotations of the function being checked."""

    def __init__(self, text: str, variadic: bool) -> None:
        super().__init__(text, variadic)
        self.groups: set[Group] = set()
        self.neighbours: set[Name | int] = set()  # the other axes of the arrays that have this one
        self.was_tested = False  # after `if n == m`, the code knows more than the annotations

    def differs_from(self, other: int | Symbol) -> bool:
        if self.was_tested:
            return False
        if isinstance(other, int):
            # Another argument's 784 may be just what this name is meant to stand for.
            numbers = {number for group in self.groups for number in group.numbers}
            return other in numbers or (bool(numbers) and other in self.neighbours)
        return isinstance(other, Name) and not other.was_tested and bool(self.groups & other.groups)


class Derived(Symbol):
    """A sum or a product of sizes. All that is known of it is a few sizes that it is not."""

    def __init__(self, operator: str, parts: PartialShape) -> None:
        super().__init__(operator.join(show((part,)).strip("(,)") for part in parts))
        self.names = list(names_in(parts))
        self.unlike: set[Symbol | int] = set()
        for name in self.names:
            if name.differs_from(1):
                self.unlike.add(1)
            if name.variadic:
                self.unlike |= name.neighbours
            elif operator == "+":
                self.unlike.add(name)

    def differs_from(self, other: int | Symbol) -> bool:
        names = [*self.names, *names_in([other])]
        return other in self.unlike and not any(name.was_tested for name in names)


def names_in(sizes: Iterable[object]) -> Iterable[Name]:
    for size in sizes:
        if isinstance(size, Name):
            yield size
        elif isinstance(size, Derived):
            yield from size.names


def total(sizes: PartialShape) -> Size:
    return _combined("+", tuple(size for size in sizes if size != 0), 0)


def product(sizes: PartialShape) -> Size:
    return 0 if 0 in sizes else _combined("*", tuple(size for size in sizes if size != 1), 1)


def _combined(operator: str, parts: PartialShape, result: int) -> Size:
    if None in parts or ... in parts:
        return None
    if len(parts) == 1 and not is_run(parts[0]):
        return parts[0]
    for part in parts:
        if not isinstance(part, int):
            return Derived(operator, parts)
        result = result + part if operator == "+" else result * part
    return result


def same_size(a: Size, b: Size) -> Size:
    """What is known of a size that has to be both."""
    if differ(a, b):
        raise Mistake(f"{show(a)} is not {show(b)}")
    if a is None or b is None:
        return b if a is None else a
    return a if a == b else None


def same_shape(a: PartialShape, b: PartialShape) -> PartialShape:
    """What is known of a shape that has to be both."""
    run_a, run_b = find_run(a), find_run(b)
    if run_a is None and run_b is None:
        if len(a) != len(b):
            raise Mistake(f"one has {count_axes(len(a))}, the other {len(b)}")
        return tuple(map(same_size, a, b))
    if run_a is None:
        return same_shape(b, a)
    if run_b is None:
        hidden = len(b) - len(a) + 1
        if hidden < 0:
            raise Mistake(f"one has {count_axes(len(b))}, the other at least {len(a) - 1}")
        return same_shape(a[:run_a] + (None,) * hidden + a[run_a + 1 :], b)
    if _is_one_name(a[run_a], b[run_b]) and len(a) != len(b):
        raise Mistake("they have different numbers of axes")
    head_a, head_b, tail_a, tail_b = a[:run_a], b[:run_b], a[:run_a:-1], b[:run_b:-1]
    head, tail = tuple(map(same_size, head_a, head_b)), tuple(map(same_size, tail_a, tail_b))
    if (len(head_a), len(tail_a)) == (len(head_b), len(tail_b)):
        return (*head, b[run_b] if a[run_a] is ... else a[run_a], *tail[::-1])
    if not head_a and not head_b:
        tail += tail_a[len(tail) :] + tail_b[len(tail) :]
    return (*head, ..., *tail[::-1])


def broadcast_size(a: Size, b: Size) -> Size:
    if a == 1 or b == 1:
        return b if a == 1 else a
    return same_size(a, b)


def broadcast(a: PartialShape, b: PartialShape) -> PartialShape:
    run_a, run_b = find_run(a), find_run(b)
    is_shared = run_a is not None and run_b is not None and _is_one_name(a[run_a], b[run_b])
    extra = max(a, b, key=len)[1 : 1 + abs(len(a) - len(b))]
    if is_shared and run_a == run_b == 0 and extra and not {1, None} & set(extra):
        raise Mistake("their leading axes do not line up")
    tail: PartialShape = ()
    while a and b:
        if not (is_run(a[-1]) or is_run(b[-1])):
            tail = (broadcast_size(a[-1], b[-1]), *tail)
        elif a[-1] is b[-1] is not ...:
            tail = (a[-1], *tail)
        else:
            return UNKNOWN + tail
        a, b = a[:-1], b[:-1]
    return a + b + tail


def _is_one_name(a: Size, b: Size) -> bool:
    return a is b and isinstance(a, Name) and not a.was_tested


def either_shape(a: PartialShape, b: PartialShape) -> PartialShape:
    """What is known of a shape that is one or the other."""
    if len(a) != len(b) or find_run(a) != find_run(b):
        return UNKNOWN
    return tuple(x if x == y else ... if is_run(x) else None for x, y in zip(a, b))


def fixed_rank(shape: PartialShape) -> int:
    if find_run(shape) is not None:
        raise Unsure
    return len(shape)


def locate(shape: PartialShape, axis: object) -> int:
    """Where NumPy's `axis` lies in `shape`."""
    if type(axis) is not int or not shape:
        raise Unsure
    index, run = axis + len(shape) * (axis < 0), find_run(shape)
    if run is None:
        if not 0 <= index < len(shape):
            raise Mistake(f"axis {axis} is out of range for {count_axes(len(shape))}")
    elif index <= run if axis < 0 else index >= run:
        raise Unsure
    return index


def with_size(shape: PartialShape, index: int, *sizes: Size) -> PartialShape:
    return shape[:index] + sizes + shape[index + 1 :]


def count_axes(count: int) -> str:
    return f"{count} {'axis' if count == 1 else 'axes'}"
