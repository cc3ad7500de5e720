"""A kernel's expressions at a few places in a tile."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from typednn.core.annotations import DType, Shape
from typednn.core.freeze import ALIGNMENT
from typednn.engines.native.emit import access as memory
from typednn.engines.native.emit.operations import OPERATIONS, cast
from typednn.engines.native.emit.status import report_failure
from typednn.engines.native.emit.text import Function, Operand
from typednn.engines.native.emit.vectors import Vectors, constant_vector, scalar_type
from typednn.engines.native.plan.kernel import COUNTER, Access, Expr, Store

_INDEX = np.dtype(np.int64)
_LONG_STRIDE, _LOOK_AHEAD = 512, 24  # bytes, steps


class Cell(NamedTuple):
    """One vector's place, counted from where the pointers are, and how many lanes are in use."""

    position: Shape
    lanes: int


class Place(NamedTuple):
    """A pointer for each of a kernel's accesses."""

    function: Function
    pointers: Mapping[Access, str]

    def moved(self, axis: int, index: Operand, step: int = 1) -> "Place":
        moved = {
            access: self.function.offset(
                pointer, index, step * access.strides[axis] * access.buffer.dtype.itemsize
            )
            for access, pointer in self.pointers.items()
        }
        return Place(self.function, moved)

    def only(self, accesses: Sequence[Access]) -> "Place":
        return Place(
            self.function, {part: self.pointers[part] for a in accesses for part in a.parts()}
        )

    def prefetch(self, access: Access, cells: Sequence[Cell]) -> None:
        """Each line that `cells` use, into the level 2 cache."""
        size, axis = access.buffer.dtype.itemsize, len(cells[0].position) - 1
        ends: dict[int, tuple[Shape, int]] = {}
        for cell in cells:
            ends.setdefault(access.distance(cell.position) * size // ALIGNMENT, (cell.position, 0))
        if any(stride * size % ALIGNMENT for stride in access.strides if stride > 1):
            # Each run then starts anywhere in a line, and may end in one more.
            for cell in cells:
                line = access.distance(cell.position) * size // ALIGNMENT
                if line + 1 not in ends or ends[line + 1][1]:
                    ends[line + 1] = cell.position, cell.lanes - 1
        for position, lane in ends.values():
            pointer = self.address(access, position, axis, lane)
            self.function.call(
                "void", "llvm.prefetch.p0", f"ptr {pointer}", "i32 0", "i32 2", "i32 1"
            )

    def look_ahead(self, accesses: Sequence[Access], axis: int, cells: Sequence[Cell]) -> None:
        """The processor does not foresee long strides, and they crowd a few of the cache's sets."""
        distant = [
            access
            for access in accesses
            if abs(access.strides[axis]) * access.buffer.dtype.itemsize >= _LONG_STRIDE
            and not access.lookup
            and access.buffer.nbytes > self.function.module.target.cache_bytes / 2
        ]
        ahead = self.only(distant).moved(axis, _LOOK_AHEAD)
        for access in distant:
            ahead.prefetch(access, cells)

    def address(self, access: Access, position: Shape, axis: int = 0, lane: int = 0) -> str:
        function, size = self.function, access.buffer.dtype.itemsize
        distance = access.distance(position) + lane * access.strides[axis]
        pointer = function.offset(self.pointers[access], distance, size)
        if access.lookup is None:
            return pointer
        source, stride, limit = access.lookup
        index = memory.read_scalar(function, _INDEX, self.address(source, position, axis, lane))
        # The range was checked, but a failed check does not stop the step at once.
        safe = function.call("i64", "llvm.umin.i64", f"i64 {index}", f"i64 {limit - 1}", pure=True)
        return function.offset(pointer, safe, stride * size)


class Evaluator:
    """Vectors of `width` lanes that run along `axis`, one for each cell."""

    def __init__(self, place: Place, axis: int, width: int, cells: Sequence[Cell]) -> None:
        self.place, self.axis, self.width, self.cells = place, axis, width, cells
        self.function = place.function
        self.values: dict[Expr, Vectors] = {}

    def vectors(self, dtype: DType, names: list[str]) -> Vectors:
        return Vectors(self.function, dtype, self.width, names)

    def __call__(self, expr: Expr) -> Vectors:
        if expr not in self.values:
            self.values[expr] = self._evaluate(expr)
        return self.values[expr]

    def _evaluate(self, expr: Expr) -> Vectors:
        if expr.op == "literal":
            return self.vectors(expr.dtype, [""] * len(self.cells)).constant(expr.value)
        if expr.op == "load":
            read = self._count if expr.value.buffer is COUNTER else self._read
            dtype = memory.in_memory(expr.dtype)
            return cast(
                self.vectors(dtype, [read(expr.value, dtype, cell) for cell in self.cells]),
                expr.dtype,
            )
        args = [self(arg) for arg in expr.args]
        return cast(args[0], expr.dtype) if expr.op == "cast" else OPERATIONS[expr.op](*args)

    def _read(self, access: Access, dtype: DType, cell: Cell) -> str:
        if access.lookup and access.lookup.source.strides[self.axis]:
            pointers = [
                self.place.address(access, cell.position, self.axis, lane)
                for lane in range(cell.lanes)
            ]
            return memory.read_lanes(self.function, dtype, self.width, pointers)
        pointer = self.place.address(access, cell.position)
        return memory.read(
            self.function, dtype, self.width, cell.lanes, pointer, access.strides[self.axis]
        )

    def _count(self, access: Access, dtype: DType, cell: Cell) -> str:
        kind = scalar_type(dtype)
        first = self.function.value(
            f"ptrtoint ptr {self.place.address(access, cell.position)} to {kind}"
        )
        steps = constant_vector(
            kind, [lane * access.strides[self.axis] for lane in range(self.width)]
        )
        return self.function.value(
            f"add {steps}, {memory.splat(self.function, dtype, self.width, first)}"
        )

    def store(self, stores: Sequence[Store]) -> None:
        """Everything is read before anything is written, so a result may replace an argument."""
        checks = [(s, self(s.value.args[0])) for s in stores if s.value.op == "require"]
        reported = [[self(arg) for arg in store.value.args[1:]] for store, _ in checks]
        values = [
            (store.access, cast(self(store.value), memory.in_memory(store.value.dtype)))
            for store in stores
            if store.value.op != "require"
        ]
        for access, value in values:
            for cell, name in zip(self.cells, value.names):
                pointer, stride = (
                    self.place.address(access, cell.position),
                    access.strides[self.axis],
                )
                memory.write(
                    self.function, value.dtype, self.width, cell.lanes, pointer, stride, name
                )
        for (store, ok), (value, position) in zip(checks, reported):
            counts = [cell.lanes for cell in self.cells]
            report_failure(
                self.place.pointers[store.access], store.value.value, ok, value, position, counts
            )
