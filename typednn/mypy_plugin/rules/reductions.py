"""Sums, means, maxima and their kin."""

from collections.abc import Callable
from dataclasses import replace

from typednn.core.dims import is_run
from typednn.core.partial_shapes import Unsure, locate
from typednn.mypy_plugin.values import Array, Value, shape_of


def _reduce(a: Value, axis: Value = None, *, keepdims: Value = False, **options: Value) -> Array:
    if not isinstance(keepdims, int) or "**" in options:
        raise Unsure
    shape = shape_of(a)
    if axis is None:
        return Array(tuple(... if is_run(size) else 1 for size in shape) if keepdims else ())
    gone = {locate(shape, one) for one in (axis if isinstance(axis, tuple) else (axis,))}
    if keepdims:
        return Array(tuple(1 if index in gone else size for index, size in enumerate(shape)))
    return Array(tuple(size for index, size in enumerate(shape) if index not in gone))


def _position(a: Value, axis: Value = None, *, keepdims: Value = False) -> Array:
    return replace(_reduce(a, axis, keepdims=keepdims), is_integer=True)


def norm(x: Value, ord: Value = None, axis: Value = None, keepdims: Value = False) -> Array:
    return _reduce(x, axis, keepdims=keepdims)


_REDUCTIONS = """
    sum mean max min amax amin prod std var any all median ptp count_nonzero
    nansum nanmean nanmax nanmin nanprod nanstd nanvar nanmedian
"""
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(_REDUCTIONS.split(), _reduce),
    "argmax": _position,
    "argmin": _position,
}
