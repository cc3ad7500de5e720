"""Small made-up data sets, and splitting data for validation."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from typednn.core.annotations import Array, Float, Int
from typednn.core.errors import ShapeError
from typednn.core.settings import require_count, require_range
from typednn.ops.random import Seed

__all__ = ["sine", "spiral", "split", "xor"]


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


def split(
    x: ArrayLike,
    y: ArrayLike,
    fraction: float = 0.2,
    *,
    stratify: bool | None = None,
    rng: Seed = 0,
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """`(x_train, y_train), (x_held, y_held)`, with a random `fraction` of the rows held out.

    With `stratify`, each class gives its share. That is the default when `y` holds one label a
    row: integers, booleans or text.
    """
    x, y = np.asarray(x), np.asarray(y)
    if not x.ndim or x.shape[:1] != y.shape[:1]:
        raise ShapeError(
            f"x and y must have the same number of rows, not shapes {x.shape} and {y.shape}"
        )
    require_range("fraction", fraction, 0, 1)
    count = round(fraction * len(x))
    if not 0 < count < len(x):
        raise ValueError(f"a fraction of {fraction} of {len(x)} rows leaves one side empty")
    generator = np.random.default_rng(rng)
    order = generator.permutation(len(x))
    if stratify or (stratify is None and y.ndim == 1 and y.dtype.kind != "f"):
        held = _shares_of_each_class(y[order], count, generator)
    else:
        held = np.arange(len(x)) < count
    return (x[order[~held]], y[order[~held]]), (x[order[held]], y[order[held]])


def _shares_of_each_class(labels: Array, count: int, generator: np.random.Generator) -> Array:
    """Marks `count` rows. Those left over by rounding down go to the classes that lost the most."""
    rows_are_labels: dict[str, Any] = {"axis": 0} if labels.ndim > 1 else {}
    _, classes, sizes = np.unique(
        labels, return_inverse=True, return_counts=True, **rows_are_labels
    )
    shares, lost = np.divmod(sizes * count, len(labels))
    neediest = np.lexsort((generator.random(len(sizes)), -lost))
    shares[neediest[: count - shares.sum()]] += 1
    by_class = np.argsort(classes, kind="stable")
    rank = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    held = np.empty(len(labels), bool)
    held[by_class] = rank < np.repeat(shares, sizes)
    return held
