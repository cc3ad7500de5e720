"""The text of a shape error."""

import inspect
import typing
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from typednn.core import dims
from typednn.core.annotations import Dim
from typednn.core.errors import ShapeError
from typednn.core.hints import hint_of, signature_of


class Entry(NamedTuple):
    """One annotated array."""

    name: str
    dims: str
    shape: dims.PartialShape
    is_parameter: bool = False


@dataclass(frozen=True)
class Mismatch:
    """Arrays that disagree. `entries` are those checked so far; the last is the one at fault."""

    where: str
    entries: tuple[Entry, ...]
    conflict: dims.Conflict
    layer: object = None
    origin: str = ""
    advice: tuple[str, ...] = ()

    def error(self) -> ShapeError:
        lines = [self._headline(), *self._table(), *(self._suggestion() or self.advice)]
        error = ShapeError("\n".join(lines))
        error.mismatch = self  # type: ignore[attr-defined]
        return error

    @property
    def is_about_input(self) -> bool:
        culprit = self.entries[-1]
        return not (culprit.is_parameter or culprit.name.startswith(("result", "grad", "cache")))

    def coming_from(self, origin: str) -> "Mismatch":
        return replace(self, origin=origin)

    def _headline(self) -> str:
        culprit = self.entries[-1]
        axis, found, expected, bound_by = self.conflict
        if axis is None:
            at_least = "at least " * any(a.variadic for a in dims.parse(culprit.dims))
            return (
                f"{self.where}: {culprit.name} has {found} {'axis' if found == 1 else 'axes'}, "
                f'but "{culprit.dims}" needs {at_least}{expected}'
            )
        start = f'{self.where}: axis "{axis}" is {dims.show(found)} in {culprit.name}'
        if bound_by is None:
            return f"{start}, but must be {dims.show(expected)}"
        return f"{start}, but {dims.show(expected)} in {bound_by}"

    def _table(self) -> list[str]:
        *earlier, culprit = self.entries
        if self.conflict.bound_by or not self.conflict.axis or self.conflict.axis.kind == "fixed":
            earlier = [entry for entry in earlier if entry.name == self.conflict.bound_by]
        rows = [(e.name, f'"{e.dims}"', dims.show(e.shape)) for e in [*earlier, culprit]]
        widths = [max(len(row[column]) for row in rows) for column in range(2)]
        lines = [f"  {n:{widths[0]}}  {d:{widths[1]}}  {shape}" for n, d, shape in rows]
        lines[-1] += f"   {self.origin}" if self.origin else ""
        return lines

    def _suggestion(self) -> list[str]:
        """A reshape, or the call of `init` that would fit the input if `Dim` marks its sizes."""
        axis, found, expected, bound_by = self.conflict
        if isinstance(found, tuple) and isinstance(expected, tuple):
            return reshape_advice(self.entries[-1].name, found, expected)
        parameters = [entry for entry in self.entries if entry.is_parameter]
        init: Any = getattr(type(self.layer), "init", None)
        if (
            init is None
            or axis is None
            or not self.is_about_input
            or bound_by not in [entry.name for entry in parameters]
        ):
            return []
        bindings: dict[str, dims.Binding] = {}
        first_conflict(parameters, bindings)
        sizes = {name: bound.size for name, bound in bindings.items()} | {axis.text: found}
        marked = _marked_arguments(init)
        if axis.text not in marked:
            return []
        arguments = [dims.show(sizes[name]) if name in sizes else "..." for name in marked]
        return [f"Did you mean {type(self.layer).__name__}.init({', '.join(arguments)})?"]


def reshape_advice(name: str, found: dims.PartialShape, expected: dims.PartialShape) -> list[str]:
    """What to do about shapes that differ only in axes of size 1."""
    if [n for n in found if n != 1] != [n for n in expected if n != 1]:
        return []
    advice = f"Did you mean {name}.reshape({', '.join(map(str, expected)) or '()'})?"
    if found and found[:1] == expected[:1]:  # it may be one batch of longer data
        advice += f" For any number of rows: reshape({', '.join(map(str, (-1, *expected[1:])))})."
    return [advice]


def _marked_arguments(init: Any) -> list[str | None]:
    """The axis that each required positional argument of `init` sets."""
    names = []
    for parameter in signature_of(init).parameters.values():
        if parameter.kind is not parameter.KEYWORD_ONLY and parameter.default is parameter.empty:
            extras = typing.get_args(hint_of(inspect.unwrap(init), parameter.name))
            names.append(next((extra.name for extra in extras if isinstance(extra, Dim)), None))
    return names


def first_conflict(
    entries: Sequence[Entry], bindings: dict[str, dims.Binding]
) -> tuple[tuple[Entry, ...], dims.Conflict] | None:
    # The second round tests expressions whose names were bound after them.
    for seen_all in (False, True):
        for index, entry in enumerate(entries):
            if conflict := dims.bind(dims.parse(entry.dims), entry.shape, entry.name, bindings):
                later = entries[index + 1 :] if seen_all else ()
                return (*entries[:index], *later, entry), conflict
    return None
