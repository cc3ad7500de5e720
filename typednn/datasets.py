"""Small made-up data sets, and splitting data for validation."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, overload

import numpy as np

from typednn.core.annotations import Array, Float, Int
from typednn.core.errors import ShapeError
from typednn.core.nodes import children, is_array, is_record
from typednn.core.settings import require_count, require_range
from typednn.core.tree import map_arrays, with_children
from typednn.ops.random import Seed

__all__ = ["sine", "spiral", "split", "xor"]

X = TypeVar("X")
Y = TypeVar("Y")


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
    x: list[Any],
    y: list[Any],
    fraction: float = ...,
    *,
    stratify: bool | None = ...,
    rng: Seed = ...,
) -> tuple[tuple[Array, Array], tuple[Array, Array]]: ...
@overload
def split(  # type: ignore[overload-overlap]
    x: X, y: list[Any], fraction: float = ..., *, stratify: bool | None = ..., rng: Seed = ...
) -> tuple[tuple[X, Array], tuple[X, Array]]: ...
@overload
def split(
    x: list[Any], y: Y, fraction: float = ..., *, stratify: bool | None = ..., rng: Seed = ...
) -> tuple[tuple[Array, Y], tuple[Array, Y]]: ...
@overload
def split(
    x: X, y: Y, fraction: float = ..., *, stratify: bool | None = ..., rng: Seed = ...
) -> tuple[tuple[X, Y], tuple[X, Y]]: ...
def split(
    x: Any, y: Any, fraction: float = 0.2, *, stratify: bool | None = None, rng: Seed = 0
) -> Any:
    """`(x_train, y_train), (x_held, y_held)`, with a random `fraction` of the rows held out.

    `x` and `y` may be tuples, dictionaries or records of arrays. Frames and sparse matrices come
    back as such. With `stratify`, each class gives its share. That is the default
    when `y` holds one label a row: a whole number, boolean or text.
    """
    shapes = []

    def measured(table: Any) -> Any:
        shapes.append(table.shape)
        return table

    x, y = _map_tables(measured, x), _map_tables(measured, y)
    labels = np.asarray(y) if _keeps_its_kind(y) and not hasattr(y, "tocsr") else y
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
    if stratify and not is_array(labels):
        raise ValueError("stratify needs y to be one array")
    generator = np.random.default_rng(rng)
    order = generator.permutation(rows)
    if stratify or (stratify is None and _holds_labels(labels)):
        held = _shares_of_each_class(labels[order], count, generator)
    else:
        held = np.arange(rows) < count
    takers = [partial(_rows_of, rows=order[side]) for side in (~held, held)]
    return tuple((_map_tables(take, x), _map_tables(take, y)) for take in takers)


def _map_tables(function: Callable[[Any], Any], data: Any) -> Any:
    """A list holds rows, as does a tuple of plain values. Any other container holds tables."""
    if is_record(data):
        return map_arrays(function, data)
    parts = [] if isinstance(data, list) else [part for _, part in children(data) or ()]
    if parts and not any(map(np.isscalar, parts)):
        return with_children(data, [_map_tables(function, part) for part in parts])
    return function(data if _keeps_its_kind(data) else np.asarray(data))


def _keeps_its_kind(data: Any) -> bool:
    """A masked array, a sparse matrix, or a frame or series of pandas, polars or Arrow."""
    marks = ("iloc", "tocsr", "to_arrow", "column_names")
    return isinstance(data, np.ma.MaskedArray) or any(hasattr(data, name) for name in marks)


def _rows_of(table: Any, rows: Array) -> Any:
    if hasattr(table, "iloc"):
        return table.iloc[rows]
    if hasattr(table, "tocsr"):
        return table.tocsr()[rows].asformat(table.format)
    return table.take(rows) if hasattr(table, "column_names") else table[rows]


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
