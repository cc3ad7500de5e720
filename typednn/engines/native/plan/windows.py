"""Convolution and pooling as reductions over overlapping views."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from typednn.core.annotations import Shape
from typednn.engines.native.plan import winograd
from typednn.engines.native.plan.block import Block, padded
from typednn.engines.native.plan.tensor import Tensor, apply, counter, literal
from typednn.ops.window import Window

_TAPS = (3, 4)  # the axes of a view of windows: batch, down, across, tap down, tap across, channel


def _windows(block: Block, images: Tensor, window: Window, fill: float = 0) -> Tensor:
    batch, *size, channels = images.shape
    source = padded(block, block.compute(images), [(0, 0), *window.padding, (0, 0)], fill)
    positions = zip((1, 2), window.stride, window.output_size(tuple(size)))
    taps = zip((1, 2), window.dilation, window.size)
    return source.strided([0] * 4, [(0, 1, batch), *positions, *taps, (3, 1, channels)])


def _grouped(tensor: Tensor, groups: int) -> Tensor:
    """With the last axis split into groups."""
    *leading, channels = tensor.shape
    last, each = len(leading), channels // groups
    axes = [(axis, 1, n) for axis, n in enumerate(leading)]
    return tensor.strided([0] * (last + 1), [*axes, (last, each, groups), (last, 1, each)])


def conv2d(
    block: Block, shape: Shape, x: Tensor, weight: Tensor, window: Window, groups: int
) -> Tensor:
    if groups == 1 and winograd.pays(block, window, x, shape):
        return winograd.convolve(block, x, weight, window)
    operands = _grouped(_windows(block, x, window), groups), _grouped(weight, groups)
    return block.reshape(block.contract(*operands, ("bhwijgc", "ijcgo", "bhwgo")), shape)


def conv2d_weight_grad(
    block: Block, shape: Shape, x: Tensor, grad: Tensor, window: Window, groups: int
) -> Tensor:
    if groups == 1 and winograd.pays_for_weight_grad(block, window, x, grad):
        return winograd.weight_grad(block, x, grad, window)
    operands = _grouped(_windows(block, x, window), groups), _grouped(grad, groups)
    return block.reshape(block.contract(*operands, ("bhwijgc", "bhwgo", "ijcgo")), shape)


class _Phase(NamedTuple):
    """Along one axis, the pixels `first::stride`. The same taps of a window reach all of them."""

    first: int
    pixels: int
    taps: range
    start: int  # the window whose first such tap is on the first pixel
    retreat: int  # how many windows earlier the next tap is on it


def _phases(window: Window, axis: int, size: int) -> Iterator[_Phase]:
    stride, gap, (before, _) = window.stride[axis], window.dilation[axis], window.padding[axis]
    period = stride // math.gcd(stride, gap)
    for first in range(min(stride, size)):
        count = window.size[axis]
        tap = next((t for t in range(count) if (first + before - t * gap) % stride == 0), count)
        start = (first + before - tap * gap) // stride
        pixels = len(range(first, size, stride))
        yield _Phase(first, pixels, range(tap, count, period), start, period * gap // stride)


def _spread_back(
    block: Block,
    shape: Shape,
    window: Window,
    sources: list[Tensor],
    combine: Callable[[list[Tensor], tuple[range, range]], Tensor],
) -> Tensor:
    """Images in which each pixel combines the windows that cover it.

    `combine` gets each source as a view of those windows, and which tap each of them is.
    """
    phases = [list(_phases(window, axis, shape[axis + 1])) for axis in range(2)]
    widths = [
        (
            max([(len(p.taps) - 1) * p.retreat - p.start for p in along if p.taps] + [0]),
            max([p.start + p.pixels - windows for p in along if p.taps] + [0]),
        )
        for along, windows in zip(phases, sources[0].shape[1:3])
    ]
    sources = [padded(block, block.compute(x), [(0, 0), *widths, (0, 0)], 0) for x in sources]
    result = block.allocate(shape, sources[0].dtype) if window.stride != (1, 1) else None
    for down, across in itertools.product(*phases):
        region = (shape[0], down.pixels, across.pixels, shape[3])
        value = literal(0, sources[0].dtype, region)
        if down.taps and across.taps:
            starts = [0, down.start + widths[0][0], across.start + widths[1][0], 0]
            axes = [(0, 1, shape[0]), (1, 1, down.pixels), (2, 1, across.pixels)]
            axes += [(1, -down.retreat, len(down.taps)), (2, -across.retreat, len(across.taps))]
            views = [x.strided(starts, [*axes, (3, 1, x.shape[3])]) for x in sources]
            value = block.reshape(combine(views, (down.taps, across.taps)), region)
        if result is None:
            return value
        block.write(
            value, result.sliced([0, down.first, across.first, 0], region, [1, *window.stride, 1])
        )
    assert result is not None
    return result


def _at_taps(tensor: Tensor, taps: tuple[range, range]) -> Tensor:
    rest = tensor.shape[2:]
    starts, steps = (
        [t.start for t in taps] + [0] * len(rest),
        [t.step for t in taps] + [1] * len(rest),
    )
    return tensor.sliced(starts, (*map(len, taps), *rest), steps)


def conv2d_input_grad(
    block: Block, shape: Shape, grad: Tensor, weight: Tensor, window: Window, groups: int, **_: Any
) -> Tensor:
    if groups == 1 and window.stride == (1, 1):  # a convolution with the weight turned round
        (top, bottom), (left, right) = (
            (n - 1 - a, n - 1 - b) for n, (a, b) in zip(window.span, window.padding)
        )
        back = Window(window.size, padding=((top, bottom), (left, right)), dilation=window.dilation)
        flipped = block.cheap(weight).sliced(
            [n - 1 for n in window.size], weight.shape, [-1, -1, 1, 1]
        )
        return conv2d(block, shape, grad, flipped.transposed([0, 1, 3, 2]), back, 1)

    def combine(views: list[Tensor], taps: tuple[range, range]) -> Tensor:
        operands = _grouped(views[0], groups), _grouped(_at_taps(weight, taps), groups)
        return block.contract(*operands, ("bhwijgo", "ijcgo", "bhwgc"))

    return _spread_back(block, shape, window, [grad], combine)


def max_pool2d(block: Block, shape: Shape, x: Tensor, window: Window) -> Tensor:
    return block.reshape(block.reduce("maximum", _windows(block, x, window, -np.inf), _TAPS), shape)


def sum_pool2d(block: Block, shape: Shape, x: Tensor, window: Window) -> Tensor:
    return block.reshape(block.reduce("add", _windows(block, x, window), _TAPS), shape)


def _is_tiling(window: Window) -> bool:
    """Whether no pixel is in two windows, so that no sum is needed on the way back."""
    return window == Window(window.size, window.size)


def _untiled(block: Block, windows: Tensor, shape: Shape) -> Tensor:
    batch, down, across, height, width, channels = windows.shape
    covered = batch, down * height, across * width, channels
    images = block.reshape(windows.transposed([0, 1, 3, 2, 4, 5]), covered)
    return padded(block, images, [(0, n - m) for n, m in zip(shape, covered)], 0)


def _for_each_tap(tensor: Tensor, window: Window) -> Tensor:
    return tensor.placed(
        [0, 1, 2, None, None, 3], (*tensor.shape[:3], *window.size, tensor.shape[3])
    )


def sum_pool2d_grad(block: Block, shape: Shape, grad: Tensor, window: Window, **_: Any) -> Tensor:
    if _is_tiling(window):
        return _untiled(block, _for_each_tap(block.cheap(grad), window), shape)
    return _spread_back(block, shape, window, [grad], lambda v, _: block.reduce("add", v[0], _TAPS))


def max_pool2d_grad(
    block: Block, shape: Shape, x: Tensor, y: Tensor, grad: Tensor, window: Window
) -> Tensor:
    taps = counter((*window.size, 1), np.int32, (window.size[1], 1, 0))
    is_largest = apply(
        "equal",
        _windows(block, x, window, np.nan),
        _for_each_tap(block.cheap(y), window),
        dtype=bool,
    )
    candidates = apply("where", is_largest, taps, literal(math.prod(window.size), np.int32))
    winner = block.reshape(block.reduce("minimum", candidates, _TAPS), y.shape)

    def share(grad: Tensor, winner: Tensor, taps: Tensor) -> Tensor:
        won = apply("cast", apply("equal", winner, taps, dtype=bool), dtype=grad.dtype)
        return apply("multiply", grad, won)

    if _is_tiling(window):
        views = (_for_each_tap(x, window) for x in (block.cheap(grad), winner))
        return _untiled(block, share(next(views), next(views), taps), shape)

    def combine(views: list[Tensor], chosen: tuple[range, range]) -> Tensor:
        return block.reduce("add", share(views[0], views[1], _at_taps(taps, chosen)), _TAPS)

    return _spread_back(block, shape, window, [grad, winner], combine)


RULES: dict[str, Callable[..., Tensor]] = {
    rule.__name__: rule
    for rule in (conv2d, conv2d_weight_grad, conv2d_input_grad)
    + (max_pool2d, max_pool2d_grad, sum_pool2d, sum_pool2d_grad)
}
