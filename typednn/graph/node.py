"""The graph that every engine consumes.

| op | arguments | attributes |
|---|---|---|
| input | | |
| constant | | value |
| positions | | |
| those in `ELEMENTWISE` | of one dtype, broadcast as in NumPy | |
| where | condition, if true, if false | |
| cast | x | |
| those in `REDUCTIONS` | x | axes, keepdims |
| einsum | a, b | labels: those of a, b and the result |
| reshape, broadcast | x | |
| transpose | x | axes |
| slice | x | starts, steps |
| pad | x | widths, value |
| concatenate | any number | axis |
| take, take_along_axis | x, indices | axis |
| scatter | x, 1-d indices of rows, values | adds: else the last value for a row wins |
| require | ok, and perhaps a value of the same shape | message, error: the class to raise |
| scan | carries, inputs by time, what the body captured | body, carries, scanned, reverse |
| item | a scan | index: among its last carries, then its stacked outputs |
| those in `WINDOWED` | as in `typednn.ops` | their keyword arguments |

Indices are int64, and not negative. A `require` before them checks their range, but an engine that
carries on after a failed `require` must clamp them.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from typednn.core.annotations import DType, Shape

COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})
ELEMENTWISE = COMPARISONS | frozenset(
    """add subtract multiply divide floor_divide remainder power negative absolute maximum minimum
    bitwise_and bitwise_or bitwise_xor invert left_shift right_shift floor ceil rint copysign
    sqrt exp expm1 log log1p tanh erf sin cos tan arcsin arccos arctan arctan2 sinh cosh
    arcsinh arccosh arctanh""".split()  # noqa: SIM905
)
REDUCTIONS = frozenset({"sum", "prod", "max", "min", "argmax", "argmin"})
VIEWS = frozenset({"reshape", "transpose", "slice", "broadcast"})
WINDOWED = frozenset(
    {"conv2d", "conv2d_weight_grad", "conv2d_input_grad"}
    | {"max_pool2d", "max_pool2d_grad", "sum_pool2d", "sum_pool2d_grad"}
)


@dataclass(eq=False, slots=True, repr=False)
class Node:
    op: str
    args: tuple["Node", ...]
    shape: Shape
    dtype: DType
    attrs: Mapping[str, Any] = field(default_factory=dict)
    note: Any = None  # where it came from, for a printed trace

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}{list(self.shape)}>"


def slice_key(node: Node) -> tuple[slice, ...]:
    """What a `slice` node indexes its argument with."""
    key = []
    for start, step, count in zip(node.attrs["starts"], node.attrs["steps"], node.shape):
        stop = start + step * count
        key.append(slice(start, stop if stop >= 0 else None, step))
    return tuple(key)


@dataclass(eq=False)
class Graph:
    """`nodes` are in the order that they ran, and do not include the inputs."""

    inputs: list[Node]
    nodes: list[Node]
    outputs: list[Node]
