"""The gradients of what rearranges, indexes, reduces or contracts arrays."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from typednn.core.annotations import Shape
from typednn.derive.elementwise import spared
from typednn.derive.level import apply, filled
from typednn.derive.reverse import Back, Part, gradients_of
from typednn.graph import primitives as p
from typednn.graph.rules.ops import summed_to
from typednn.ops import convolution, pooling
from typednn.ops.window import Window


def _those_wanted(back: Back[Any], *rules: Callable[[], Any]) -> list[Any]:
    return [rule() if is_wanted else None for rule, is_wanted in zip(rules, back.wanted)]


@gradients_of(p.Reshape)
def _reshape(back: Back[p.Reshape]) -> list[Any]:
    return [back.grad.reshape(back.args[0].shape)]


@gradients_of(p.Broadcast)
def _broadcast(back: Back[p.Broadcast]) -> list[Any]:
    return [summed_to(back.grad, back.node.args[0])]


@gradients_of(p.Transpose)
def _transpose(back: Back[p.Transpose]) -> list[Any]:
    return [back.grad.transpose(np.argsort(back.node.op.axes).tolist())]


@gradients_of(p.Slice)
def _slice(back: Back[p.Slice]) -> list[Any]:
    return [Part(back.node.op, back.grad)]


@gradients_of(p.Pad)
def _pad(back: Back[p.Pad]) -> list[Any]:
    spans = zip(back.node.op.widths, back.args[0].shape)
    return [back.grad[tuple(slice(before, before + n) for (before, _), n in spans)]]


@gradients_of(p.Concatenate)
def _concatenate(back: Back[p.Concatenate]) -> list[Any]:
    axis = back.node.op.axis
    ends = itertools.pairwise([0, *itertools.accumulate(x.shape[axis] for x in back.args)])
    keys = [(slice(None),) * axis + (slice(*span),) for span in ends]
    return [back.grad[key] if is_wanted else None for key, is_wanted in zip(keys, back.wanted)]


def _rows(x: Any, rows: Any) -> Any:
    return apply(p.Take(0), [x, rows], rows.shape + x.shape[1:], x.dtype)


def _scattered(combine: str, base: Any, rows: Any, values: Any) -> Any:
    return apply(p.Scatter(combine), [base, rows, values], base.shape, base.dtype)


@gradients_of(p.Take)
def _take(back: Back[p.Take]) -> list[Any]:
    (table, indices), axis = back.args, back.node.op.axis
    before, after = table.shape[:axis], table.shape[axis + 1 :]
    values = np.moveaxis(back.grad.reshape(*before, indices.size, *after), axis, 0)
    zeros = filled(0, (table.shape[axis], *before, *after), table.dtype)
    return [np.moveaxis(_scattered("add", zeros, indices.ravel(), values), 0, axis)]


@gradients_of(p.TakeAlongAxis)
def _take_along_axis(back: Back[p.TakeAlongAxis]) -> list[Any]:
    (x, indices), axis = back.args, back.node.op.axis
    length, inner = x.shape[axis], math.prod(x.shape[axis + 1 :])
    if indices.shape[axis] == 1:  # as for labels, where each row can stay by itself
        places = np.arange(length).reshape(-1, *[1] * (x.ndim - axis - 1))
        return [np.where(indices == places, back.grad, 0)]
    starts = apply(p.Positions(), [], x.shape, np.int64)[(slice(None),) * axis + (slice(1),)]
    cells, zeros = (starts + indices * inner).ravel(), filled(0, (x.size,), x.dtype)
    return [_scattered("add", zeros, cells, back.grad.ravel()).reshape(x.shape)]


@gradients_of(p.Sort)
def _sort(back: Back[p.Sort]) -> list[Any]:
    axis = back.node.op.axis
    ranks = np.argsort(np.argsort(back.args[0], axis, stable=True), axis)
    return [apply(p.TakeAlongAxis(axis), [back.grad, ranks], ranks.shape, back.node.dtype)]


@gradients_of(p.Scatter)
def _scatter(back: Back[p.Scatter]) -> list[Any]:
    (base, rows, values), grad, combine = back.args, back.grad, back.node.op.combine
    if combine == "add":
        return [grad, None, _rows(grad, rows) if back.wanted[2] else None]
    if not combine:
        order = np.arange(len(rows))
        winners = _scattered("", filled(-1, base.shape[:1], order.dtype), rows, order)
        spread = (-1, *[1] * (base.ndim - 1))
        return [
            np.where((winners < 0).reshape(spread), grad, 0),
            None,
            np.where((_rows(winners, rows) == order).reshape(spread), _rows(grad, rows), 0),
        ]
    stayed, came = base == back.result, values == _rows(back.result, rows)
    ties = _scattered("add", stayed.astype(grad.dtype), rows, came.astype(grad.dtype))
    share = grad / np.maximum(ties, 1)
    return [np.where(stayed, share, 0), None, np.where(came, _rows(share, rows), 0)]


@gradients_of(p.Reduce)
def _reduce(back: Back[p.Reduce]) -> list[Any]:
    (x,), name, axes = back.args, back.node.op.name, back.node.op.axes
    kept = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))
    grad = back.grad.reshape(kept)
    if name == "sum":
        return [np.broadcast_to(grad, x.shape)]
    if name == "prod":
        return [spared(grad, grad * _product_of_the_others(x, axes))]
    chosen = (x == back.result.reshape(kept)) | (x != x)
    ties = chosen.astype(x.dtype).sum(axes, keepdims=True)
    return [np.where(chosen, grad / ties, 0)]


def _product_of_the_others(x: Any, axes: Shape) -> Any:
    """Without dividing, as an element may be zero."""
    first = tuple(range(len(axes)))
    moved = np.moveaxis(x, axes, first)
    rows = moved.reshape(math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :])

    def of_earlier(rows: Any) -> Any:
        return np.concatenate([np.ones_like(rows[:1]), rows[:-1]]).cumprod(0)

    others = of_earlier(rows) * of_earlier(rows[::-1])[::-1]
    return np.moveaxis(others.reshape(moved.shape), first, axes)


def _in_use(back: Back[Any], factor: Any, own: Any, results: Any) -> Any:
    """A factor without the infinities and NaN that meet only zeros of a masked gradient.

    `own` and `results` label its axes and the gradient's.
    """
    shared = [label for label in results if label is not None and label in own]
    if not (back.is_masked and shared):
        return factor
    used = (back.grad != 0).any(tuple(a for a, label in enumerate(results) if label not in shared))
    used = used.transpose([shared.index(label) for label in own if label in shared])
    used = used.reshape([n if label in shared else 1 for label, n in zip(own, factor.shape)])
    return np.where(used | np.isfinite(factor), factor, 0)


@gradients_of(p.Einsum)
def _einsum(back: Back[p.Einsum]) -> list[Any]:
    (a, b), (left, right, result), grad = back.args, back.node.op.letters, back.grad

    def product(letters: tuple[str, str, str], like: Any, *factors: Any) -> Any:
        return apply(p.Einsum(letters, "einsum"), factors, like.shape, like.dtype)

    return _those_wanted(
        back,
        lambda: product((result, right, left), a, grad, _in_use(back, b, right, result)),
        lambda: product((left, result, right), b, _in_use(back, a, left, result), grad),
    )


@gradients_of(p.Matrix)
def _matrix(back: Back[p.Matrix]) -> list[Any]:
    a, name, grad, result = back.args[0], back.node.op.name, back.grad, back.result
    if name == "solve":
        grad_b = np.linalg.solve(a.mT, grad)
        return [-grad_b @ result.mT if back.wanted[0] else None, grad_b]
    if name == "log_abs_det":
        return [grad[..., None, None] * np.linalg.inv(a).mT]
    if name == "cholesky":  # of a symmetric matrix, as PyTorch and JAX take it to be
        lower = np.tri(a.shape[-1], dtype=a.dtype) - np.eye(a.shape[-1], dtype=a.dtype) / 2
        inverse = np.linalg.inv(result)
        whole = inverse.mT @ (result.mT @ grad * lower) @ inverse
        return [(whole + whole.mT) / 2]
    return [None]


@gradients_of(p.Windowed)
def _windowed(back: Back[p.Windowed]) -> list[Any]:
    op, grad, (first, *_), last = back.node.op, back.grad, back.args, back.args[-1]
    window = op.window
    options: dict[str, Any] = {"window": window, "groups": op.groups or 1}

    def by_images(outputs: Any, weight: Any) -> Any:
        return convolution.conv2d_input_grad(outputs, weight, input_size=size, **options)

    def by_weight(images: Any, outputs: Any) -> Any:
        batch = (0, None, None, None)
        images = _in_use(back, images, batch, batch) if op.name == "conv2d" else images
        return convolution.conv2d_weight_grad(images, outputs, **options)

    size = first.shape[1], first.shape[2]
    rules: dict[str, list[Callable[[], Any]]] = {
        "conv2d": [lambda: by_images(grad, last), lambda: by_weight(first, grad)],
        "conv2d_weight_grad": [
            lambda: by_images(last, grad),
            lambda: convolution.conv2d(first, grad, **options),
        ],
        "conv2d_input_grad": [
            lambda: convolution.conv2d(grad, last, **options),
            lambda: by_weight(grad, first),
        ],
        "max_pool2d": [lambda: pooling.max_pool2d_grad(first, back.result, grad, window=window)],
        "max_pool2d_grad": [
            lambda: None,
            lambda: None,
            lambda: _at_maxima(first, back.args[1], grad, window),
        ],
        "sum_pool2d": [lambda: pooling.sum_pool2d_grad(grad, window=window, input_size=size)],
        "sum_pool2d_grad": [lambda: pooling.sum_pool2d(grad, window=window)],
    }
    return _those_wanted(back, *rules[op.name])


def _at_maxima(x: Any, y: Any, values: Any, window: Window) -> Any:
    """For each window, `values` at the first pixel of `x` that equals its maximum `y`."""
    (down, across), (gap_down, gap_across) = window.stride, window.dilation
    widths = (0, 0), *window.padding, (0, 0)
    padded = np.pad(x, widths, constant_values=np.nan), np.pad(values, widths)
    found = filled(0, y.shape, values.dtype)
    for i, j in reversed(window.taps()):
        pixels, chosen = (
            z[:, i * gap_down :: down, j * gap_across :: across][:, : y.shape[1], : y.shape[2]]
            for z in padded
        )
        found = np.where(pixels == y, chosen, found)
    return found


@gradients_of(p.Custom)
def _custom(back: Back[p.Custom]) -> list[Any]:
    op = back.node.op
    outputs, sources, extras = op.parts(back.args)
    results = [raw if result is None else result for raw, result in zip(outputs, back.result)]
    grads = [filled(0, x.shape, x.dtype) if g is None else g for x, g in zip(outputs, back.grad)]
    return [*[None] * op.outputs, *op.pull_back(grads, results, sources, extras)]
