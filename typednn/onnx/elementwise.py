"""Functions of each element: an ONNX operator, or else NumPy code in terms of those."""

from collections.abc import Callable
from typing import Any

import numpy as np

from typednn.graph.node import Node
from typednn.onnx.builder import Builder
from typednn.onnx.dtypes import compute, working_dtype

_OPERATORS = dict(
    pair.split(":")
    for pair in """add:Add subtract:Sub multiply:Mul divide:Div power:Pow negative:Neg absolute:Abs
    maximum:Max minimum:Min floor:Floor ceil:Ceil rint:Round sqrt:Sqrt exp:Exp log:Log tanh:Tanh
    erf:Erf sin:Sin cos:Cos tan:Tan arcsin:Asin arccos:Acos arctan:Atan sinh:Sinh cosh:Cosh
    arcsinh:Asinh arccosh:Acosh arctanh:Atanh bitwise_and:BitwiseAnd bitwise_or:BitwiseOr
    bitwise_xor:BitwiseXor invert:BitwiseNot""".split()  # noqa: SIM905
)
_LOGICAL = {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "invert": "Not"}
_COMPARISONS = {
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
}


def _log1p(x: Any) -> Any:
    """Goldberg's formula, whose quotient makes up for the rounding of 1 + x."""
    u = 1 + x
    return np.where((u == 1) | (u == np.inf), x, np.log(u) * (x / (u - 1)))


def _expm1(x: Any) -> Any:
    half = np.tanh(x / 2)
    return np.where(abs(x) < 0.5, 2 * half / (1 - half), np.exp(x) - 1)


def _has_minus(x: Any) -> Any:
    return (x < 0) | (1 / x < 0)


def _copysign(x: Any, sign: Any) -> Any:
    return abs(x) * (1 - 2 * _has_minus(sign).astype(x.dtype))


def _arctan2(y: Any, x: Any) -> Any:
    slope = np.where(abs(y) == abs(x), y != 0, abs(y / x))
    return np.copysign(np.where(_has_minus(x), np.pi - np.arctan(slope), np.arctan(slope)), y)


def _floor_divide(a: Any, b: Any) -> Any:
    below = a * 0 - (np.sign(a) * b < 0)
    return np.where(b == 0, a / b, np.where(np.isinf(b), below, np.rint((a - a % b) / b)))


_COMPOSED: dict[str, Callable[..., Any]] = {
    "not_equal": lambda a, b: ~np.equal(a, b),
    "log1p": _log1p,
    "expm1": _expm1,
    "copysign": _copysign,
    "arctan2": _arctan2,
    "floor_divide": _floor_divide,
}
_COMPOSED_FOR_INTEGERS: dict[str, Callable[..., Any]] = {
    "not_equal": _COMPOSED["not_equal"],
    "maximum": lambda a, b: np.where(a < b, b, a),
    "minimum": lambda a, b: np.where(a < b, a, b),
}


def composition(node: Node) -> Callable[..., Any] | None:
    """NumPy code that stands for the node, if ONNX has no operator for it."""
    on_floats = bool(node.args) and node.args[0].dtype.kind == "f"
    return (_COMPOSED if on_floats else _COMPOSED_FOR_INTEGERS).get(node.op.name)


def _operator(builder: Builder, node: Node, *args: str) -> str:
    if node.dtype.kind == "b" and node.op.name in _LOGICAL:
        return builder.op(_LOGICAL[node.op.name], *args)
    if node.op.name == "maximum" and _is_zero(builder.constants.get(args[1])):
        return builder.op("Relu", args[0])  # which runtimes fuse with what comes before
    return compute(builder, _OPERATORS[node.op.name], node, args)


def _is_zero(value: Any) -> bool:
    return value is not None and not value.shape and bool(value == 0)


def _comparison(builder: Builder, node: Node, *args: str) -> str:
    kind, dtype = _COMPARISONS[node.op.name], node.args[0].dtype
    return builder.op(kind, *(builder.cast(x, dtype, working_dtype(kind, dtype)) for x in args))


def _where(builder: Builder, node: Node, condition: str, *choices: str) -> str:
    dtype = working_dtype("Where", node.dtype)
    chosen = builder.op("Where", condition, *(builder.cast(x, node.dtype, dtype) for x in choices))
    return builder.cast(chosen, dtype, node.dtype)


def _division(builder: Builder, node: Node, a: str, b: str) -> str:
    """NumPy's remainder takes the divisor's sign, and an integer over zero gives zero."""
    op, dtype = builder.op, working_dtype("Mod", node.dtype)
    a, b = (builder.cast(x, node.dtype, dtype) for x in (a, b))
    zero = builder.constant(np.zeros((), dtype))
    if dtype.kind == "f":
        rest = op("Mod", a, b, fmod=1)
        opposed = op("Less", op("Mul", op("Sign", rest), b), zero)
        return op("Where", opposed, op("Add", rest, b), rest)
    by_zero = builder.cast(op("Equal", b, zero), bool, dtype)
    divisor = op("Add", b, by_zero)
    result = op("Mod", a, divisor)
    if node.op.name == "floor_divide":
        result = op("Sub", op("Div", op("Sub", a, result), divisor), op("Mul", a, by_zero))
    return builder.cast(result, dtype, node.dtype)


def _shift(builder: Builder, node: Node, x: str, count: str) -> str:
    """ONNX shifts only unsigned integers, so a negative one is inverted before and after."""
    op, is_right = builder.op, node.op.name == "right_shift"
    bits, count = (builder.cast(value, node.dtype, np.uint64) for value in (x, count))
    flip = builder.constant(np.uint64(0))
    if is_right and node.dtype.kind == "i":
        sign = op("BitShift", bits, builder.constant(np.uint64(63)), direction="RIGHT")
        flip = op("Sub", flip, sign)
    moved = op("BitShift", op("BitwiseXor", bits, flip), count, direction=node.op.name[:-6].upper())
    within = builder.cast(op("Less", count, builder.constant(np.uint64(64))), bool, np.uint64)
    return builder.cast(op("BitwiseXor", op("Mul", moved, within), flip), np.uint64, node.dtype)


RULES: dict[str, Callable[..., str]] = {
    "remainder": _division,
    "floor_divide": _division,
    "left_shift": _shift,
    "right_shift": _shift,
    "where": _where,
    "cast": lambda builder, node, x: builder.cast(x, node.args[0].dtype, node.dtype),
}
RULES.update(dict.fromkeys(_OPERATORS, _operator))
RULES.update(dict.fromkeys(_COMPARISONS, _comparison))
