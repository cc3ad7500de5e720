"""The table of primitives: one entry for each, with its attributes, meaning, axes and cost.

Indices are int64, and not negative. A `Require` before them checks their range, but an engine that
carries on after a failed check must clamp them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar, dataclass_transform

import numpy as np

from typednn.core.annotations import Array, DType, Shape
from typednn.graph.evaluate import evaluate
from typednn.graph.node import Graph, Labels, Node, Primitive
from typednn.graph.sizes import Size
from typednn.ops import convolution, pooling
from typednn.ops.require import requirement_error
from typednn.ops.special import erf
from typednn.ops.window import Pair, Window

T = TypeVar("T")
Entry = TypeVar("Entry", bound=type[Primitive])

PRIMITIVES: dict[str, type[Primitive]] = {}


@dataclass_transform(eq_default=False)
def entry(*names: str) -> Callable[[Entry], Entry]:
    """A family of primitives has several names, and a field `name`. A base class has none."""

    def enter(cls: Entry) -> Entry:
        if len(names) == 1:
            cls.name = names[0]
        PRIMITIVES.update(dict.fromkeys(names, cls))
        dataclass(eq=False)(cls)
        return cls

    return enter


def names_of(kind: type[Primitive]) -> list[str]:
    return [name for name, cls in PRIMITIVES.items() if cls is kind]


def _broadcast_labels(node: Node) -> Labels:
    rank = len(node.shape)
    return [
        [a if n == node.shape[a] else None for a, n in enumerate(x.shape, rank - len(x.shape))]
        for x in (*node.args, node)
    ]


def _labels_apart_from(node: Node, *touched: int) -> Labels:
    """For what leaves alone the other axes, as far as their sizes stay."""
    pairs = enumerate(zip(node.args[0].shape, node.shape))
    return [[a if m == n and a not in touched else None for a, (m, n) in pairs]] * (
        len(node.args) + 1
    )


@entry("constant")
class Constant(Primitive):
    value: Array

    def run(self, node: Node, *args: Any) -> Any:
        return self.value

    def elements(self, node: Node) -> int:
        return 0


@entry("positions")
class Positions(Primitive):
    """0, 1, 2, ... in C order."""

    def run(self, node: Node, *args: Any) -> Any:
        return np.arange(node.size, dtype=node.dtype).reshape(node.shape)


@entry("size")
class SizeOf(Primitive):
    """An open size, as a number to compute with."""

    size: Size

    def run(self, node: Node, *args: Any) -> Any:
        return node.dtype.type(self.size)


COMPARISONS = "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"


@entry(
    *COMPARISONS,
    *"""where cast add subtract multiply divide floor_divide remainder power negative absolute
    maximum minimum bitwise_and bitwise_or bitwise_xor invert left_shift right_shift floor ceil rint
    copysign sqrt exp expm1 log log1p tanh erf sin cos tan arcsin arccos arctan arctan2 sinh cosh
    arcsinh arccosh arctanh""".split(),  # noqa: SIM905
)
class Elementwise(Primitive):
    """The arguments broadcast as in NumPy. They have one dtype, but for a `where`'s condition."""

    name: str

    def run(self, node: Node, *args: Any) -> Any:
        if self.name == "cast":
            return args[0].astype(node.dtype)
        return (erf if self.name == "erf" else getattr(np, self.name))(*args)

    def labels(self, node: Node) -> Labels:
        return _broadcast_labels(node)

    def elements(self, node: Node) -> int:
        return node.size * (10 if self.name == "erf" else 1)  # the terms of its polynomial


@entry("sum", "prod", "max", "min", "argmax", "argmin")
class Reduce(Primitive):
    name: str
    axes: tuple[int, ...]
    keepdims: bool

    @property
    def adds_up(self) -> bool:  # type: ignore[override]
        return self.name == "sum"

    def run(self, node: Node, *args: Any) -> Any:
        axis = self.axes[0] if self.name.startswith("arg") else self.axes
        return getattr(np, self.name)(args[0], axis, keepdims=self.keepdims).astype(node.dtype)

    def labels(self, node: Node) -> Labels:
        axes = range(len(node.args[0].shape))
        kept = [None if a in self.axes else a for a in axes]
        return [axes, kept if self.keepdims else [a for a in kept if a is not None]]

    def elements(self, node: Node) -> int:
        return node.args[0].size


@entry("einsum")
class Einsum(Primitive):
    letters: tuple[str, str, str]  # of its two arguments and its result
    spelling: str  # how the user wrote it
    adds_up = True

    def run(self, node: Node, *args: Any) -> Any:
        return np.einsum("{},{}->{}".format(*self.letters), *args, optimize=True)

    def labels(self, node: Node) -> Labels:
        return list(self.letters)

    def arithmetic(self, node: Node) -> int:
        pairs = (pair for x, own in zip(node.args, self.letters) for pair in zip(own, x.shape))
        return math.prod(dict(pairs).values())


@entry("reshape")
class Reshape(Primitive):
    """Its axes split and merge, which labels cannot say: `cuts.py` follows them by size."""

    is_view = True

    def run(self, node: Node, *args: Any) -> Any:
        return args[0].reshape(node.shape)


@entry("broadcast")
class Broadcast(Primitive):
    is_view = True

    def run(self, node: Node, *args: Any) -> Any:
        return np.broadcast_to(args[0], node.shape)

    def labels(self, node: Node) -> Labels:
        return _broadcast_labels(node)


@entry("transpose")
class Transpose(Primitive):
    axes: tuple[int, ...]
    is_view = True

    def run(self, node: Node, *args: Any) -> Any:
        return args[0].transpose(self.axes)

    def labels(self, node: Node) -> Labels:
        return [range(len(self.axes)), self.axes]


@entry("slice")
class Slice(Primitive):
    starts: tuple[int, ...]
    steps: tuple[int, ...]
    is_view = True

    def run(self, node: Node, *args: Any) -> Any:
        stops = [start + step * n for start, step, n in zip(self.starts, self.steps, node.shape)]
        key = map(slice, self.starts, [stop if stop >= 0 else None for stop in stops], self.steps)
        return args[0][tuple(key)]

    def labels(self, node: Node) -> Labels:
        return _labels_apart_from(node, *(a for a, step in enumerate(self.steps) if step != 1))


@entry("pad")
class Pad(Primitive):
    widths: tuple[tuple[int, int], ...]
    value: Array

    def run(self, node: Node, *args: Any) -> Any:
        return np.pad(args[0], self.widths, constant_values=self.value) if node.shape else args[0]

    def labels(self, node: Node) -> Labels:
        return _labels_apart_from(node)


@entry()
class AlongAxis(Primitive):
    axis: int

    def labels(self, node: Node) -> Labels:
        return _labels_apart_from(node, self.axis)


@entry("concatenate")
class Concatenate(AlongAxis):
    def run(self, node: Node, *args: Any) -> Any:
        return np.concatenate(args, self.axis)


@entry("sort", "argsort")
class Sort(AlongAxis):
    name: str
    stable: bool

    def run(self, node: Node, *args: Any) -> Any:
        return getattr(np, self.name)(args[0], self.axis, stable=self.stable)


@entry("take")
class Take(Primitive):
    """Of an array, by indices."""

    axis: int

    def run(self, node: Node, *args: Any) -> Any:
        return np.take(args[0], args[1], self.axis)

    def labels(self, node: Node) -> Labels:
        before, after = range(self.axis), range(self.axis + 1, len(node.args[0].shape))
        chosen = [f"index {a}" for a in range(len(node.args[1].shape))]
        return [[*before, None, *after], chosen, [*before, *chosen, *after]]


@entry("take_along_axis")
class TakeAlongAxis(AlongAxis):
    def run(self, node: Node, *args: Any) -> Any:
        return np.take_along_axis(args[0], args[1], self.axis)


@entry("scatter")
class Scatter(Primitive):
    """Of an array, the 1-d indices of some of its rows, and values for those."""

    combine: str  # "add", "maximum" or "minimum"; or nothing, and the last value for a row wins

    def run(self, node: Node, *args: Any) -> Any:
        result, rows, values = args[0].copy(), *args[1:]
        if self.combine:
            getattr(np, self.combine).at(result, rows, values)
        else:
            result[rows] = values
        return result


@entry("solve", "cholesky", "det_sign", "log_abs_det")
class Matrix(Primitive):
    """Of square matrices along the last two axes; `solve` also of as many right-hand matrices."""

    name: str

    def run(self, node: Node, *args: Any) -> Any:
        if self.name in ("solve", "cholesky"):
            return getattr(np.linalg, self.name)(*args)
        return np.linalg.slogdet(args[0])[self.name == "log_abs_det"]

    def labels(self, node: Node) -> Labels:
        batch = range(len(node.args[0].shape) - 2)
        return [[*batch, None, None][: len(x.shape)] for x in (*node.args, node)]

    def elements(self, node: Node) -> int:
        return 0  # no engine is quicker at it than NumPy


@entry("require")
class Require(Primitive):
    """Of a condition, and perhaps values of its shape for the message."""

    message: str
    error: type[Exception]
    adds_up = True

    def run(self, node: Node, *args: Any) -> Any:
        ok, *values = map(np.asarray, args)
        if not ok.all():
            raise self.failure(values[0][~ok][0] if values else None)

    def failure(self, value: object) -> Exception:
        return self.error(*requirement_error(self.message, value).args)

    def failure_from_bits(self, node: Node, bits: np.integer) -> Exception:
        """For an engine that reports the value as an integer with its bits."""
        dtypes = [value.dtype for value in node.args[1:]]
        return self.failure(next((bits.astype(f"u{x.itemsize}").view(x) for x in dtypes), None))

    def labels(self, node: Node) -> Labels:
        return [*[range(len(arg.shape)) for arg in node.args], ()]


class ScanParts(NamedTuple, Generic[T]):
    carries: list[T]
    by_time: list[T]
    fixed: list[T]  # what the body reads from outside


@entry("scan")
class Scan(Primitive):
    """The body's outputs, like its own `Item`s, are the carries and then what is stacked."""

    body: Graph
    carries: int
    scanned: int
    reverse: bool
    has_items = True

    @property
    def has_state(self) -> bool:  # type: ignore[override]
        return any(node.op.has_state for node in self.body.nodes)

    def item_forms(self, node: Node) -> list[tuple[Shape, DType]]:
        stacked = [()] * self.carries + [(self.steps(node),)] * len(self.body.outputs)
        return [(time + x.shape, x.dtype) for time, x in zip(stacked, self.body.outputs)]

    def parts(self, args: Sequence[T]) -> ScanParts[T]:
        """Of its arguments, of the body's inputs, or of anything that goes with those."""
        items, stop = list(args), self.carries + self.scanned
        return ScanParts(items[: self.carries], items[self.carries : stop], items[stop:])

    def steps(self, node: Node) -> int:
        return self.parts(node.args).by_time[0].shape[0]

    def run(self, node: Node, *args: Any) -> Any:
        (carries, by_time, fixed), steps = self.parts(args), self.steps(node)
        stacks = [np.empty((steps, *x.shape), x.dtype) for x in self.body.outputs[self.carries :]]
        for t in range(steps)[:: -1 if self.reverse else 1]:
            results = evaluate(self.body, [*carries, *(x[t] for x in by_time), *fixed])
            carries = results[: self.carries]
            for stack, row in zip(stacks, results[self.carries :]):
                stack[t] = row
        return carries + stacks

    def elements(self, node: Node) -> int:
        return self.steps(node) * sum(x.op.elements(x) for x in self.body.nodes)

    def arithmetic(self, node: Node) -> int:
        return self.steps(node) * sum(x.arithmetic for x in self.body.nodes)


# From the outputs' gradients, the outputs, the sources and the extras, to the sources' gradients.
PullBack: TypeAlias = Any


@entry("custom")
class Custom(Primitive):
    """Of outputs, their sources, and extras. It gives the outputs as they are, but their gradients
    go to the sources as `pull_back` says. It exists only while a gradient is taken."""

    pull_back: PullBack  # which compares by value
    outputs: int
    inputs: int  # the number of sources
    has_state: bool = False
    has_items = True

    def parts(self, args: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
        items, stop = list(args), self.outputs + self.inputs
        return items[: self.outputs], items[self.outputs : stop], items[stop:]

    def run(self, node: Node, *args: Any) -> Any:
        return self.parts(args)[0]

    def item_forms(self, node: Node) -> list[tuple[Shape, DType]]:
        return [(x.shape, x.dtype) for x in self.parts(node.args)[0]]

    def sources(self, node: Node) -> Sequence[Node]:
        return self.parts(node.args)[1]


@entry("item")
class Item(Primitive):
    """One of the results of a node that has several."""

    index: int

    def run(self, node: Node, *args: Any) -> Any:
        return args[0][self.index]


# Among the arguments and then the result, the places of the weight and of what the windows give.
_CONVOLUTIONS = {"conv2d": (1, 2), "conv2d_input_grad": (1, 0), "conv2d_weight_grad": (2, 1)}


@entry(*_CONVOLUTIONS, "max_pool2d", "max_pool2d_grad", "sum_pool2d", "sum_pool2d_grad")
class Windowed(Primitive):
    """The function of this name in `typednn.ops`, with those keywords that it takes."""

    name: str
    window: Window
    groups: int | None = None
    input_size: Pair | None = None

    @property
    def options(self) -> dict[str, Any]:
        return {key: x for key, x in vars(self).items() if key != "name" and x is not None}

    @property
    def adds_up(self) -> bool:  # type: ignore[override]
        return self.name == "conv2d_weight_grad"

    def run(self, node: Node, *args: Any) -> Any:
        module = convolution if self.name in _CONVOLUTIONS else pooling
        return getattr(module, self.name)(*args, **self.options)

    def labels(self, node: Node) -> Labels:
        weight, _ = _CONVOLUTIONS.get(self.name, (None, None))
        return [[None if i == weight else 0, None, None, None] for i in range(len(node.args) + 1)]

    def elements(self, node: Node) -> int:
        return node.size * math.prod(self.window.size)

    def arithmetic(self, node: Node) -> int:
        if self.name not in _CONVOLUTIONS:
            return 0
        weight, outputs = ((*node.args, node)[i] for i in _CONVOLUTIONS[self.name])
        return outputs.size * math.prod(weight.shape[:3])
