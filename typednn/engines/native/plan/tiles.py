"""How much of a kernel is held in registers at once, in what order tiles go, and what it costs."""

import functools
import itertools
import math
from typing import NamedTuple

from typednn.core.annotations import Shape
from typednn.engines.native.plan.kernel import (
    STATUS,
    Kernel,
    Statement,
    cycles,
    lanes_for,
    loads_in,
)
from typednn.engines.native.target import Target

_LATENCY = 4  # independent sums that it takes to keep the arithmetic busy, for each vector unit
_L1_BYTES = 24 << 10


class Tiling(NamedTuple):
    lanes: int
    tile: Shape  # along each axis of the result
    order: tuple[int, ...]  # of the loops over tiles, outermost first


def choose_tiling(kernel: Kernel, target: Target) -> Tiling:
    lanes = lanes_for(kernel.body or kernel.epilogue, target.vector_bytes)
    shape, order = kernel.shape[: kernel.rank], tuple(range(kernel.rank))
    ones = (1,) * (kernel.rank - 1)
    if kernel.transposes:
        lanes = min(target.vector_bytes // max(kernel.stores[0].value.dtype.itemsize, 4), 16)
        return Tiling(lanes, (*ones[1:], lanes, lanes), order)
    if kernel.across:
        return Tiling(lanes, (*ones, lanes if cycles(kernel.body) <= 6 else min(lanes, 4)), order)
    if not kernel.reduction:
        # Several vectors at once hide the latency of a long chain such as exp.
        is_bulky = len(kernel.stores) > 12 or STATUS in kernel.writes  # and so slow to compile
        vectors = 1 if is_bulky else 4 if cycles(kernel.epilogue) < 40 else 2
        along = min(vectors, math.ceil(shape[-1] / lanes))
        down = 1 if kernel.in_order else vectors // along
        return Tiling(lanes, (*ones[1:], down, along * lanes)[-kernel.rank :], order)

    loads = loads_in(kernel.body)
    varies = tuple(tuple(map(access.varies_along, order)) for access in loads)
    is_product = len(loads) == 2 and len(kernel.body) == 3
    registers = target.vector_registers if is_product else 8 if cycles(kernel.body) < 8 else 4
    depth = math.prod(kernel.shape[kernel.rank :])
    cells = _best_tile((*shape[:-1], math.ceil(shape[-1] / lanes)), varies, registers, depth)
    # What the vectors are read from stays in cache while the rows that share it go by.
    rows = [axis for axis in order if not any(v[axis] for v in varies if v[-1])]
    wide = [
        a.footprint(kernel.shape) * a.buffer.dtype.itemsize for a, v in zip(loads, varies) if v[-1]
    ]
    batches = math.prod(shape[axis] for axis in order[:-1] if axis not in rows)
    if depth >= 32 and sum(wide) / batches > (
        _L1_BYTES if len(kernel.stores) < 3 else target.cache_bytes / 2
    ):
        order = tuple(sorted(order, key=lambda axis: axis in rows))
    return Tiling(lanes, (*cells[:-1], cells[-1] * lanes), order)


@functools.lru_cache(maxsize=1024)
def _best_tile(
    extents: Shape, varies: tuple[tuple[bool, ...], ...], registers: int, depth: int
) -> Shape:
    """The tile, in vectors, with the fewest loads for each sum that the registers can hold."""

    def operands(tile: Shape) -> list[int]:
        return [math.prod(itertools.compress(tile, along)) for along in varies]

    def cost(tile: Shape) -> float:
        total = 0.0
        splits = [[(t, n // t)] + [(n % t, 1)] * bool(n % t) for t, n in zip(tile, extents)]
        for variant in itertools.product(*splits):
            sizes, counts = zip(*variant)
            sums, loads = math.prod(sizes), sum(operands(sizes))
            total += math.prod(counts) * (
                max(sums, 1.2 * loads, 1.5 * _LATENCY) + 0.1 * loads + 0.5
            )
        variants = math.prod(map(len, splits))  # each is more to compile, and must save some time
        return total * (1 + 0.004 * variants) + 200 * variants / depth

    def fits(tile: Shape) -> bool:
        spare = min(operands(tile)) + 2 if registers > 8 else 0
        return math.prod(tile) + spare <= registers

    tiles: list[Shape] = [()]
    for axis, extent in enumerate(extents):
        most = 1 if axis < len(extents) - 4 else min(extent, 6 if axis == len(extents) - 1 else 16)
        sizes = [
            n
            for n in range(1, most + 1)
            if extent % n == 0 or extent > 2 * n or n == (extent + 1) // 2
        ]
        tiles = [(*tile, n) for tile in tiles for n in sizes if math.prod(tile) * n <= registers]
    tiles = list(filter(fits, tiles))
    largest = max(map(math.prod, tiles))
    return min((tile for tile in tiles if 2 * math.prod(tile) >= largest), key=cost)


def estimate(statement: Statement, target: Target) -> float:
    """Roughly how many cycles one core takes."""
    if not isinstance(statement, Kernel):
        inside = [
            sum(estimate(s, target) for s in part) for part in (statement.body, statement.tail)
        ]
        return 0 if statement.only_if else statement.count * inside[0] + inside[1]
    lanes = lanes_for(statement.body or statement.epilogue, target.vector_bytes)

    def vectors(shape: Shape) -> int:
        return math.prod(shape[:-1]) * math.ceil(shape[-1] / lanes)

    results = vectors(statement.shape[: statement.rank])
    total = results * (
        cycles(statement.epilogue) + (6 if statement.transposes else 2) * len(statement.stores)
    )
    if statement.reduction:
        inner = math.prod(statement.shape[statement.rank :])
        total += (vectors(statement.shape) if statement.across else results * inner) * max(
            cycles(statement.body) - 1, 1
        )
    return total + 10
