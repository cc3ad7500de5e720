"""Functions of each element by itself, and broadcasting."""

import functools
from collections.abc import Callable

import numpy as np

from typednn.core.partial_shapes import Unsure, broadcast, locate
from typednn.mypy_plugin.values import ANYTHING, Array, Class, Value, shape_of


def elementwise(*operands: Value) -> Array:
    return Array(functools.reduce(broadcast, map(shape_of, operands)))


def _ufunc(inputs: int) -> Callable[..., Value]:
    def rule(*operands: Value, dtype: Value = None) -> Array:
        if len(operands) != inputs:
            raise Unsure
        return elementwise(*operands)

    return rule


def _where(condition: Value, *choices: Value) -> Value:
    return elementwise(condition, *choices) if choices else ANYTHING


def _clip(
    a: Value, a_min: Value = None, a_max: Value = None, *, min: Value = None, max: Value = None
) -> Array:
    return elementwise(a, *(bound for bound in (a_min, a_max, min, max) if bound is not None))


def _isclose(a: Value, b: Value, **tolerances: Value) -> Array:
    return elementwise(a, b)


def _same(a: Value, dtype: Value = None, **options: Value) -> Array:
    if options.keys() & {"shape", "ndmin", "ndmax", "**"}:
        raise Unsure
    if dtype is not None and isinstance(a, tuple | list) and not isinstance(dtype, Class):
        raise Unsure  # with a structured dtype, each tuple is one element
    return Array(shape_of(a))


def _along(a: Value, axis: Value = -1, **options: Value) -> Array:
    shape = shape_of(a)
    locate(shape, axis)
    return Array(shape)


def _cumulative(a: Value, axis: Value = None, dtype: Value = None) -> Array:
    return _along(a, axis)


def _triangle(m: Value, k: Value = 0) -> Array:
    if len(shape_of(m)) < 2 or ... in shape_of(m):
        raise Unsure
    return _along(m, -2)


_KEEP_THE_SHAPE = """
    array asarray asanyarray astype copy round around nan_to_num real imag flip roll
    zeros_like ones_like empty_like full_like
"""
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{
        name: _ufunc(function.nin)
        for name, function in vars(np).items()
        if isinstance(function, np.ufunc) and function.nout == 1 and function.signature is None
    },
    **dict.fromkeys(_KEEP_THE_SHAPE.split(), _same),
    "where": _where,
    "clip": _clip,
    "isclose": _isclose,
    "sort": _along,
    "argsort": _along,
    "cumsum": _cumulative,
    "cumprod": _cumulative,
    "tril": _triangle,
    "triu": _triangle,
}
