"""Vector registers with Python's operators. An operation on several registers is written for each
in turn, which interleaves their chains of dependent instructions."""

import functools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from typednn.core.annotations import DType
from typednn.engines.native.emit.text import Function

BOOL = np.dtype(bool)
_PREDICATES = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


@functools.cache
def scalar_type(dtype: DType) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def scalar_constant(value: Any, dtype: DType) -> str:
    if dtype.kind != "f":
        return str(int(value))
    # LLVM spells every float as the bits of a double.
    return "0x" + struct.pack(">d", float(dtype.type(value))).hex()


def constant_vector(kind: str, values: Sequence[object]) -> str:
    return f"<{len(values)} x {kind}> <{', '.join(f'{kind} {value}' for value in values)}>"


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


class Vectors:
    __slots__ = ("dtype", "function", "literal", "names", "width")

    def __init__(
        self, function: Function, dtype: DType, width: int, names: list[str], literal: Any = None
    ) -> None:
        self.function, self.dtype, self.width, self.names = function, dtype, width, names
        self.literal = literal  # the value in every lane, if that is known

    @property
    def type(self) -> str:
        return f"<{self.width} x {scalar_type(self.dtype)}>"

    @property
    def suffix(self) -> str:
        """How intrinsics' names spell the type."""
        bits = 8 * self.dtype.itemsize
        return f"v{self.width}{'f' if self.dtype.kind == 'f' else 'i'}{bits}"

    def like(self, names: list[str], dtype: DType | None = None) -> "Vectors":
        return Vectors(self.function, dtype or self.dtype, self.width, names)

    def constant(self, value: Any, dtype: DType | None = None) -> "Vectors":
        if isinstance(value, Vectors):
            return value
        dtype = dtype or self.dtype
        name = f"splat ({scalar_type(dtype)} {scalar_constant(value, dtype)})"
        return Vectors(self.function, dtype, self.width, [name] * len(self.names), value)

    def binary(self, instruction: str, other: Any, dtype: DType | None = None) -> "Vectors":
        kind, value = self.type, self.function.value
        pairs = zip(self.names, self.constant(other).names)
        return self.like([value(f"{instruction} {kind} {a}, {b}") for a, b in pairs], dtype)

    def arithmetic(self, instruction: str, other: Any) -> "Vectors":
        return self.binary("f" * (self.dtype.kind == "f") + instruction, other)

    def intrinsic(self, name: str, *others: Any) -> "Vectors":
        kind, callee = self.type, f"llvm.{name}.{self.suffix}"
        rows = zip(self.names, *(self.constant(other).names for other in others))
        return self.like(
            [
                self.function.call(kind, callee, *[f"{kind} {x}" for x in row], pure=True)
                for row in rows
            ]
        )

    def converted(self, instruction: str, dtype: Any) -> "Vectors":
        result = self.like([], np.dtype(dtype))
        result.names = [
            self.function.value(f"{instruction} {self.type} {x} to {result.type}")
            for x in self.names
        ]
        return result

    def compare(self, symbol: str, other: Any) -> "Vectors":
        if self.dtype.kind == "f":
            return self.binary(
                "fcmp " + {"==": "oeq", "!=": "une"}.get(symbol, f"o{_PREDICATES.get(symbol)}"),
                other,
                BOOL,
            )
        sign = "s" if self.dtype.kind == "i" else "u"
        return self.binary(
            "icmp " + {"==": "eq", "!=": "ne"}.get(symbol, f"{sign}{_PREDICATES.get(symbol)}"),
            other,
            BOOL,
        )

    def select(self, if_true: Any, if_false: Any) -> "Vectors":
        """`self` is the condition. One of the two must be vectors."""
        typical: Vectors = if_true if isinstance(if_true, Vectors) else if_false
        mask, kind = self.type, typical.type
        rows = zip(self.names, typical.constant(if_true).names, typical.constant(if_false).names)
        return typical.like(
            [self.function.value(f"select {mask} {c}, {kind} {a}, {kind} {b}") for c, a, b in rows]
        )

    def fma(self, factor: Any, term: Any) -> "Vectors":
        return (
            self.intrinsic("fmuladd", factor, term)
            if self.dtype.kind == "f"
            else self * factor + term
        )

    def __add__(self, other: Any) -> "Vectors":
        return self.arithmetic("add", other)

    def __sub__(self, other: Any) -> "Vectors":
        return self.arithmetic("sub", other)

    def __mul__(self, other: Any) -> "Vectors":
        return self.arithmetic("mul", other)

    def __truediv__(self, other: Any) -> "Vectors":
        return self.binary("fdiv", other)

    def __neg__(self) -> "Vectors":
        if self.dtype.kind != "f":
            return self.constant(0) - self
        return self.like([self.function.value(f"fneg {self.type} {x}") for x in self.names])

    def __and__(self, other: Any) -> "Vectors":
        return self.binary("and", other)

    def __or__(self, other: Any) -> "Vectors":
        return self.binary("or", other)

    def __xor__(self, other: Any) -> "Vectors":
        return self.binary("xor", other)

    def __lt__(self, other: Any) -> "Vectors":
        return self.compare("<", other)

    def __gt__(self, other: Any) -> "Vectors":
        return self.compare(">", other)


def shuffle(
    function: Function, dtype: DType, width: int, a: str, b: str, lanes: Sequence[int]
) -> str:
    """These lanes of `a` followed by `b`, which each have `width`."""
    kind = f"<{width} x {scalar_type(dtype)}>"
    return function.value(f"shufflevector {kind} {a}, {kind} {b}, {constant_vector('i32', lanes)}")
