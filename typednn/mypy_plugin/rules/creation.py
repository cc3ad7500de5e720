"""New arrays."""

from collections.abc import Callable

from typednn.core.dims import PartialShape
from typednn.core.partial_shapes import Unsure
from typednn.mypy_plugin.values import (
    ANYTHING,
    Array,
    Value,
    as_shape,
    as_size,
    is_integer,
    is_number,
)


def _filled(shape: Value, *_: Value, **options: Value) -> Array:
    return Array(_lengths(shape))


def _lengths(shape: Value) -> PartialShape:
    return tuple(None if isinstance(size, int) and size < 0 else size for size in as_shape(shape))


def _eye(N: Value, M: Value = None, k: Value = 0, dtype: Value = None) -> Array:
    return Array((as_size(N), as_size(N if M is None else M)))


def _arange(*bounds: Value, dtype: Value = None) -> Array:
    length = _lengths(bounds)[0] if len(bounds) == 1 else None
    is_whole = dtype is None and all(map(is_integer, bounds))
    return Array((length if is_whole else None,), is_whole)


def _linspace(
    start: Value, stop: Value, num: Value = 50, endpoint: Value = True, *, dtype: Value = None
) -> Array:
    if not (is_number(start) and is_number(stop)):
        raise Unsure
    return Array((as_size(num),))


def _draw(position: int) -> Callable[..., Value]:
    """A method of `np.random.Generator` that takes `size` at this position."""

    def rule(*args: Value, size: Value = None, **options: Value) -> Value:
        if size is None and len(args) > position:
            size = args[position]
        return ANYTHING if size is None else _filled(size)

    return rule


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(("zeros", "ones", "empty", "full"), _filled),
    "eye": _eye,
    "arange": _arange,
    "linspace": _linspace,
}
DRAWS: dict[str, Callable[..., Value]] = {
    "random": _draw(0),
    "standard_normal": _draw(0),
    "normal": _draw(2),
    "uniform": _draw(2),
    "integers": _draw(2),
}
