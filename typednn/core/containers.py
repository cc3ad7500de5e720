"""The shape rules of the kit's layers made of layers, for run time and for mypy alike."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from typednn.core import dims
from typednn.core.dims import PartialShape
from typednn.core.partial_shapes import Mistake, Unsure, locate, same_shape, total, with_size

# From its place in the model, the shape of its input and those of its parts' outputs, to its own.
# A part may be None. Raises `Mistake`.
Merge = Callable[[str, PartialShape, Sequence[PartialShape | None]], PartialShape]

SHORTCUT_ADVICE = "Pass a shortcut= that changes the shape in the same way."


class Rule(NamedTuple):
    """Each of `fields` holds a part, or a tuple of them. Without a `merge` each part gets the
    output of the one before; with it, they all get the input."""

    fields: tuple[str, ...]
    merge: Merge | None = None


def added(where: str, x: PartialShape, outputs: Sequence[PartialShape | None]) -> PartialShape:
    change, rest = (x if shape is None else shape for shape in outputs)
    try:
        return same_shape(change, rest)
    except Mistake as why:
        other = "its input" if outputs[1] is None else "the shortcut's output"
        raise Mistake(
            f"{where}: the layer's output, {dims.show(change)}, cannot be added to {other}, "
            f"{dims.show(rest)}: {why}. {SHORTCUT_ADVICE}"
        ) from None


def joined(where: str, x: PartialShape, outputs: Sequence[PartialShape | None]) -> PartialShape:
    """Along the last axis."""
    shapes = [shape for shape in outputs if shape is not None]
    ended = [(*shape, None) if shape == dims.UNKNOWN else shape for shape in shapes]
    try:
        leading = [with_size(shape, locate(shape, -1)) for shape in ended]
        return (*functools.reduce(same_shape, leading), total(tuple(s[-1] for s in ended)))
    except Unsure:
        return dims.UNKNOWN
    except Mistake as why:
        raise Mistake(
            f"{where}: the outputs must agree on all axes but the last, "
            f"but are {' and '.join(map(dims.show, shapes))}: {why}"
        ) from None


def paired(where: str, x: PartialShape, outputs: Sequence[PartialShape | None]) -> PartialShape:
    ahead, behind = (shape for shape in outputs if shape is not None)
    try:
        shape = same_shape(ahead, behind)
    except Mistake:
        raise Mistake(
            f"{where}: forwards and backwards must give one shape, "
            f"not {dims.show(ahead)} and {dims.show(behind)}"
        ) from None
    return joined(where, x, [shape, shape])


RULES = {
    "typednn.layers.sequential.Sequential": Rule(("layers",)),
    "typednn.layers.structure.Frozen": Rule(("layer",)),
    "typednn.layers.structure.Residual": Rule(("layer", "shortcut"), added),
    "typednn.layers.structure.Concat": Rule(("branches",), joined),
    "typednn.layers.directions.Bidirectional": Rule(("forwards", "backwards"), paired),
}
