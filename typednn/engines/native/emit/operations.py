"""Each element-wise operation of the graph, with NumPy's meaning."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from typednn.core.annotations import DType
from typednn.engines.native.emit import functions
from typednn.engines.native.emit.vectors import Vectors
from typednn.engines.native.plan.kernel import LIBRARY_CALLS


def cast(x: Vectors, dtype: DType) -> Vectors:
    old, new = x.dtype, dtype
    if old == new:
        return x
    if new.kind == "b":
        return x.compare("!=", 0)
    if old.kind == "b":
        return x.select(x.constant(1, new), 0)
    if old.kind == "f" and new.kind == "f":
        return x.converted("fpext" if new.itemsize > old.itemsize else "fptrunc", new)
    if new.kind == "f":
        return x.converted("sitofp" if old.kind == "i" else "uitofp", new)
    if old.kind == "f":
        wide = np.dtype(np.int32 if new.itemsize < 4 or new == np.int32 else new.kind + "8")
        whole = x.converted(
            "fptoui" if new == np.uint64 else "fptosi", wide if new != np.uint32 else np.int64
        )
        # A number out of range may give any integer, as in NumPy, but one and the same.
        return cast(
            whole.like([x.function.value(f"freeze {whole.type} {n}") for n in whole.names]), new
        )
    if new.itemsize == old.itemsize:
        return x.like(x.names, new)
    return x.converted(
        "trunc" if new.itemsize < old.itemsize else "sext" if old.kind == "i" else "zext", new
    )


def _extreme(symbol: str, a: Vectors, b: Vectors) -> Vectors:
    """NaN wins. When a comparison fails the second is chosen, so only the first needs a test."""
    if b.literal is not None:
        a, b = b, a
    chosen = a.compare(symbol, b).select(a, b)
    if a.dtype.kind != "f" or (a.literal is not None and not np.isnan(a.literal)):
        return chosen
    return a.compare("!=", a).select(a, chosen)


def _absolute(x: Vectors) -> Vectors:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else (x < 0).select(-x, x)


def _divmod(a: Vectors, b: Vectors) -> tuple[Vectors, Vectors]:
    """Rounding down, so that the remainder has the divisor's sign."""
    by_zero = b.compare("==", 0)
    if a.dtype.kind == "f":
        left = a.binary("frem", b)
        quotient = (a - left) / b
    else:
        # The two divisions that would stop the processor: by 0, and the lowest integer by -1.
        signed = a.dtype.kind == "i"
        negates = b.compare("==", -1 if signed else 0)
        safe = (by_zero | negates).select(1, b)
        quotient = a.binary("sdiv" if signed else "udiv", safe)
        left, quotient = a - quotient * safe, negates.select(-a, quotient)
    overshot = left.compare("!=", 0) & ((left < 0) ^ (b < 0))
    quotient, left = overshot.select(quotient - 1, quotient), overshot.select(left + b, left)
    if a.dtype.kind == "f":
        return by_zero.select(a / b, quotient.intrinsic("rint")), left.intrinsic("copysign", b)
    return by_zero.select(0, quotient), left


def _shift(instruction: str, x: Vectors, count: Vectors) -> Vectors:
    bits = 8 * x.dtype.itemsize
    fits = count.like(count.names, np.dtype(f"u{x.dtype.itemsize}")) < bits
    if instruction == "lshr" and x.dtype.kind == "i":
        return x.binary("ashr", fits.select(count, bits - 1))
    return fits.select(x.binary(instruction, count), 0)


def _comparison(symbol: str) -> Callable[[Vectors, Vectors], Vectors]:
    return lambda a, b: a.compare(symbol, b)


OPERATIONS: dict[str, Callable[..., Vectors]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "fma": Vectors.fma,
    "floor_divide": lambda a, b: _divmod(a, b)[0],
    "remainder": lambda a, b: _divmod(a, b)[1],
    "absolute": _absolute,
    "maximum": functools.partial(_extreme, ">"),
    "minimum": functools.partial(_extreme, "<"),
    "where": Vectors.select,
    "equal": _comparison("=="),
    "not_equal": _comparison("!="),
    "less": _comparison("<"),
    "less_equal": _comparison("<="),
    "greater": _comparison(">"),
    "greater_equal": _comparison(">="),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": lambda x: x ^ -1,
    "left_shift": functools.partial(_shift, "shl"),
    "right_shift": functools.partial(_shift, "lshr"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "rint": lambda x: x.intrinsic("rint"),
    "copysign": lambda x, sign: x.intrinsic("copysign", sign),
    "exp": functions.exp,
    "expm1": functions.expm1,
    "log": functions.log,
    "log1p": functions.log1p,
    "tanh": functions.tanh,
    "erf": functions.erf,
    "sin": functions.sin,
    "cos": functions.cos,
    "power": functions.power,
    **{op: functools.partial(functions.library_call, name) for op, name in LIBRARY_CALLS.items()},
}


def identity(op: str, dtype: DType) -> Any:
    """The value that a reduction by `op` starts from."""
    if op in ("add", "multiply"):
        return int(op == "multiply")
    low, high = (
        (-np.inf, np.inf)
        if dtype.kind == "f"
        else (0, 1)
        if dtype.kind == "b"
        else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return low if op == "maximum" else high
