"""What a plan is made of: kernels, which are loop nests over strided memory, and loops of them."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from typednn.core.annotations import Array, DType, Shape
from typednn.graph.node import Node


@dataclass(eq=False)
class Buffer:
    """Temporary memory, unless it has a `slot` among the arguments and results, or `data`."""

    size: int
    dtype: DType
    depth: int = 0  # of the loop in which it is written
    slot: int | None = None
    data: Array | None = None

    @property
    def is_temporary(self) -> bool:
        return self.slot is None and self.data is None and self not in (COUNTER, STATUS)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


COUNTER = Buffer(0, np.dtype(np.uint8))  # no memory: each element holds its own index
STATUS = Buffer(0, np.dtype(np.uint8))  # where a failed check is reported


@dataclass(eq=False)
class Variable:
    """The counter of a loop."""

    depth: int


TASK = Variable(1)  # which of the parallel tasks is running
TURN = Variable(1)  # how many turns of a shared loop this task has had


class Lookup(NamedTuple):
    """A further offset: an index read from memory, clamped to [0, limit), times a stride."""

    source: "Access"
    stride: int
    limit: int


class Access(NamedTuple):
    """The element `offset + strides · position + moves · loop counters` of a buffer."""

    buffer: Buffer
    offset: int
    strides: Shape
    moves: tuple[tuple[Variable, int], ...] = ()
    lookup: Lookup | None = None

    def parts(self) -> tuple["Access", ...]:
        return (self,) if self.lookup is None else (self, self.lookup.source)

    def mapped(self, change: "Change") -> "Access":
        if self.lookup is None:
            return change(self)
        return change(self)._replace(lookup=self.lookup._replace(source=change(self.lookup.source)))

    def with_strides(self, strides: Iterable[int]) -> "Access":
        return Access(self.buffer, self.offset, tuple(strides), self.moves, self.lookup)

    def shifted(self, axis: int, start: int, by: Variable | None = None, step: int = 0) -> "Access":
        """Starting at `start + by * step` along one axis."""
        stride = self.strides[axis]
        moves = self.moves + ((by, stride * step),) if by and stride else self.moves
        return self._replace(offset=self.offset + start * stride, moves=moves)

    def distance(self, position: Sequence[int]) -> int:
        return sum([stride * index for stride, index in zip(self.strides, position)])

    def footprint(self, shape: Shape) -> int:
        """How many elements it reads, counting overlaps twice."""
        return math.prod(n for axis, n in enumerate(shape) if self.varies_along(axis))

    def varies_along(self, axis: int) -> bool:
        return bool(self.strides[axis] or (self.lookup and self.lookup.source.strides[axis]))


Change: TypeAlias = Callable[[Access], Access]


class Expr:
    """A value at each position of a kernel.

    Besides the graph's element-wise operations, `op` may be "load" of the access in `value`,
    "literal", "fma", "reduce" by the operation in `value`, "require" or "numpy".
    """

    __slots__ = ("args", "dtype", "op", "value")

    def __init__(self, op: str, args: tuple["Expr", ...], dtype: DType, value: Any = None) -> None:
        self.op, self.args, self.dtype, self.value = op, args, dtype, value


def load(access: Access, dtype: DType | None = None) -> Expr:
    return Expr("load", (), dtype or access.buffer.dtype, access)


def terms(roots: Iterable[Expr], *, into_reductions: bool = True) -> list[Expr]:
    """Each distinct part of some expressions, arguments first."""
    found: dict[Expr, None] = {}

    def visit(expr: Expr) -> None:
        if expr not in found:
            if into_reductions or expr.op != "reduce":
                for arg in expr.args:
                    visit(arg)
            found[expr] = None

    for root in roots:
        visit(root)
    return list(found)


def loads_in(exprs: Iterable[Expr]) -> list[Access]:
    return list(dict.fromkeys(expr.value for expr in exprs if expr.op == "load"))


def rewrite(roots: Sequence[Expr], new_load: Callable[[Expr], Expr]) -> list[Expr]:
    new: dict[Expr, Expr] = {}
    for expr in terms(roots):
        if expr.args:
            new[expr] = Expr(
                expr.op, tuple([new[arg] for arg in expr.args]), expr.dtype, expr.value
            )
        else:
            new[expr] = new_load(expr) if expr.op == "load" else expr
    return [new[root] for root in roots]


def move(roots: Sequence[Expr], change: Change) -> list[Expr]:
    return rewrite(roots, lambda expr: load(expr.value.mapped(change), expr.dtype))


_CYCLES = {"load": 0.5, "literal": 0, "reduce": 0, "divide": 5, "sqrt": 8, "exp": 14, "expm1": 14}
_CYCLES |= {"log": 25, "log1p": 32, "tanh": 20, "erf": 18, "remainder": 100, "floor_divide": 100}
_CYCLES |= {"sin": 30, "cos": 30, "power": 100, "numpy": 200}
LIBRARY_CALLS = {"arctan2": "atan2"} | {
    name: name.replace("arc", "a")
    for name in "tan sinh cosh arcsin arccos arctan arcsinh arccosh arctanh".split()  # noqa: SIM905
}


def cycles(exprs: Iterable[Expr]) -> float:
    """Roughly what one vector of these terms costs."""
    return sum(400 if expr.op in LIBRARY_CALLS else _CYCLES.get(expr.op, 1) for expr in exprs)


class Store(NamedTuple):
    access: Access
    value: Expr


@dataclass(frozen=True, eq=False)
class Kernel:
    """For each position of the first `rank` axes, make the stores. Other axes are reduced.

    Vectors run along the last of those axes; with `across`, along the last reduced axis.
    """

    shape: Shape
    rank: int
    stores: tuple[Store, ...]
    across: bool = False
    transposes: bool = False  # it is a copy whose source is contiguous along the axis before last
    in_order: bool = False  # rows may collide, so they must run one after another
    in_numpy: Node | None = None  # which is run on the whole buffers of `accesses`, in C order

    @functools.cached_property
    def epilogue(self) -> list[Expr]:
        """The terms that are evaluated once for each result."""
        return terms((store.value for store in self.stores), into_reductions=False)

    @functools.cached_property
    def reduction(self) -> Expr | None:
        return next((expr for expr in self.epilogue if expr.op == "reduce"), None)

    @functools.cached_property
    def body(self) -> list[Expr]:
        """The terms that are evaluated inside the reduction."""
        return terms(self.reduction.args) if self.reduction else []

    @property
    def reuses_operands(self) -> bool:
        """Whether it is like a product of matrices, in which results share what they read."""
        axes = [axis for axis in range(self.rank) if self.shape[axis] > 1]
        loads = loads_in(self.body)
        return len(loads) == 2 and not all(a.varies_along(axis) for a in loads for axis in axes)

    @functools.cached_property
    def loads(self) -> list[Access]:
        return loads_in(self.body + self.epilogue)

    @functools.cached_property
    def accesses(self) -> list[Access]:
        whole = [*self.loads, *(store.access for store in self.stores)]
        return list(dict.fromkeys(part for access in whole for part in access.parts()))

    @functools.cached_property
    def reads(self) -> set[Buffer]:
        indices = [a.lookup.source for a in self.accesses if a.lookup]
        return {access.buffer for access in self.loads + indices}

    @functools.cached_property
    def writes(self) -> set[Buffer]:
        return {store.access.buffer for store in self.stores}

    def mapped(self, change: Change, **fields: Any) -> "Kernel":
        values = move([store.value for store in self.stores], change)
        stores = [Store(s.access.mapped(change), value) for s, value in zip(self.stores, values)]
        return replace(self, stores=tuple(stores), **fields)

    def merged(self) -> "Kernel":
        """The same, with as few axes as its strides allow."""
        kept: list[int] = []
        shape = list(self.shape)
        for axis, extent in enumerate(self.shape):
            if extent == 1:
                continue
            if (
                kept
                and (kept[-1] < self.rank) == (axis < self.rank)
                and all(a.strides[kept[-1]] == a.strides[axis] * extent for a in self.accesses)
            ):
                shape[axis] *= shape[kept.pop()]
            kept.append(axis)
        rank = sum(axis < self.rank for axis in kept)
        if rank and len(kept) == len(shape):
            return self
        unit = 0 if rank else 1  # a kernel always has an axis for its vectors
        return self.mapped(
            lambda access: access.with_strides([0] * unit + [access.strides[a] for a in kept]),
            shape=(1,) * unit + tuple(shape[axis] for axis in kept),
            rank=rank + unit,
        )

    def part(self, axis: int, start: int, count: int, by: Variable | None = None) -> "Kernel":
        """`count` positions along one axis, from `start + by * count`."""
        shape = (*self.shape[:axis], count, *self.shape[axis + 1 :])
        return self.mapped(lambda access: access.shifted(axis, start, by, count), shape=shape)


@dataclass(eq=False)
class Loop:
    """Runs `body` `count` times, then `tail` once. If it is `shared`, the tasks split that up.

    With `only_if`, it runs only when that boolean in memory is true.
    """

    variable: Variable
    count: int
    body: list["Statement"]
    tail: list["Statement"] = field(default_factory=list)
    shared: bool = False
    only_if: Buffer | None = None

    @property
    def reads(self) -> set[Buffer]:
        inside = {buffer for statement in self.body + self.tail for buffer in statement.reads}
        return inside | {self.only_if} if self.only_if else inside

    @property
    def writes(self) -> set[Buffer]:
        return {buffer for kernel in kernels([self]) for buffer in kernel.writes}

    def mapped(self, change: "Callable[[list[Statement]], list[Statement]]") -> "Loop":
        return replace(self, body=change(self.body), tail=change(self.tail))


Statement: TypeAlias = Kernel | Loop


def kernels(statements: Iterable[Statement]) -> Iterator[Kernel]:
    for statement in statements:
        if isinstance(statement, Kernel):
            yield statement
        else:
            yield from kernels(statement.body + statement.tail)


def dense(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def lanes_for(exprs: Iterable[Expr], vector_bytes: int) -> int:
    """A vector holds this many of the widest float among `exprs`."""
    return vector_bytes // max((e.dtype.itemsize for e in exprs if e.dtype.kind == "f"), default=4)
