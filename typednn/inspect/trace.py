"""The table of what one training step does, derived from the code."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from typednn.core.annotations import Shape
from typednn.core.calls import observing, running
from typednn.core.nodes import is_layer, walk
from typednn.core.tree import leaves
from typednn.graph.capture import capture
from typednn.graph.node import Node
from typednn.graph.primitives import Constant, Einsum, Item, Reduce, Require, Scan, Transpose
from typednn.graph.tracer import Tracer
from typednn.inspect.table import Table
from typednn.training.state import Model, TrainState
from typednn.training.step import train_step

_SYMBOLS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "power": "**",
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "left_shift": "<<",
    "right_shift": ">>",
}


class Row(NamedTuple):
    """One operation."""

    phase: str  # "forward", "loss", "backward" or "update"
    layer: str  # such as "layers[0] Linear"
    operation: str  # such as "(32,2) @ (2,64)"
    shape: Shape
    reads: str  # the fields of a cache that it reads, such as "LinearCache.x"


@dataclass(frozen=True)
class Trace:
    rows: tuple[Row, ...]

    def __str__(self) -> str:
        return self._table().text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        lines = []
        for before, row in zip([None, *self.rows], self.rows):
            is_new = before is None or before[:2] != row[:2]
            result = "" if row.operation.startswith("require") else f" = {_shape(row.shape)}"
            lines.append(
                (row.phase * is_new, row.layer * is_new, row.operation + result, row.reads)
            )
        return Table(("phase", "layer", "operation", "reads"), lines)


class _Note(NamedTuple):
    phase: str
    layer: str
    cached: dict[Node, str]


def trace(
    state: TrainState[Model],
    x: object,
    y: object,
    *,
    step: Callable[..., object] = train_step,
    **options: object,
) -> Trace:
    """Every operation of one step, including those whose results go unused. Nothing is computed.

    `options`, such as `mask=`, go to the step.
    """
    traced: list[Any] = []

    def run(state: TrainState[Model], x: object, y: object, options: dict[str, object]) -> None:
        traced.append(state)
        with observing(lambda *_: None):  # so that each array's update is a call too
            step(state, x, y, **options)

    graph = capture(run, state, x, y, options, note=lambda: _note(traced[0])).graph
    return Trace(tuple(_rows(graph.nodes)))


def _note(state: TrainState[Any]) -> _Note:
    calls = running()[::-1]
    if any(call.method == "apply_gradients" for call in calls):
        name = type(state.optimizer).__name__
        updated = [call.args[0] for call in calls if call.method == "update_array"]
        paths = [path for path, x in leaves(state.model).items() if any(x is y for y in updated)]
        return _Note("update", " ".join([*paths, name]), {})
    calls = [call for call in calls if is_layer(call.owner) and call.method]
    if not calls:
        return _Note("step", "", {})
    first, last = calls[0], calls[-1]
    phase = "loss" if first.method == "forward" and first.owner is state.loss else first.method
    phase = "forward" if phase == "__call__" else phase
    name = f"{(last.path_in(state.model) or '').lstrip('.')} {type(last.owner).__name__}".strip()
    cache = last.args[0] if last.method == "backward" and last.args else None
    fields = [(path, x) for path, x in walk(cache, type(cache).__name__) if type(x) is Tracer]
    return _Note(phase, name, {x.node: path for path, x in fields})


def _rows(nodes: list[Node], indent: str = "") -> Iterator[Row]:
    for node in nodes:
        if isinstance(node.op, Constant | Item) or _is_shown_inline(node):
            continue
        phase, layer, cached = node.note
        sources = [source for arg in node.args for source in _sources(arg)]
        reads = ", ".join(dict.fromkeys(cached[source] for source in sources if source in cached))
        if isinstance(node.op, Scan):
            steps, last = node.op.steps(node), node.op.body.outputs[-1]
            yield Row(phase, layer, f"{indent}scan of {steps} steps", (steps, *last.shape), reads)
            yield from _rows(node.op.body.nodes, indent + "  ")
        else:
            yield Row(phase, layer, indent + _operation(node), node.shape, reads)


def _is_shown_inline(node: Node) -> bool:
    """A matrix's transpose shows in its operand's shape, as the textbook writes it."""
    return isinstance(node.op, Transpose) and len(node.shape) == 2


def _sources(node: Node) -> list[Node]:
    return [node, *_sources(node.args[0])] if _is_shown_inline(node) else [node]


def _shape(shape: Shape) -> str:
    return str(shape).replace(" ", "")


def _operand(node: Node) -> str:
    if isinstance(node.op, Constant) and not node.shape:
        value = node.op.value[()]
        return f"{value:g}" if node.dtype.kind == "f" else str(value)
    return _shape(node.shape)


def _operation(node: Node) -> str:
    op, operands = node.op, list(map(_operand, node.args))
    name = op.spelling if isinstance(op, Einsum) else _SYMBOLS.get(op.name, op.name)
    if op.name in _SYMBOLS or name == "@":
        return f" {name} ".join(operands)
    if isinstance(op, Reduce) and len(op.axes) < len(node.args[0].shape):
        return f"{name} {operands[0]} over axis {','.join(map(str, op.axes))}"
    if name == "cast":
        return f"{operands[0]} as {node.dtype}"
    return f"{name} {', '.join(operands[:1] if isinstance(op, Require) else operands)}".strip()
