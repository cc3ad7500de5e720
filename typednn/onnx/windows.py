"""Convolution and pooling, as ONNX's own operators. Those want the channels before the pixels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from typednn.graph.node import Node
from typednn.graph.primitives import Windowed
from typednn.onnx.arrays import nan_flags, unless_flagged
from typednn.onnx.builder import Builder, refuse
from typednn.onnx.dtypes import compute


def _slide(
    builder: Builder, kind: str, node: Node[Windowed], x: str, *weight: str, **attrs: Any
) -> str:
    window = node.op.window
    if any(not isinstance(n, int) for n in node.args[0].shape[1:]):
        refuse(node, f"{node.op.name} along the batch axis")
    args = [
        builder.transpose(x, (0, 3, 1, 2)),
        *(builder.transpose(w, (3, 2, 0, 1)) for w in weight),
    ]
    attrs.update(
        kernel_shape=window.size,
        strides=window.stride,
        pads=[pair[side] for side in (0, 1) for pair in window.padding],
    )
    if window.dilation != (1, 1):
        attrs["dilations"] = window.dilation
    return builder.transpose(compute(builder, kind, node, args, **attrs), (0, 2, 3, 1))


def _convolution(builder: Builder, node: Node[Windowed], x: str, weight: str) -> str:
    return _slide(builder, "Conv", node, x, weight, group=node.op.groups)


def _transposed(builder: Builder, node: Node[Windowed], x: str, weight: str) -> str:
    window, groups = node.op.window, node.op.groups
    padded = window.padded_size(node.shape[1:3])
    unreached = [(n - span) % stride for n, span, stride in zip(padded, window.span, window.stride)]
    return _slide(builder, "ConvTranspose", node, x, weight, group=groups, output_padding=unreached)


def _pool(builder: Builder, node: Node[Windowed], x: str) -> str:
    window = node.op.window
    if any(max(padding) >= size for padding, size in zip(window.padding, window.size)):
        refuse(node, f"{node.op.name} with padding as wide as its window")
    if node.op.name == "max_pool2d":
        if node.dtype.kind != "f":
            return _slide(builder, "MaxPool", node, x)
        both = builder.op("Concat", x, nan_flags(builder, x, node.dtype), axis=3)
        both, count = _slide(builder, "MaxPool", node, both), node.shape[3]
        largest, flags = (
            builder.op("Slice", both, *map(builder.sizes, ([start], [start + count], [3])))
            for start in (0, count)
        )
        return unless_flagged(builder, flags, largest, node.dtype)
    if window.dilation != (1, 1):
        refuse(node, f"{node.op.name} with dilation")
    mean = _slide(builder, "AveragePool", node, x, count_include_pad=1)
    return builder.op("Mul", mean, builder.constant(np.array(math.prod(window.size), node.dtype)))


RULES: dict[str, Callable[..., str]] = {
    "conv2d": _convolution,
    "conv2d_input_grad": _transposed,
    "max_pool2d": _pool,
    "sum_pool2d": _pool,
}
