"""Collects the nodes and constants of an ONNX graph. A value is known by its name."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike
from onnx import GraphProto, NodeProto, ValueInfoProto, helper, numpy_helper

from typednn.core.annotations import Array
from typednn.core.errors import TraceError
from typednn.graph.node import Node
from typednn.graph.sizes import OpenSize, Size, named, terms_of


def refuse(node: Node, what: str) -> NoReturn:
    raise TraceError(f"cannot export {what} to ONNX{node.note or ''}")


def element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def described(name: str, node: Node) -> ValueInfoProto:
    def label(size: Size) -> int | str | None:
        if not isinstance(size, OpenSize):
            return size
        return next((x for names, _ in size.terms for x in names if size == named(x)), None)

    return helper.make_tensor_value_info(name, element_type(node.dtype), [*map(label, node.shape)])


class Builder:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.checks: list[str] = []  # int64 zeros, which fail to be computed if a check fails
        self.constants: dict[str, Array] = {}
        self._counter = itertools.count()
        self._lengths: dict[str, str] = {}

    def fresh(self, stem: str) -> str:
        return f"{stem}_{next(self._counter)}"

    def op(self, kind: str, *inputs: str, output: str = "", label: str = "", **attrs: Any) -> str:
        output = output or self.fresh(kind.lower())
        self.nodes.append(helper.make_node(kind, inputs, [output], label + output, **attrs))
        return output

    def constant(self, value: Any, name: str = "") -> str:
        name = name or self.fresh("constant")
        self.constants[name] = np.asarray(value)
        return name

    def cast(self, x: str, source: DTypeLike, target: DTypeLike) -> str:
        if np.dtype(source) == np.dtype(target):
            return x
        if x in self.constants:
            return self.constant(self.constants[x].astype(target))
        return self.op("Cast", x, to=element_type(target))

    def transpose(self, x: str, axes: Sequence[int]) -> str:
        if x in self.constants:  # many runtimes want a convolution's weight as a constant
            return self.constant(self.constants[x].transpose(axes), self.fresh(x))
        return self.op("Transpose", x, perm=list(axes))

    def reshape(self, x: str, shape: Sequence[Size]) -> str:
        known = [n for n in shape if not isinstance(n, OpenSize)]
        if x in self.constants and len(known) == len(shape):
            return self.constant(self.constants[x].reshape(known), self.fresh(x))
        if len(known) == len(shape) - 1 and all(known):
            shape = [-1 if isinstance(n, OpenSize) else n for n in shape]
        return self.op("Reshape", x, self.sizes(shape), allowzero=int(-1 not in shape))

    def expand(self, x: str, shape: Sequence[Size]) -> str:
        return self.op("Expand", x, self.sizes(shape))

    def read_length(self, name: str, x: str, axis: int) -> None:
        """Say which input has the open size of this name."""
        self._lengths[name] = self.op("Shape", x, start=axis, end=axis + 1)

    def sizes(self, sizes: Sequence[Size]) -> str:
        """A vector of int64, worked out at run time where a size is open."""
        if not any(isinstance(size, OpenSize) for size in sizes):
            return self.constant(np.array(sizes, np.int64))
        return self.op("Concat", *map(self._size, sizes), axis=0)

    def _size(self, size: Size) -> str:
        def term(names: tuple[str, ...], factor: int) -> str:
            factors = [self._lengths[name] for name in names]
            factors += [self.sizes([factor])] if factor != 1 or not names else []
            return functools.reduce(functools.partial(self.op, "Mul"), factors)

        terms = itertools.starmap(term, terms_of(size))
        return functools.reduce(functools.partial(self.op, "Add"), terms)

    def after_checks(self, x: str) -> str:
        """`x`, made to depend on the checks so that no runtime drops them."""
        if not self.checks:
            return x
        shape = self.op("Add", self.op("Shape", x), self.all_checks())
        return self.op("Reshape", x, shape, allowzero=1)

    def all_checks(self) -> str:
        total, *others = self.checks
        for check in others:
            total = self.op("Add", total, check)
        return total

    @contextlib.contextmanager
    def subgraph(self) -> Iterator[list[NodeProto]]:
        """Gives the list that nodes go to meanwhile. They may read every value from outside."""
        outer = self.nodes, self.checks
        self.nodes, self.checks = [], []
        yield self.nodes
        self.nodes, self.checks = outer

    def graph(
        self, name: str, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]
    ) -> GraphProto:
        live, nodes = {output.name for output in outputs}, []
        for node in reversed(self.nodes):
            if live.intersection(node.output):
                live.update(_reads(node))
                nodes.append(node)
        stored = [numpy_helper.from_array(x, k) for k, x in self.constants.items() if k in live]
        return helper.make_graph(nodes[::-1], name, inputs, outputs, stored)


def _reads(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)
