"""3x3 convolution by Winograd's minimal filtering, F(2x2, 3x3) (Lavin and Gray, 2016).

Each 2x2 tile of the result takes 16 multiplications for a pair of channels instead of 36, after the
image's tiles and the weights are moved into another basis by additions alone. Those subtract
infinities from each other, so any part of a result that is not finite is worked out again directly.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from typednn.core.annotations import Shape
from typednn.engines.native.plan.block import Block, padded
from typednn.engines.native.plan.kernel import Loop, Variable
from typednn.engines.native.plan.tensor import Tensor, apply, literal
from typednn.ops.window import Window

Matrix = Sequence[Sequence[float]]

_OF_IMAGE: Matrix = ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1))
_OF_WEIGHT: Matrix = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))
_TO_RESULT: Matrix = ((1, 1, 1, 0), (0, 1, -1, -1))
_FEWEST_TILES = 48  # that keep a product of matrices efficient


def pays(block: Block, window: Window, x: Tensor, result: Shape) -> bool:
    """For a convolution of all channels that turns `x` into the shape `result`."""
    if (window.size, window.stride, window.dilation) != ((3, 3), (1, 1), (1, 1)):
        return False
    (batch, height, width, outputs), inputs = result, x.shape[3]
    lanes, tiles = block.lanes(x), batch * math.ceil(height / 2) * math.ceil(width / 2)
    across_in, across_out = math.ceil(inputs / lanes), math.ceil(outputs / lanes)
    spills = 16 * inputs * outputs * x.dtype.itemsize > block.target.cache_bytes
    for_each_tile = 16 * inputs * across_out + 45 * across_in + 60 * across_out
    cycles = tiles * for_each_tile + inputs * across_out * (45 + 256 * spills)
    return bool(cycles < 0.8 * batch * height * width * 9 * inputs * across_out)


def pays_for_weight_grad(block: Block, window: Window, x: Tensor, grad: Tensor) -> bool:
    """Its sum over the images does not go a band at a time, so they must be small."""
    return _share_of_cache(block, x, grad) < 4 and pays(block, window, x, grad.shape)


def _share_of_cache(block: Block, x: Tensor, result: Tensor) -> float:
    """That both take in the other basis, where they are four times as large."""
    return 4 * (x.size + result.size) * x.dtype.itemsize / block.target.cache_bytes


def convolve(block: Block, x: Tensor, weight: Tensor, window: Window) -> Tensor:
    size = window.output_size(x.shape[1:3])
    patches, weight = _patches(_bordered(block, x, window)), block.contiguous(weight)
    weights = _in_basis(block, _OF_WEIGHT, weight)
    _, _, batch, down, across, _ = patches.shape
    result = block.allocate((batch, 2 * down, 2 * across, weight.shape[3]), x.dtype)
    tiles = _tiles(result, 2, (down, across))

    def piece(block: Block, patches: Tensor, tiles: Tensor) -> None:
        operands = _in_basis(block, _OF_IMAGE, patches), weights
        _transform(
            block, _TO_RESULT, block.contract(*operands, ("ijbhwc", "ijco", "ijbhwo")), tiles
        )
        with block.rarely(_is_not_finite(block, tiles)) as again:
            rest = [(axis, 1, n) for axis, n in enumerate(patches.shape)][2:]
            windows = patches.strided([0] * 6, [(0, 1, 2), (1, 1, 2), (0, 1, 3), (1, 1, 3), *rest])
            again.write(again.contract(windows, weight, ("yxijbhwc", "ijco", "yxbhwo")), tiles)

    # A large image goes a band at a time.
    axis = 2 if batch > 1 else 3
    extent, each = patches.shape[axis], math.prod(patches.shape[axis + 1 : 5])
    bands = [
        n
        for n in range(2, extent + 1, 2)
        if extent % n == 0 and extent // n * each >= _FEWEST_TILES
    ]
    if batch > 1:
        bands += [batch] * (each >= _FEWEST_TILES)
    if not bands or _share_of_cache(block, x, result) < 1:
        piece(block, patches, tiles)
    else:
        inner, band, rows = block.inner(bands[-1]), Variable(block.depth + 1), extent // bands[-1]
        piece(inner, *(whole.span(axis, 0, rows, band, rows) for whole in (patches, tiles)))
        block.statements.append(Loop(band, bands[-1], inner.statements, shared=not block.depth))
    return result.sliced([0] * 4, (batch, *size, weight.shape[3]))


def weight_grad(block: Block, x: Tensor, grad: Tensor, window: Window) -> Tensor:
    """The transpose of `convolve` in the weight, one step after another."""
    bordered, grad = _bordered(block, x, window), block.contiguous(grad)
    images = _in_basis(block, _OF_IMAGE, _patches(bordered))
    even = padded(block, grad, [(0, 0), *((0, n % 2) for n in grad.shape[1:3]), (0, 0)], 0)
    grads = _in_basis(block, np.transpose(_TO_RESULT).tolist(), _tiles(even, 2, images.shape[3:5]))
    total = block.contiguous(block.contract(images, grads, ("ijbhwc", "ijbhwo", "ijco")))
    result = block.allocate((3, 3, *total.shape[2:]), x.dtype)
    _transform(block, np.transpose(_OF_WEIGHT).tolist(), total, result)
    with block.rarely(_is_not_finite(block, result)) as again:
        pixels = [(axis, 1, n) for axis, n in enumerate(grad.shape[:3])]
        windows = bordered.strided([0] * 4, [(1, 1, 3), (2, 1, 3), *pixels, (3, 1, x.shape[3])])
        again.write(again.contract(windows, grad, ("ijbhwc", "bhwo", "ijco")), result)
    return result


def _is_not_finite(block: Block, x: Tensor) -> Tensor:
    """True if any element is not, and now and then for huge ones."""
    axes = sorted(range(len(x.shape)), key=lambda axis: -x.access.strides[axis])
    total = block.reduce("add", x.transposed(axes), range(len(axes)))
    return apply("not_equal", apply("subtract", total, total), literal(0, x.dtype), dtype=bool)


def _bordered(block: Block, x: Tensor, window: Window) -> Tensor:
    """With the window's padding, and more where that makes a side even."""
    size = window.output_size(x.shape[1:3])
    widths = [(before, after + n % 2) for (before, after), n in zip(window.padding, size)]
    return padded(block, block.contiguous(x), [(0, 0), *widths, (0, 0)], 0)


def _patches(bordered: Tensor) -> Tensor:
    return _tiles(bordered, 4, [n // 2 - 1 for n in bordered.shape[1:3]])


def _tiles(images: Tensor, side: int, counts: Sequence[int]) -> Tensor:
    """Squares that start at every other pixel, as "side side batch down across channels"."""
    batch, _, _, channels = images.shape
    places = [(0, 1, batch), (1, 2, counts[0]), (2, 2, counts[1]), (3, 1, channels)]
    return images.strided([0] * 4, [(1, 1, side), (2, 1, side), *places])


def _in_basis(block: Block, matrix: Matrix, source: Tensor) -> Tensor:
    home, key = block.home([source.access]), (str(matrix), source.access, source.shape)
    if key not in home.memo:
        shape = source.shape[2:]
        # A gap between the parts keeps their streams off the same sets of the cache.
        room = home.allocate(
            (len(matrix), len(matrix), math.prod(shape) + block.lanes(source)), source.dtype
        )
        parts = home.reshape(room.span(2, 0, math.prod(shape)), (len(matrix), len(matrix), *shape))
        _transform(home, matrix, source, parts)
        home.memo[key] = parts
    result: Tensor = home.memo[key]
    return result


def _transform(block: Block, matrix: Matrix, source: Tensor, target: Tensor) -> None:
    """`matrix @ source @ matrix.T` over the first two axes, in one kernel."""

    def part(whole: Tensor, i: int, j: int) -> Tensor:
        rest = [(axis, 1, n) for axis, n in enumerate(whole.shape)][2:]
        return whole.strided([i, j], rest)

    side = range(source.shape[0])
    columns = [[part(source, i, j) for i in side] for j in side]
    halfway = [[_combined(row, column) for column in columns] for row in matrix]
    places = list(itertools.product(range(len(matrix)), repeat=2))
    block.write_all([(_combined(matrix[j], halfway[i]), part(target, i, j)) for i, j in places])


def _combined(factors: Sequence[float], terms: list[Tensor]) -> Tensor:
    def scaled(factor: float, x: Tensor) -> Tensor:
        return x if factor == 1 else apply("multiply", literal(factor, x.dtype), x)

    first, *others = sorted(((f, x) for f, x in zip(factors, terms) if f), key=lambda p: -p[0])
    total = scaled(*first)
    for factor, term in others:
        total = apply("add" if factor > 0 else "subtract", total, scaled(abs(factor), term))
    return total
