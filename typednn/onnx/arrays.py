"""Operations that make, rearrange, reduce or contract arrays."""

import dataclasses
import string
from collections.abc import Callable
from typing import Any

import numpy as np

from typednn.core.annotations import DType
from typednn.graph.node import Node
from typednn.graph.primitives import Einsum, Pad, Reduce, Require, Scatter, Slice, Sort, names_of
from typednn.graph.sizes import OpenSize, Size
from typednn.onnx.builder import Builder, refuse
from typednn.onnx.dtypes import compute, working_dtype


def _size(builder: Builder, size: Size) -> str:
    return builder.reshape(builder.sizes([size]), ())


def _positions(builder: Builder, node: Node) -> str:
    zero, one = (builder.constant(np.int64(n)) for n in (0, 1))
    count = builder.reshape(builder.op("Range", zero, _size(builder, node.size), one), node.shape)
    return builder.cast(count, np.int64, node.dtype)


def _slice(builder: Builder, node: Node[Slice], x: str) -> str:
    starts, steps, before = node.op.starts, node.op.steps, node.args[0].shape
    spans = list(zip(starts, steps, node.shape, before))
    axes = [axis for axis, (_, step, n, size) in enumerate(spans) if step != 1 or n != size]
    # Going backwards, an end of -1 would mean the last element, so those count from the end.
    ends = [start + step * n - (size if step < 0 else 0) for start, step, n, size in spans]
    bounds = ([values[axis] for axis in axes] for values in (starts, ends, range(99), steps))
    part = builder.op("Slice", x, *map(builder.sizes, bounds))
    if any(isinstance(before[axis], OpenSize) for axis in axes):
        # Fails for a batch too short for the slice, on which the traced sizes would be wrong.
        return builder.op("Reshape", part, builder.sizes(node.shape), allowzero=1)
    return part


def _pad(builder: Builder, node: Node[Pad], x: str) -> str:
    widths = builder.sizes([width[side] for side in (0, 1) for width in node.op.widths])
    value = builder.constant(node.op.value.astype(working_dtype("Pad", node.dtype)))
    return compute(builder, "Pad", node, [x], widths, value)


def _scatter(builder: Builder, node: Node[Scatter], x: str, rows: str, values: str) -> str:
    shape, dtype = node.args[2].shape, working_dtype("ScatterElements", node.dtype)
    places = builder.expand(builder.reshape(rows, (shape[0], *[1] * len(shape[1:]))), shape)
    x, values = (builder.cast(array, node.dtype, dtype) for array in (x, values))
    reduction = node.op.combine[:3] or "none"
    result = builder.op("ScatterElements", x, places, values, axis=0, reduction=reduction)
    return builder.cast(result, dtype, node.dtype)


def _reduction(builder: Builder, node: Node[Reduce], x: str) -> str:
    axes, keepdims, source = node.op.axes, node.op.keepdims, node.args[0].dtype
    if source == np.uint64 and node.op.name not in ("sum", "prod"):
        refuse(node, f"{node.op.name} of uint64")
    if not axes:
        return x

    def reduced(op: str, array: str) -> str:
        if not op.startswith("arg"):
            like = dataclasses.replace(node, dtype=source) if op != node.op.name else node
            options = builder.sizes(axes)
            return compute(
                builder, f"Reduce{op.title()}", like, [array], options, keepdims=keepdims
            )
        kind = f"Arg{op[3:].title()}"
        array = builder.cast(array, source, working_dtype(kind, source))
        return builder.op(kind, array, axis=axes[0], keepdims=keepdims)

    result = reduced(node.op.name, x)
    if source.kind != "f" or node.op.name in ("sum", "prod"):
        return result
    flags = nan_flags(builder, x, source)
    first = reduced("argmax", flags) if node.op.name.startswith("arg") else None
    return unless_flagged(builder, reduced("max", flags), result, source, first)


def _sort(builder: Builder, node: Node[Sort], x: str) -> str:
    axis, source = node.op.axis, node.args[0].dtype
    dtype = working_dtype("TopK", source)
    if dtype == np.uint64:
        refuse(node, f"{node.op.name} of uint64")

    def ascending(array: str) -> str:
        """Its indices, of which `TopK` gives the lower first in a tie."""
        builder.op("TopK", array, builder.sizes([node.shape[axis]]), axis=axis, largest=0)
        builder.nodes[-1].output.append(indices := builder.fresh("indices"))
        return indices

    def taken(array: str, indices: str) -> str:
        return builder.op("GatherElements", array, indices, axis=axis)

    if dtype.kind == "f":  # NaN goes last
        flags, infinity = nan_flags(builder, x, dtype), builder.constant(np.array(np.inf, dtype))
        order = ascending(unless_flagged(builder, flags, x, dtype, infinity))
        order = taken(order, ascending(taken(flags, order)))
    else:
        order = ascending(builder.cast(x, source, dtype))
    return order if node.op.name == "argsort" else taken(x, order)


def nan_flags(builder: Builder, x: str, dtype: DType) -> str:
    """A runtime's maximum may drop a NaN, but not a 1 that marks its place."""
    return builder.cast(builder.op("Not", builder.op("Equal", x, x)), bool, dtype)


def unless_flagged(
    builder: Builder, flags: str, result: str, dtype: DType, other: str | None = None
) -> str:
    other = other or builder.constant(np.array(np.nan, dtype))
    return builder.op("Where", builder.cast(flags, dtype, bool), other, result)


def _einsum(builder: Builder, node: Node[Einsum], a: str, b: str) -> str:
    left, right, result = node.op.letters
    if _is_matmul(left, right, result):
        return compute(builder, "MatMul", node, [a, b])
    letters = "".join(dict.fromkeys(left + right))
    lower_case = str.maketrans(letters, string.ascii_lowercase[: len(letters)])
    equation = f"{left},{right}->{result}".translate(lower_case)
    return compute(builder, "Einsum", node, [a, b], equation=equation)


def _is_matmul(left: str, right: str, result: str) -> bool:
    return (
        min(len(left), len(right)) >= 2
        and left[-1] == right[-2]
        and left[-1] not in result
        and result[-2:] == left[-2] + right[-1]
        and all(result[:-2].endswith(x[:-2]) for x in (left, right))
    )


def _require(builder: Builder, node: Node[Require], ok: str, *_: str) -> str:
    """ONNX has no assertion. A failure reads past the end of an array, in a node named for it."""
    failed = builder.cast(builder.op("Not", ok), bool, np.int64)
    failures = builder.op("ReduceSum", failed, keepdims=0)
    label = node.op.message.replace("{}", "...") + " | "
    builder.checks.append(builder.op("Gather", builder.sizes([0]), failures, label=label))
    return ""


def _along_axis(kind: str) -> Callable[..., str]:
    return lambda builder, node, *args: builder.op(kind, *args, axis=node.op.axis)


RULES: dict[str, Callable[..., Any]] = {
    "constant": lambda builder, node: builder.constant(node.op.value),
    "size": lambda b, node: b.cast(_size(b, node.op.size), np.int64, node.dtype),
    "positions": _positions,
    "reshape": lambda builder, node, x: builder.reshape(x, node.shape),
    "broadcast": lambda builder, node, x: builder.expand(x, node.shape),
    "transpose": lambda builder, node, x: builder.transpose(x, node.op.axes),
    "slice": _slice,
    "pad": _pad,
    "concatenate": _along_axis("Concat"),
    **dict.fromkeys(names_of(Sort), _sort),
    "take": _along_axis("Gather"),
    "take_along_axis": _along_axis("GatherElements"),
    "scatter": _scatter,
    **dict.fromkeys(names_of(Reduce), _reduction),
    "einsum": _einsum,
    "require": _require,
}
