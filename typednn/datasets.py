"""Small made-up data sets, and splitting data for validation."""

from operator import itemgetter
from typing import Any, Protocol, TypeVar, overload

import numpy as np

from typednn.core.annotations import Array, Float, Int
from typednn.core.errors import ShapeError
from typednn.core.nodes import children, is_array, is_record
from typednn.core.settings import require_count, require_range
from typednn.core.tree import leaves, map_leaves, with_children
from typednn.ops.random import Seed

__all__ = ["sine", "spiral", "split", "xor"]

X = TypeVar("X")
Y = TypeVar("Y")


class _Table(Protocol):
    """An array, a data frame or a series."""

    def __array__(self) -> Array: ...


def spiral(
    points: int = 1000, classes: int = 3, *, noise: float = 0.2, rng: Seed = 0
) -> tuple[Float[Array, "rows 2"], Int[Array, "rows"]]:
    """Interleaved arms of `points` each: class k goes from radius 0 to 1 and angle 4k to 4k + 4."""
    require_count("points", points)
    require_count("classes", classes)
    require_range("noise", noise)
    labels = np.repeat(np.arange(classes), points)
    radius = np.tile(np.linspace(0, 1, points), classes)
    angle = 4 * (labels + radius) + np.random.default_rng(rng).normal(0, noise, len(labels))
    return np.stack([radius * np.sin(angle), radius * np.cos(angle)], 1, dtype=np.float32), labels


def xor(
    points: int = 400, *, noise: float = 0.1, rng: Seed = 0
) -> tuple[Float[Array, "rows 2"], Int[Array, "rows"]]:
    """Clouds round the four corners (±1, ±1), labelled 1 where the signs differ."""
    require_count("points", points)
    require_range("noise", noise)
    bits = np.arange(points)[:, None] >> np.arange(2) & 1
    x = 2 * bits - 1 + np.random.default_rng(rng).normal(0, noise, bits.shape)
    return x.astype(np.float32), bits[:, 0] ^ bits[:, 1]


def sine(
    points: int = 600, *, periods: float = 2, noise: float = 0.1, rng: Seed = 0
) -> tuple[Float[Array, "rows 1"], Float[Array, "rows 1"]]:
    """y = sin(x) plus noise, at evenly spaced x centred on zero."""
    require_count("points", points)
    require_range("noise", noise)
    x = np.linspace(-periods * np.pi, periods * np.pi, points)[:, None]
    y = np.sin(x) + np.random.default_rng(rng).normal(0, noise, x.shape)
    return x.astype(np.float32), y.astype(np.float32)


@overload
def split(
    x: _Table | list[Any],
    y: _Table | list[Any],
    fraction: float = ...,
    *,
    stratify: bool | None = ...,
    rng: Seed = ...,
) -> tuple[tuple[Array, Array], tuple[Array, Array]]: ...
@overload
def split(
    x: X, y: Y, fraction: float = ..., *, stratify: bool | None = ..., rng: Seed = ...
) -> tuple[tuple[X, Y], tuple[X, Y]]: ...
def split(
    x: Any, y: Any, fraction: float = 0.2, *, stratify: bool | None = None, rng: Seed = 0
) -> Any:
    """`(x_train, y_train), (x_held, y_held)`, with a random `fraction` of the rows held out.

    `x` and `y` may be tuples, dictionaries or records of arrays. With `stratify`, each class gives
    its share. That is the default when `y` holds one label a row: a whole number, boolean or text.
    """
    x, y = _as_arrays(x), _as_arrays(y)
    shapes = [array.shape for array in leaves((x, y)).values()]
    if not all(shapes) or len({shape[0] for shape in shapes}) != 1:
        raise ShapeError(
            "x and y must have the same number of rows, "
            f"not shapes {' and '.join(map(str, shapes))}"
        )
    rows = shapes[0][0]
    require_range("fraction", fraction, 0, 1)
    count = round(fraction * rows)
    if not 0 < count < rows:
        raise ValueError(f"a fraction of {fraction} of {rows} rows leaves one side empty")
    if stratify and not is_array(y):
        raise ValueError("stratify needs y to be one array")
    generator = np.random.default_rng(rng)
    order = generator.permutation(rows)
    if stratify or (stratify is None and _holds_labels(y)):
        held = _shares_of_each_class(y[order], count, generator)
    else:
        held = np.arange(rows) < count
    return tuple(map_leaves(itemgetter(order[side]), (x, y)) for side in (~held, held))


def _as_arrays(data: Any) -> Any:
    """A list holds rows, as does a tuple of plain values. Any other container holds arrays."""
    parts = [] if isinstance(data, list) else [part for _, part in children(data) or ()]
    if is_record(data) or (parts and not any(map(np.isscalar, parts))):
        return data if is_record(data) else with_children(data, list(map(_as_arrays, parts)))
    return np.asarray(data)


def _holds_labels(y: Any) -> bool:
    is_one_a_row = is_array(y) and y.size == len(y)
    return is_one_a_row and (y.dtype.kind != "f" or bool((y == np.floor(y)).all()))


def _shares_of_each_class(labels: Array, count: int, generator: np.random.Generator) -> Array:
    """Marks `count` rows. Each class gives its share, rounded up or down."""
    rows_are_labels: dict[str, Any] = {"axis": 0} if labels.size > len(labels) else {}
    _, classes, sizes = np.unique(
        labels, return_inverse=True, return_counts=True, **rows_are_labels
    )
    # Rounding the running total from a random start favours neither common classes nor rare ones.
    totals = (np.cumsum(sizes) * count + generator.integers(len(labels))) // len(labels)
    shares = np.diff(totals, prepend=0)
    by_class = np.argsort(classes.ravel(), kind="stable")
    rank = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    held = np.empty(len(labels), bool)
    held[by_class] = rank < np.repeat(shares, sizes)
    return held
