"""Checking a file at the batch sizes where users' code may take another path."""

import contextlib
import math
import types
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import onnx

from typednn.core.annotations import Array, DType, Shape
from typednn.core.errors import TraceError
from typednn.core.structure import structure_of
from typednn.core.tree import leaves
from typednn.graph.code import users_code, uses_of
from typednn.graph.node import Graph
from typednn.graph.open import leave_open
from typednn.graph.outside import Outside
from typednn.graph.simplify import drop_dead
from typednn.onnx.inference import Inference, converted_outputs

_RANGES = (-2, 2), (0.01, 1), (-100, 100)
_MOST_ROWS, _MOST_BYTES, _MOST_NAMED = 1 << 20, 64 << 20, 64


def require_agreement(
    inference: Inference, graphs: Mapping[int, Graph], proto: onnx.ModelProto
) -> None:
    """Where a trace is not the file's graph, as for one row it seldom is, values decide."""
    layout = structure_of(inference.model)
    if not (roots := users_code(converted_outputs, layout)):
        return
    for size in _sizes(roots, layout.settings, graphs):
        try:
            graph = drop_dead(inference.capture(size).graph)
        except (ValueError, IndexError, AssertionError):  # nor would `predict` take so many
            continue
        try:
            leave_open(dict(sorted({**graphs, size: graph}.items())), "batch")
        except TraceError:
            if not _agrees(inference, proto, size):
                raise TraceError(
                    f"cannot export a model that does something else for a batch of {size} than "
                    f"for batches of {list(graphs)}: a file has one graph for every size"
                ) from None


def _sizes(roots: list[object], settings: list[object], graphs: Mapping[int, Graph]) -> list[int]:
    """The smallest, the powers of two, and those around each number that the code can reach."""
    outside = Outside(roots)
    values = [*settings, *(value for _, value, _ in outside.watch.entries.values())]
    for thing in outside.reached.values():
        if isinstance(thing, types.FunctionType) and outside.is_users(thing):
            values += uses_of(thing.__code__).numbers
    values += [x for items in values if isinstance(items, list | tuple) for x in items]
    named = sorted({int(x) for x in values if isinstance(x, int | np.integer) and x > 8})
    few, many = min(graphs), max(graphs)
    row = math.prod(graphs[few].inputs[-1].shape[1:]) or 1  # as `x.size` counts those too
    named = named[:_MOST_NAMED] + [n // row for n in named[:_MOST_NAMED] if n > 8 * row]
    sizes = {*range(1, 10), *(2**n for n in range(4, 21, 2))}
    sizes |= {n + change for n in named for change in (-1, 0, 1)}
    # A constant may have a row for each of the batch's.
    held = [sum(x.size for x in graphs[n].nodes if x.op.name == "constant") for n in (few, many)]
    most = min(_MOST_ROWS, _MOST_BYTES * many // max(1, 8 * (held[1] - held[0])))
    return sorted(size for size in sizes - graphs.keys() if size <= max(most, 9))


def _agrees(inference: Inference, proto: onnx.ModelProto, rows: int) -> bool:
    from onnx.reference import ReferenceEvaluator

    rng, tried = np.random.default_rng(0), 0

    def drawn(low: float, high: float, shape: Shape, dtype: DType) -> Array:
        is_float = dtype.kind == "f"
        return (rng.uniform(low, high, shape) if is_float else rng.random(shape) < 0.7).astype(
            dtype
        )

    for limits in _RANGES:
        batch = inference.batch(rows, partial(drawn, *limits))
        feed = dict(zip((x.name for x in proto.graph.input), leaves(batch).values()))
        # The model may refuse these values; and a file that fails gives no wrong result.
        with np.errstate(all="ignore"), contextlib.suppress(ValueError, IndexError):
            wanted, tried = inference.outputs(batch), tried + 1
            found: list[Any] = list(ReferenceEvaluator(proto).run(None, feed))
            if len(found) != len(wanted) or not all(map(_is_close, found, wanted)):
                return False
    return bool(tried)


def _is_close(found: Array, wanted: Array) -> bool:
    scale = np.abs(wanted[np.isfinite(wanted)].astype(np.float64)).max(initial=0)
    return found.shape == wanted.shape and np.allclose(
        found, wanted, 1e-4, 1e-4 * scale + 1e-6, True
    )
