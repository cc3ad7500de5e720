"""One emitter for every kernel: loops over tiles, a reduction in registers, then the stores."""

import itertools
import math

from typednn.core.annotations import Shape
from typednn.engines.native.emit.access import in_memory
from typednn.engines.native.emit.evaluate import Cell, Evaluator, Place
from typednn.engines.native.emit.reduction import Reduction
from typednn.engines.native.emit.text import Function, Module, Operand
from typednn.engines.native.emit.transpose import transpose_tile
from typednn.engines.native.emit.vectors import Vectors, power_of_two
from typednn.engines.native.plan.kernel import Kernel, cycles, loads_in
from typednn.engines.native.plan.tiles import choose_tiling


def define_kernel(module: Module, kernel: Kernel) -> str:
    """A function that takes a pointer for each of `kernel.accesses`."""
    names = {access: f"%p{index}" for index, access in enumerate(kernel.accesses)}
    function = Function(module, ", ".join(f"ptr {name}" for name in names.values()))
    nest = _Nest(function, kernel)
    nest.tiles(Place(function, names), nest.tiling.order, kernel.shape[: kernel.rank])
    function.effect("ret void")
    return module.define(function)


class _Nest:
    def __init__(self, function: Function, kernel: Kernel) -> None:
        self.function, self.kernel = function, kernel
        self.tiling = choose_tiling(kernel, function.module.target)
        self.axis = kernel.rank - 1  # along which the results' vectors run

    def tiles(self, place: Place, axes: tuple[int, ...], tile: Shape) -> None:
        """Loop along each of `axes` in whole tiles, then do what is left over."""
        if not axes:
            self._tile(place, tile)
            return
        axis, size = axes[0], self.tiling.tile[axes[0]]
        count, rest = divmod(tile[axis], size)

        def one(index: Operand, extent: int = size) -> None:
            self.tiles(
                place.moved(axis, index, size), axes[1:], (*tile[:axis], extent, *tile[axis + 1 :])
            )

        self.function.repeat(count, one)
        if rest:
            one(count, rest)

    def _tile(self, place: Place, tile: Shape) -> None:
        kernel = self.kernel
        if kernel.transposes:
            (source,), target = kernel.loads, kernel.stores[0].access
            sides = (
                (place.pointers[source], source.strides[-1]),
                (place.pointers[target], target.strides[-2]),
            )
            transpose_tile(
                self.function, in_memory(source.buffer.dtype), (tile[-2], tile[-1]), *sides
            )
            return
        width = min(self.tiling.lanes, power_of_two(tile[-1]))
        cells = [
            Cell((*row, start), min(width, tile[-1] - start))
            for row in itertools.product(*map(range, tile[:-1]))
            for start in range(0, tile[-1], width)
        ]
        if kernel.reduction is None:
            if kernel.rank > 1 and kernel.shape[-1] < 8 * self.tiling.lanes:  # a narrow panel
                place.look_ahead(kernel.loads, self.axis - 1, cells)
            Evaluator(place, self.axis, width, cells).store(kernel.stores)
            return
        self._prepare_stores(place, cells)
        reduction = Reduction(kernel, self.tiling.lanes, place)
        totals = (
            reduction.across(tile[-1], width) if kernel.across else reduction.along(width, cells)
        )
        self._finish(place, tile, cells, totals)

    def _prepare_stores(self, place: Place, cells: list[Cell]) -> None:
        """Fetch what the tile's stores need, while its sums are worked out."""
        kernel, function = self.kernel, self.function
        if math.prod(kernel.shape[kernel.rank :]) < 32 or kernel.across:
            return
        for access in loads_in(kernel.epilogue):
            if access.buffer.nbytes > function.module.target.cache_bytes and not access.lookup:
                place.prefetch(access, cells)

    def _finish(self, place: Place, tile: Shape, cells: list[Cell], totals: Vectors) -> None:
        def store(at: Place, some: list[Cell], names: list[str]) -> None:
            assert self.kernel.reduction is not None
            evaluate = Evaluator(at, self.axis, totals.width, some)
            evaluate.values[self.kernel.reduction] = totals.like(names)
            evaluate.store(self.kernel.stores)

        axis = next((axis for axis, n in enumerate(tile[:-1]) if n > 1), None)
        if (
            axis is None
            or len(cells) * cycles(self.kernel.epilogue) <= 200
            or totals.dtype.kind == "b"
        ):
            for start in range(0, len(cells), 4):
                store(place, cells[start : start + 4], totals.names[start : start + 4])
            return
        # Much work on each total is written once, in a loop over totals put aside on the stack.
        function, size = self.function, totals.width * totals.dtype.itemsize
        aside = function.stack(len(cells) * size)
        for index, name in enumerate(totals.names):
            function.effect(
                f"store {totals.type} {name}, ptr {function.offset(aside, index, size)}"
            )
        rows = next(
            n for n in range(max(1, 4 * tile[axis] // len(cells)), 0, -1) if tile[axis] % n == 0
        )
        group = cells[: len(cells) // tile[axis] * rows]

        def some_rows(index: Operand) -> None:
            first = function.offset(aside, index, len(group) * size)
            names = [
                function.value(f"load {totals.type}, ptr {function.offset(first, i, size)}")
                for i in range(len(group))
            ]
            store(place.moved(axis, index, rows), group, names)

        function.repeat(tile[axis] // rows, some_rows)
