"""The graph that every engine consumes. `primitives.py` lists what its nodes can do."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeAlias

from typing_extensions import TypeVar

from typednn.core.annotations import DType, Shape
from typednn.core.errors import TraceError

# For each argument and then the result, a label for each axis, as in einsum.
Labels: TypeAlias = list[Sequence[Hashable]]


class Primitive:
    """What a node does. The fields of a subclass are its attributes."""

    name: str
    is_view: ClassVar[bool] = False
    adds_up: ClassVar[bool] = False  # whether it is a sum over the axes that its result lacks
    has_items: ClassVar[bool] = False  # whether it has several results
    has_state = False  # whether the reverse walk learns a next value of state from it

    def run(self, node: "Node", *args: Any) -> Any:
        """What it means, in NumPy."""
        raise NotImplementedError

    def labels(self, node: "Node") -> Labels | None:
        """How its axes map. Along those with one label, a part of the result needs only that part
        of each argument. None, for an axis or for them all, promises nothing."""
        return None

    def elements(self, node: "Node") -> int:
        """Its cost: the elements that it passes over."""
        return 0 if self.is_view else node.size

    def arithmetic(self, node: "Node") -> int:
        """Its further cost, in multiply-adds."""
        return 0

    def item_forms(self, node: "Node") -> list[tuple[Shape, DType]]:
        """Of its results, if it `has_items`."""
        raise NotImplementedError

    def sources(self, node: "Node") -> Sequence["Node"]:
        """The arguments that its gradient can reach."""
        return node.args

    def gradients(self, back: Any) -> list[Any]:
        """Those of its arguments. `typednn/derive` fills this in, and the next."""
        raise TraceError(f"typednn has no gradient for {self.name}")

    def batched(self, batch: Any) -> Any:
        """Its result for many examples at once."""
        raise TraceError(f"typednn cannot map {self.name} over examples")


Op = TypeVar("Op", bound=Primitive, default=Primitive, covariant=True)


@dataclass(eq=False, slots=True, repr=False)
class Node(Generic[Op]):
    op: Op
    args: tuple["Node", ...]
    shape: Shape  # in a graph from `open.py`, some sizes are `OpenSize`
    dtype: DType
    note: Any = None  # where it came from, for a printed trace
    value: Any = None  # while a gradient is taken and nothing is compiled
    is_active: bool = False  # whether it depends on what is being differentiated

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def arithmetic(self) -> int:
        return self.op.arithmetic(self)

    @property
    def can_have_gradient(self) -> bool:
        return self.dtype.kind == "f" or self.op.has_items

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.dtype}{list(self.shape)}>"


@dataclass(eq=False)
class Graph:
    """`nodes` are in the order that they ran, and do not include the inputs."""

    inputs: list[Node]
    nodes: list[Node]
    outputs: list[Node]


class _Input(Primitive):
    name = "input"


def placeholder(shape: Shape, dtype: DType) -> Node:
    """An input of a graph."""
    return Node(_Input(), (), shape, dtype)
