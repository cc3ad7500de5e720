"""How data flows through one training step."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.patches import FancyBboxPatch

from typednn.core import dims
from typednn.core.annotations import Array
from typednn.core.tree import leaves
from typednn.inspect.results import layer_results, show_shapes
from typednn.layers.sequential import Sequential
from typednn.plot.canvas import axes_or_new
from typednn.training.state import Model, TrainState, trainable
from typednn.training.step import train_step

# In inches: the middle of each column, the size of a box, and the distance between rows.
_FORWARD, _BACKWARD, _UPDATE = 1.3, 6.0, 9.6
_WIDTH, _HEIGHT, _PITCH = 2.2, 0.56, 1.12
_INK = {"forward": "#1f5fa8", "backward": "#b4531a", "cache": "#6b4fa1", "update": "#2a7a46"}
_MOST_LINES = 3


class _Stage(NamedTuple):
    """A layer or the loss, as the texts of its row."""

    name: str
    path: str
    output: str
    cache: str
    input_gradient: str
    gradients: str


def data_flow(
    state: TrainState[Model],
    x: object,
    y: object,
    *,
    step: Callable[..., object] = train_step,
    ax: Axes | None = None,
    **options: object,
) -> Axes:
    """Draw one step on this batch: forward down the left, backward up the right, caches between.

    It is derived from the code, as `tn.trace` is, and takes the same arguments. Each layer of a
    `Sequential` gets a row.
    """
    results = layer_results(lambda *args: step(*args[:3], **args[3]), state, x, y, options)
    stages = list(_stages(state, results))
    bottom = -_PITCH * len(stages)
    low, high = bottom - _PITCH, 0.75
    ax = axes_or_new(ax, _UPDATE + 0.8, high - low)
    ax.set(xlim=(0, _UPDATE + 0.8), ylim=(low, high))
    ax.set_axis_off()
    for column, phase in ((_FORWARD, "forward"), (_BACKWARD, "backward"), (_UPDATE, "update")):
        _text(ax, column, 0.5, phase, _INK[phase], size=13, weight="bold")
    _text(ax, (_FORWARD + _BACKWARD) / 2, 0.5, "caches", _INK["cache"], size=13, weight="bold")
    _text(ax, _FORWARD, -0.12, "x", _INK["forward"], size=11)
    _text(ax, _BACKWARD, -0.12, "gradient of x", _INK["backward"], size=11)

    inputs = [show_shapes(x), *(stage.output for stage in stages)]
    for row, (stage, shape) in enumerate(zip(stages, inputs), 1):
        _draw_stage(ax, stage, shape, -_PITCH * row)
    below = bottom - _HEIGHT / 2
    for column, text, start, end in (
        (_FORWARD - 0.55, f"y {show_shapes(y)}", below - 0.4, below),
        (_FORWARD + 0.55, "loss", below, below - 0.4),
    ):
        _arrow(ax, (column, start), (column, end), "forward")
        _text(ax, column, below - 0.55, text, _INK["forward"], size=11)
    if trained := [-_PITCH * row for row, stage in enumerate(stages, 1) if stage.gradients]:
        middle, height = (trained[0] + trained[-1]) / 2, trained[0] - trained[-1] + _HEIGHT
        _box(ax, _UPDATE, middle, 1.1, height, "update")
        name = type(state.optimizer).__name__
        _text(ax, _UPDATE, middle, name, "0.1", size=min(11, 110 / len(name)), weight="bold")
    return ax


def _stages(state: TrainState[Any], results: dict[tuple[str, str], Any]) -> Iterator[_Stage]:
    for path, layer in [*_in_a_row(state.model, ".model"), (".loss", state.loss)]:
        if (path, "forward") not in results:
            continue
        output, cache = results[path, "forward"]
        back = results.get((path, "backward"))
        grad_x, grads = back if back is not None and path != ".loss" else (back, None)
        yield _Stage(
            type(layer).__name__,
            path.removeprefix(".model.").lstrip("."),
            show_shapes(output),
            _listed(leaves(cache)),
            show_shapes(grad_x),
            _listed(dict(trainable(grads))),
        )


def _in_a_row(layer: object, path: str) -> Iterator[tuple[str, object]]:
    if not isinstance(layer, Sequential):
        yield path, layer
        return
    for index, inner in enumerate(layer.layers):
        yield from _in_a_row(inner, f"{path}.layers[{index}]")


def _listed(arrays: dict[str, Array]) -> str:
    lines = [f"{path.rpartition('.')[2]} {dims.show(x.shape)}" for path, x in arrays.items()]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = [f"and {len(lines) - _MOST_LINES + 1} more"]
    return "\n".join(lines)


def _draw_stage(ax: Axes, stage: _Stage, input_shape: str, level: float) -> None:
    top, above = level + _HEIGHT / 2, level + _PITCH - _HEIGHT / 2
    for column, phase, shape, ends in (
        (_FORWARD, "forward", input_shape, (above, top)),
        (_BACKWARD, "backward", stage.input_gradient, (top, above)),
    ):
        _box(ax, column, level, _WIDTH, _HEIGHT, phase)
        size = min(11, 230 / len(stage.name))
        _text(ax, column, level + 0.1, stage.name, "0.1", size=size, weight="bold")
        _text(ax, column, level - 0.13, f"{stage.path}.{phase}", "0.35", size=8.5)
        if shape:
            _arrow(ax, (column, ends[0]), (column, ends[1]), phase)
            _text(ax, column + 0.1, (top + above) / 2, shape, _INK[phase], ha="left")
    for left, right, phase, text in (
        (_FORWARD + _WIDTH / 2, _BACKWARD - _WIDTH / 2, "cache", stage.cache),
        (_BACKWARD + _WIDTH / 2, _UPDATE - 0.55, "update", stage.gradients),
    ):
        if text:
            _arrow(ax, (left, level), (right, level), phase)
            _text(ax, (left + right) / 2, level + 0.06, text, _INK[phase], va="bottom")


def _box(ax: Axes, x: float, y: float, width: float, height: float, phase: str) -> None:
    corner, ink = (x - width / 2, y - height / 2), _INK[phase]
    style = "round,pad=0,rounding_size=0.08"
    ax.add_patch(FancyBboxPatch(corner, width, height, boxstyle=style, fc=(ink, 0.1), ec=ink))


def _arrow(ax: Axes, start: tuple[float, float], end: tuple[float, float], phase: str) -> None:
    line = {"arrowstyle": "-|>", "color": _INK[phase], "linewidth": 1.3, "shrinkA": 0, "shrinkB": 0}
    ax.annotate("", end, start, arrowprops=line)


def _text(ax: Axes, x: float, y: float, text: str, colour: str, **style: Any) -> None:
    usual: dict[str, Any] = {"ha": "center", "va": "center", "size": 10}
    ax.text(x, y, text, color=colour, parse_math=False, **usual | style)
