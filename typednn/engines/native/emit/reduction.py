"""The loops that work out one tile's totals, which stay in registers."""

import math
from collections.abc import Callable

import numpy as np

from typednn.engines.native.emit.evaluate import Cell, Evaluator, Place
from typednn.engines.native.emit.operations import OPERATIONS, cast, identity
from typednn.engines.native.emit.text import Operand
from typednn.engines.native.emit.vectors import Vectors, constant_vector, power_of_two, shuffle
from typednn.engines.native.plan.kernel import Kernel, cycles, loads_in

# A longer float32 sum is added up in pieces, and those in float64. For a product of matrices, that
# would cost registers, so it goes as far as a BLAS would.
_LONGEST_SUM, _LONGEST_PRODUCT = 128, 4096
_DOUBLE = np.dtype(np.float64)


class Reduction:
    def __init__(self, kernel: Kernel, lanes: int, place: Place) -> None:
        assert kernel.reduction is not None
        (self.term,), self.op = kernel.reduction.args, kernel.reduction.value
        self.kernel, self.lanes, self.function = kernel, lanes, place.function
        self.place = place.only(loads_in(kernel.body))
        self.axis = kernel.rank - 1
        self.longest = _LONGEST_PRODUCT if kernel.reuses_operands else _LONGEST_SUM

    def along(self, width: int, cells: list[Cell]) -> Vectors:
        """Each lane of each cell is a total of its own."""
        kernel, place = self.kernel, self.place
        loops = [(axis, n, 1) for axis, n in enumerate(kernel.shape) if axis > self.axis]

        def add(at: Place, totals: Vectors) -> Vectors:
            at.look_ahead(loads_in(kernel.body), len(kernel.shape) - 1, cells)
            return self._add_terms(at, self.axis, cells, totals)

        return self._reduce(place, loops, self._start(width, len(cells)), add)

    def across(self, rows: int, result_width: int) -> Vectors:
        """Each row is reduced in a vector of its own; then those fold into one, a lane a row."""
        shape, place = self.kernel.shape, self.place
        last, width = len(shape) - 1, min(self.lanes, power_of_two(shape[-1]))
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

        combine, dtype = OPERATIONS[self.op], totals.dtype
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

    def _add_terms(
        self, place: Place, axis: int, cells: list[Cell], totals: Vectors, *, exact: bool = False
    ) -> Vectors:
        """Take one more term into each total. With `exact`, lanes not in use stay as they are."""
        term, op = self.term, self.op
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
            [access.distance(cell.position) for cell in cells]
            for access in loads_in(self.kernel.body)
        ]
        busiest = max(addresses, key=lambda each: len(set(each)), default=[0] * len(cells))
        return sorted(range(len(cells)), key=busiest.__getitem__)

    def _start(self, width: int, count: int) -> Vectors:
        blank = Vectors(self.function, self.term.dtype, width, [""] * count)
        return blank.like(blank.constant(identity(self.op, self.term.dtype)).names)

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
        if count * each > self.longest and totals.dtype == np.float32 and self.op == "add":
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
        size = max(1, self.longest // 4 // math.prod(n for _, n, _ in inner))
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
