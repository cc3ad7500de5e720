"""The regions that a classifier of two features gives to each class."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from typednn.core.annotations import Array
from typednn.core.errors import ShapeError
from typednn.core.settings import require_count
from typednn.layers.protocol import HasForward
from typednn.plot.canvas import add_legend, axes_or_new
from typednn.training.evaluate import predict


def decision_boundary(
    model: HasForward[Array, object],
    x: ArrayLike,
    y: ArrayLike | None = None,
    *,
    resolution: int = 400,
    ax: Axes | None = None,
) -> Axes:
    """Colour the plane around the points `x` by the likeliest class, and the points by `y`.

    The model gives a logit for each class, or just one for yes or no. Colour fades where it is
    unsure.
    """
    require_count("resolution", resolution, minimum=2)
    points = np.asarray(x, np.float64)
    if points.ndim != 2 or points.shape[1] != 2:
        raise ShapeError(f"x must have two columns, but has shape {points.shape}")
    at_points = _probabilities(model, points)
    classes = at_points.shape[1]
    labels = at_points.argmax(axis=1) if y is None else np.asarray(y).reshape(-1)
    if len(labels) != len(points) or not np.isin(labels, np.arange(classes)).all():
        raise ValueError(f"y must hold one label from 0 to {classes - 1} for each row of x")

    low, high = points.min(axis=0), points.max(axis=0)
    margin = np.where(high > low, 0.06 * (high - low), 0.5)
    across, up = np.linspace(low - margin, high + margin, resolution).T
    grid = np.stack(np.meshgrid(across, up), axis=-1)
    chances = _probabilities(model, grid.reshape(-1, 2)).reshape(resolution, resolution, classes)
    winner, ranked = chances.argmax(axis=-1), np.sort(chances, axis=-1)
    strength = 0.08 + 0.22 * (ranked[..., -1:] - ranked[..., -2:-1])
    colours = _colours(classes)

    ax = axes_or_new(ax, 5.2, 5)
    extent = across[0], across[-1], up[0], up[-1]
    ax.imshow(1 + strength * (colours[winner] - 1), extent=extent, origin="lower", aspect="auto")
    for label in np.unique(winner):
        rivals = np.delete(chances, label, axis=-1).max(axis=-1)
        if (lead := chances[..., label] - rivals).min() < 0 < lead.max():
            ax.contour(across, up, lead, [0], colors="0.25", linewidths=0.8)
    dots = []
    for label, colour in enumerate(colours):
        first, second = points[labels == label].T
        dots.append(ax.scatter(first, second, s=13, color=colour, edgecolors="w", linewidths=0.3))
    if classes <= 10:
        add_legend(ax, dots, [f"class {label}" for label in range(classes)], loc="upper right")
    for name, axis in zip(getattr(x, "columns", ()), (ax.xaxis, ax.yaxis)):
        axis.set_label_text(str(name), parse_math=False)
    return ax


def _probabilities(model: HasForward[Array, object], points: Array) -> Array:
    logits = predict(model, points).reshape(len(points), -1)
    if logits.shape[1] == 1:
        logits = np.concatenate([np.zeros_like(logits), logits], axis=1)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    chances: Array = odds / odds.sum(axis=1, keepdims=True)
    return chances


def _colours(classes: int) -> Array:
    palette = colormaps["tab10"] if classes <= 10 else colormaps["turbo"].resampled(classes)
    return np.asarray(palette(np.arange(classes)))[:, :3]
