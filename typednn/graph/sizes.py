"""A size that a graph leaves open: a polynomial in named sizes, such as 2 * batch * time + 1."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from numpy.polynomial import polynomial

Term: TypeAlias = tuple[tuple[str, ...], int]  # the names that it multiplies, and their factor


@dataclass(frozen=True)
class OpenSize:
    """Two are equal if they are for all sizes. A result that needs no name is an `int`."""

    terms: tuple[Term, ...]

    def __add__(self, other: "Size") -> "Size":
        return _sum(self.terms + terms_of(other))

    def __mul__(self, other: "Size") -> "Size":
        return _sum((a + b, m * n) for a, m in self.terms for b, n in terms_of(other))

    def __sub__(self, other: "Size") -> "Size":
        return self + other * -1

    def __rsub__(self, other: "Size") -> "Size":
        return self * -1 + other

    __radd__, __rmul__ = __add__, __mul__


Size: TypeAlias = int | OpenSize


def named(name: str) -> OpenSize:
    return OpenSize((((name,), 1),))


def terms_of(size: Size) -> tuple[Term, ...]:
    return size.terms if isinstance(size, OpenSize) else (((), int(size)),)


def _sum(terms: Iterable[Term]) -> Size:
    factors: Counter[tuple[str, ...]] = Counter()
    for names, factor in terms:
        factors[tuple(sorted(names))] += factor
    kept = tuple(sorted(term for term in factors.items() if term[1]))
    return OpenSize(kept) if any(names for names, _ in kept) else factors[()]


def size_at(size: Size, sizes: Mapping[str, int]) -> Size:
    """With these values for some of its names."""
    return _sum(
        (tuple(x for x in names if x not in sizes), n * math.prod(sizes.get(x, 1) for x in names))
        for names, n in terms_of(size)
    )


def fitted(name: str, points: Sequence[int], values: Sequence[Size]) -> Size | None:
    """The size, at most quadratic in `name`, that takes these values at these points."""
    tables = [dict(terms_of(value)) for value in values]
    size = _sum(
        (names + (name,) * power, round(factor))
        for names in {names for table in tables for names in table}
        for power, factor in enumerate(
            polynomial.polyfit(points, [table.get(names, 0) for table in tables], 2)
        )
    )
    return size if [size_at(size, {name: n}) for n in points] == list(values) else None
