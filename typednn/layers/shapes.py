"""Checks for the layers whose shapes are more than annotations can say."""

from collections.abc import Sequence

from typednn.core import dims
from typednn.core.annotations import Array
from typednn.core.dims import PartialShape
from typednn.core.errors import ShapeError
from typednn.core.running import describe_layer


def common_shape(a: PartialShape, b: PartialShape) -> PartialShape | None:
    """All that is known of a shape that is both `a` and `b`, or None if there is none."""
    if not a or not b:
        return () if {*a, *b} <= {...} else None
    if a[-1] is ... or b[-1] is ...:
        return b if a[-1] is ... else a
    rest = common_shape(a[:-1], b[:-1])
    if rest is None or len({a[-1], b[-1]} - {None}) > 1:
        return None
    return (*rest, b[-1] if a[-1] is None else a[-1])


def joined_shape(where: str, shapes: Sequence[PartialShape]) -> PartialShape:
    """The shape of these arrays once they are joined along the last axis."""
    leading: PartialShape | None = dims.UNKNOWN
    for shape in shapes:
        if leading is not None and shape[-1:] != dims.UNKNOWN:
            leading = common_shape(leading, shape[:-1])
    if leading is None:
        raise ShapeError(
            f"{where}: the outputs must agree on all axes but the last, "
            f"but are {' and '.join(map(dims.show, shapes))}"
        )
    widths = [shape[-1] for shape in shapes if shape and isinstance(shape[-1], int)]
    return (*leading, sum(widths) if len(widths) == len(shapes) else None)


def require_gradient(layer: object, grad: Array, shape: PartialShape) -> None:
    if grad.shape != shape:
        raise ShapeError(
            f"{describe_layer(layer)}.backward: grad has shape {grad.shape}, "
            f"but the output had {shape}"
        )
