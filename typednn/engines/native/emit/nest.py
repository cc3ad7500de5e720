"""One emitter for every kernel: loops over tiles, a reduction in registers, then the stores."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from typednn.core.annotations import Shape
from typednn.engines.native.emit.access import in_memory
from typednn.engines.native.emit.evaluate import Cell, Evaluator, Place
from typednn.engines.native.emit.operations import OPERATIONS, cast, identity
from typednn.engines.native.emit.text import Function, Module, Operand
from typednn.engines.native.emit.transpose import transpose_tile
from typednn.engines.native.emit.vectors import Vectors, constant_vector, power_of_two, shuffle
from typednn.engines.native.plan.kernel import Kernel, cycles, loads_in
from typednn.engines.native.plan.tiles import choose_tiling

_LONGEST_SUM = 4096  # in float32; a longer one is added up in pieces, and those in float64
_DOUBLE = np.dtype(np.float64)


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
            Evaluator(place, self.axis, width, cells).store(kernel.stores)
            return
        self._prefetch(place, cells)
        inside = place.only(loads_in(kernel.body))
        totals = (
            self._across(inside, tile[-1], width)
            if kernel.across
            else self._along(inside, width, cells)
        )
        self._finish(place, tile, cells, totals)

    def _prefetch(self, place: Place, cells: list[Cell]) -> None:
        """Ask for what the stores need from beyond the cache, while the sums are worked out."""
        kernel = self.kernel
        if math.prod(kernel.shape[kernel.rank :]) < 32 or kernel.across:
            return
        for access in loads_in(kernel.epilogue):
            size = access.footprint(kernel.shape) * access.buffer.dtype.itemsize
            if size > self.function.module.target.cache_bytes / 16 and not access.lookup:
                for cell in cells:
                    pointer = place.address(access, cell.position)
                    self.function.call(
                        "void", "llvm.prefetch.p0", f"ptr {pointer}", "i32 0", "i32 2", "i32 1"
                    )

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

    def _add_terms(
        self, place: Place, axis: int, cells: list[Cell], totals: Vectors, *, exact: bool = False
    ) -> Vectors:
        """Take one more term into each total. With `exact`, lanes not in use stay as they are."""
        reduction = self.kernel.reduction
        assert reduction is not None
        (term,), op = reduction.args, reduction.value
        # Products go one at a time, and in the order that holds the fewest operands in registers.
        is_product = op == "add" and term.op == "multiply"
        groups = (
            [[i] for i in self._product_order(cells)] if is_product else [list(range(len(cells)))]
        )
        names = list(totals.names)
        for group in groups:
            evaluate = Evaluator(place, axis, totals.width, [cells[i] for i in group])
            old = totals.like([names[i] for i in group])
            if is_product:
                new = evaluate(term.args[0]).fma(evaluate(term.args[1]), old)
            else:
                new = OPERATIONS[op](evaluate(term), old)
            if exact:
                in_use = constant_vector(
                    "i1", [int(lane < cells[0].lanes) for lane in range(totals.width)]
                )
                new = old.like([in_use.partition("> ")[2]] * len(group), np.dtype(bool)).select(
                    new, old
                )
            for i, name in zip(group, new.names):
                names[i] = name
        return totals.like(names)

    def _product_order(self, cells: list[Cell]) -> list[int]:
        addresses = [
            [sum(map(math.prod, zip(access.strides, cell.position))) for cell in cells]
            for access in loads_in(self.kernel.body)
        ]
        busiest = max(addresses, key=lambda each: len(set(each)), default=[0] * len(cells))
        return sorted(range(len(cells)), key=busiest.__getitem__)

    def _start(self, width: int, count: int) -> Vectors:
        reduction = self.kernel.reduction
        assert reduction is not None
        blank = Vectors(self.function, reduction.dtype, width, [""] * count)
        return blank.like(blank.constant(identity(reduction.value, reduction.dtype)).names)

    def _reduce(
        self,
        place: Place,
        loops: list[tuple[int, int, int]],
        totals: Vectors,
        add: Callable[[Place, Vectors], Vectors],
    ) -> Vectors:
        """Run `add` inside loops, each an axis, a count and a step."""
        if not loops:
            return add(place, totals)
        (axis, count, step), inner = loops[0], loops[1:]
        each = math.prod(n for _, n, _ in inner)
        assert self.kernel.reduction is not None
        if (
            count * each > _LONGEST_SUM
            and totals.dtype == np.float32
            and self.kernel.reduction.value == "add"
        ):
            return self._reduce_in_pieces(place, loops, totals, add)
        if count == 1 or count * each * len(totals.names) * cycles(self.kernel.body) <= 64:
            for index in range(count):
                totals = self._reduce(place.moved(axis, index, step), inner, totals, add)
            return totals

        def body(index: str, names: list[str]) -> list[str]:
            return self._reduce(
                place.moved(axis, index, step), inner, totals.like(names), add
            ).names

        return totals.like(self.function.fold(0, count, totals.type, totals.names, body))

    def _reduce_in_pieces(
        self,
        place: Place,
        loops: list[tuple[int, int, int]],
        totals: Vectors,
        add: Callable[[Place, Vectors], Vectors],
    ) -> Vectors:
        (axis, count, step), inner = loops[0], loops[1:]
        size = max(1, 1024 // math.prod(n for _, n, _ in inner))
        pieces, rest = divmod(count, size)
        wide = cast(totals, _DOUBLE)

        def piece(index: Operand, names: list[str], length: int = size) -> list[str]:
            zeros = self._start(totals.width, len(names))
            part = self._reduce(
                place.moved(axis, index, size * step),
                [(axis, length, step)] * (length > 1) + inner,
                zeros,
                add,
            )
            return (wide.like(names) + cast(part, _DOUBLE)).names

        names = self.function.fold(0, pieces, wide.type, wide.names, piece)
        return cast(wide.like(piece(pieces, names, rest) if rest else names), totals.dtype)

    def _along(self, place: Place, width: int, cells: list[Cell]) -> Vectors:
        loops = [(axis, n, 1) for axis, n in enumerate(self.kernel.shape) if axis > self.axis]
        return self._reduce(
            place,
            loops,
            self._start(width, len(cells)),
            lambda at, totals: self._add_terms(at, self.axis, cells, totals),
        )

    def _across(self, place: Place, rows: int, result_width: int) -> Vectors:
        """Each row is reduced in a vector of its own; then those fold into one, a lane a row."""
        shape = self.kernel.shape
        last, width = len(shape) - 1, min(self.tiling.lanes, power_of_two(shape[-1]))
        count, rest = divmod(shape[-1], width)
        outer = [(axis, n, 1) for axis, n in enumerate(shape[:-1]) if axis > self.axis]

        def adder(lanes: int) -> Callable[[Place, Vectors], Vectors]:
            cells = [Cell((0,) * self.axis + (row,), lanes) for row in range(rows)]
            return lambda at, totals: self._add_terms(at, last, cells, totals, exact=lanes < width)

        totals = self._start(width, rows)
        if count:
            totals = self._reduce(place, [*outer, (last, count, width)], totals, adder(width))
        if rest:
            totals = self._reduce(place.moved(last, count, width), outer, totals, adder(rest))

        assert self.kernel.reduction is not None
        combine, dtype = OPERATIONS[self.kernel.reduction.value], totals.dtype
        names = totals.names + totals.names[:1] * (result_width - rows)
        while len(names) * width > result_width:
            pairs = list(zip(names[::2], names[1::2])) or [(names[0], "poison")]
            lanes = 2 * width if len(names) > 1 else width
            halves = [
                Vectors(
                    self.function,
                    dtype,
                    lanes // 2,
                    [
                        shuffle(self.function, dtype, width, a, b, range(odd, lanes, 2))
                        for a, b in pairs
                    ],
                )
                for odd in (0, 1)
            ]
            names, width = combine(*halves).names, lanes // 2
        while len(names) > 1:
            names = [
                shuffle(self.function, dtype, width, a, b, range(2 * width))
                for a, b in zip(names[::2], names[1::2])
            ]
            width *= 2
        return Vectors(self.function, dtype, width, names)
