"""Scores against epochs."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from typednn.plot.canvas import add_legend, axes_or_new


def learning_curves(
    history: Mapping[str, Sequence[float]], *names: str, ax: Axes | None = None
) -> Axes:
    """Draw the scores with these `names`, or all of them. Validation scores are dashed.

    Beside losses, other scores get an axis of their own, on the right.
    """
    if unknown := [name for name in names if name not in history]:
        raise ValueError(f"the history has {list(history)}, but not {unknown[0]!r}")
    shown = list(names or history)
    kinds = list(dict.fromkeys(name.removeprefix("val_") for name in shown))
    others = [kind for kind in kinds if kind != "loss"]
    ax = axes_or_new(ax, 6.4, 4)
    right = ax.twinx() if others and "loss" in kinds else ax
    lines = []
    for name in shown:
        kind, values = name.removeprefix("val_"), history[name]
        lines += (ax if kind == "loss" else right).plot(
            range(1, len(values) + 1),
            values,
            color=f"C{kinds.index(kind)}",
            linestyle="-" if name == kind else "--",
            marker="." if len(values) < 20 else "",
        )
    ax.set(xlabel="epoch", ylabel="loss")
    if others:
        right.set_ylabel(", ".join(others), parse_math=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(alpha=0.25)
    add_legend(right, lines, shown, loc="best" if right is ax else "center right")
    return ax
