"""Each layer's output shape, parameters and memory, without running the model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from typednn.core import dims
from typednn.core.calls import parts_of
from typednn.core.errors import TraceError, TypeCheckError
from typednn.core.flow import Flow
from typednn.core.settings import require_count
from typednn.core.switch import checks
from typednn.core.tree import leaves
from typednn.inspect.results import layer_results, show_shapes
from typednn.inspect.table import Table
from typednn.layers.protocol import Layer, require_layer
from typednn.training.data import Batch
from typednn.training.dtypes import outputs_of
from typednn.training.state import trainable


class Row(NamedTuple):
    """One layer. Its counts include those of the layers inside it."""

    path: str  # such as "layers[0]"; empty for the model itself
    depth: int
    kind: str
    output: str  # such as "(32, 64)"; empty if the layer's `forward` is never called
    output_bytes: int | None
    parameters: int
    parameter_bytes: int


@dataclass(frozen=True)
class Summary:
    """`parameters` counts all of the model's numbers, frozen ones and running statistics too."""

    rows: tuple[Row, ...]
    parameters: int
    trainable: int

    def __str__(self) -> str:
        return self._table().text()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return self._table().html()

    def _names(self) -> Iterator[str]:
        """Each path from the layer around it, indented."""
        latest = {-1: ""}
        for row in self.rows:
            latest[row.depth] = row.path
            name = row.path.removeprefix(latest[row.depth - 1]).lstrip(".")
            yield "  " * row.depth + (name or "model")

    def _table(self) -> Table:
        lines = [
            (
                name,
                row.kind,
                row.output,
                _show_bytes(row.output_bytes),
                f"{row.parameters:,}" * bool(row.parameters),
                _show_bytes(row.parameter_bytes or None),
            )
            for name, row in zip(self._names(), self.rows)
        ]
        header = "layer", "type", "output", "output memory", "parameters", "parameter memory"
        footer = f"{self.parameters:,} parameters, of which {self.trainable:,} are trained"
        return Table(header, lines, (3, 4, 5), [footer])


def summary(model: Layer, input_shape: object) -> Summary:
    """`input_shape` includes the batch axis. An example input, such as a tuple of arrays, will do.

    The model is traced on symbolic arrays. If it cannot be, shapes come from its annotations.
    """
    require_layer("model", model)
    candidates = _inputs(input_shape)
    try:
        outputs = _by_tracing(model, candidates)
    except TraceError:
        outputs = _by_annotations(model, candidates[0])
    rows = tuple(
        Row(
            path.lstrip("."),
            depth,
            type(layer).__name__,
            *outputs.get(path, ("", None)),
            _count(layer),
            _bytes(layer),
        )
        for path, depth, layer in _layers(model, "", 0)
    )
    return Summary(rows, _count(model), _count(trainable(model)))


def _inputs(given: Any) -> list[Any]:
    """For a shape, floats and ids that take no memory: only their shape and dtype are read."""
    if leaves(given) and not all(isinstance(x, np.integer) for x in leaves(given).values()):
        return [given]
    if not isinstance(given, tuple | list):
        raise TypeError(f"input_shape must be a tuple such as (32, 784), not {given!r:.60}")
    for size in given:
        require_count("each size in input_shape, that of the batch too,", size)
    return [np.broadcast_to(zero, given) for zero in (np.float32(0), np.int64(0))]


def _by_tracing(model: Layer, candidates: list[Any]) -> dict[str, tuple[str, int | None]]:
    """With the first input whose dtype the model takes."""
    refusals = []
    for x in candidates:
        try:
            with checks(True):
                results = layer_results(outputs_of, model, Batch(x))
        except (TypeCheckError, IndexError) as refusal:
            refusals.append(refusal)
        else:
            return {path: (show_shapes(y), _bytes(y)) for (path, _), (y, _) in results.items()}
    raise refusals[0]


def _by_annotations(model: Layer, x: Any) -> dict[str, tuple[str, int | None]]:
    start = Flow(getattr(x, "shape", dims.UNKNOWN))
    start.through(model, "model")
    return {path.removeprefix("model"): (dims.show(x), None) for path, x in start.outputs.items()}


def _layers(node: object, path: str, depth: int) -> Iterator[tuple[str, int, object]]:
    yield path, depth, node
    for step, part in parts_of(node):
        yield from _layers(part, path + step, depth + 1)


def _count(tree: object) -> int:
    return sum(array.size for array in leaves(tree).values())


def _bytes(tree: object) -> int:
    return sum(array.size * array.itemsize for array in leaves(tree).values())


def _show_bytes(count: int | None) -> str:
    if count is None:
        return ""
    power = min(int(math.log(max(count, 1), 1024)), 4)
    return f"{count / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{count} B"
