"""What the pictures share."""

from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes


def axes_or_new(ax: Axes | None, width: float, height: float) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(width, height), layout="constrained")
    return ax


def add_legend(ax: Axes, marks: Sequence[Artist], names: Sequence[str], **options: Any) -> None:
    """Names stay text, where matplotlib would read "$" as mathematics."""
    for text in ax.legend(marks, names, **options).get_texts():
        text.set_parse_math(False)
