"""Operators, ufuncs and other functions of each element."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from typednn.core.annotations import DType
from typednn.graph.primitives import COMPARISONS, PRIMITIVES, Elementwise
from typednn.graph.tape import emit, refuse
from typednn.graph.tracer import (
    Tracer,
    apply_rule,
    as_tracer,
    broadcast,
    cast,
    computed,
    lift,
    stand_in,
    traces,
)
from typednn.ops.gradient import with_gradient
from typednn.ops.logistic import sigmoid

_REDUCERS: dict[str, Callable[..., Any]] = {
    "add": np.sum,
    "multiply": np.prod,
    "maximum": np.max,
    "minimum": np.min,
    "logical_or": np.any,
    "logical_and": np.all,
}
_ON_BOOLS = {
    "add": "bitwise_or",
    "maximum": "bitwise_or",
    "multiply": "bitwise_and",
    "minimum": "bitwise_and",
}


def _logaddexp(a: Any, b: Any) -> Any:
    gap = np.where(a == b, 0, np.abs(a - b))  # infinity less itself would be NaN
    return with_gradient(np.maximum(a, b) + np.log1p(np.exp(-gap)), _logaddexp_gradient, a, b)


def _logaddexp_gradient(grad: Any, y: Any, a: Any, b: Any) -> list[Any]:
    gap = np.where(np.isinf(a) & (a == b), 0, a - b)
    return [grad * sigmoid(gap), grad * sigmoid(-gap)]


def _hypot(a: Any, b: Any) -> Any:
    large, small = np.maximum(abs(a), abs(b)), np.minimum(abs(a), abs(b))
    ratio = np.where(large == small, 1, small / large)
    y = np.where(np.isinf(a) | np.isinf(b), np.inf, large * np.sqrt(1 + ratio * ratio))
    return with_gradient(y, _hypot_gradient, a, b)


def _hypot_gradient(grad: Any, y: Any, a: Any, b: Any) -> list[Any]:
    return [grad * x / np.where(y == 0, 1, y) for x in (a, b)]


# Ufuncs said in terms of the primitives. Their arguments already have the ufunc's own dtypes.
COMPOSED: dict[str, Callable[..., Any]] = {
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x if x.dtype.kind == "f" else refuse("np.reciprocal of integers"),
    "fabs": np.abs,
    "sign": lambda x: np.where(x == x, (x > 0).astype(x.dtype) - (x < 0), x),
    "signbit": lambda x: np.copysign(1, x) < 0,
    "trunc": lambda x: np.where(x < 0, np.ceil(x), np.floor(x)),
    "isnan": lambda x: x != x,
    "isinf": lambda x: np.abs(x) == np.inf,
    "isfinite": lambda x: np.abs(x) < np.inf,
    "logical_not": lambda x: x == 0,
    "logical_and": lambda a, b: a.astype(bool) & b.astype(bool),
    "logical_or": lambda a, b: a.astype(bool) | b.astype(bool),
    "logical_xor": lambda a, b: a.astype(bool) ^ b.astype(bool),
    "fmax": lambda a, b: np.where((a >= b) | np.isnan(b), a, b),
    "fmin": lambda a, b: np.where((a <= b) | np.isnan(b), a, b),
    "heaviside": lambda x, at_zero: np.where(x == 0, at_zero, np.maximum(np.sign(x), 0)),
    "exp2": lambda x: np.power(2, x),
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "cbrt": lambda x: np.copysign(np.abs(x) ** (1 / 3), x),
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "float_power": np.power,
    "logaddexp": _logaddexp,
    "hypot": _hypot,
}


@traces("ufunc")
def _ufunc(ufunc: np.ufunc, method: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    name = ufunc.__name__
    if method == "reduce" and name in _REDUCERS:
        return apply_rule(_REDUCERS[name], args, {"axis": 0} | options)
    if method == "at" and name in ("add", "maximum", "minimum"):
        return Tracer.rules["at"](name, *args)
    if method == "outer" and not options:
        a, b = map(as_tracer, args)
        return ufunc(a.reshape(a.shape + (1,) * b.ndim), b)
    (out,) = options.pop("out", (None,))
    dtype = options.pop("dtype", None)
    if method != "__call__" or options:
        refuse(
            f"np.{name}.{method}"
            if method != "__call__"
            else f"np.{name} with {', '.join(options)}="
        )
    if ufunc in Tracer.rules:
        if dtype is not None:  # it is the dtype to compute in, and not just that of the result
            args = tuple(as_tracer(x).astype(dtype, casting="same_kind") for x in args)
        result = Tracer.rules[ufunc](*args)
    else:
        result = _elementwise(ufunc, args, dtype)
    return result if out is None else _written(name, out, result)


def _written(name: str, out: Any, result: Any) -> Any:
    if type(out) is not Tracer:
        refuse(
            f"np.{name} into a plain array",
            "write `a = a + b`, or start from np.zeros_like(x, shape=...)",
        )
    if out.is_scalar:  # a NumPy scalar cannot change, so `+=` makes a new one
        return result
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise TypeError(f"cannot cast the result of {name} from {result.dtype} to {out.dtype}")
    np.broadcast_to(stand_in(result), out.shape)
    out.node  # noqa: B018  # refuses a view that is out of date
    out.overwrite(broadcast(cast(result.node, out.dtype), out.shape))
    return out


def _weak_type(x: Any) -> Any:
    """Python's numbers adapt to the array beside them."""
    return type(x) if type(x) in (int, float, complex) else as_dtype(x)


def as_dtype(x: Any) -> DType:
    dtype: DType = x.dtype if hasattr(x, "dtype") else lift(x).dtype
    return dtype


def _elementwise(ufunc: np.ufunc, args: tuple[Any, ...], dtype: Any) -> Any:
    name = ufunc.__name__
    if ufunc.nout != 1 or (PRIMITIVES.get(name) is not Elementwise and name not in COMPOSED):
        refuse(f"np.{name}", "typednn has no rule for this function")
    wanted = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),)
    *operands, result = ufunc.resolve_dtypes((*map(_weak_type, args), None), signature=wanted)
    if name in COMPARISONS and {dtype.kind for dtype in operands} == {"i", "u"}:
        return _compare_across_signs(ufunc, args, [dtype.kind for dtype in operands].index("i"))
    if name in COMPARISONS and operands[0].kind in "iu":
        operands = _comparable(args, operands)
    if name == "power" and (unrolled := _small_power(args, result)) is not None:
        return unrolled
    nodes = tuple(map(lift, args, operands))
    shape = np.broadcast_shapes(*(node.shape for node in nodes))
    if name in COMPOSED:
        return computed(COMPOSED[name](*map(Tracer, nodes)).node)
    if result.kind != "f" and name in ("floor", "ceil", "rint"):
        return computed(nodes[0])
    if result.kind != "f" and name == "power":
        refuse("integers to a variable power", "make the base a float")
    if operands[0].kind == "b":
        name = _ON_BOOLS.get(name, name)
    return computed(emit(Elementwise(name), nodes, shape, result))


def _compare_across_signs(ufunc: np.ufunc, args: tuple[Any, ...], signed: int) -> Any:
    """No dtype holds both int64 and uint64, but a negative number is below any unsigned one."""
    unsigned = [Tracer(lift(x)).astype(np.uint64) for x in args]
    if_negative = ufunc(0, -1) if signed else ufunc(-1, 0)
    return computed(lift(np.where(Tracer(lift(args[signed])) < 0, if_negative, ufunc(*unsigned))))


def _comparable(args: tuple[Any, ...], operands: list[DType]) -> list[DType]:
    """NumPy compares integers exactly, even with one that their dtype cannot hold."""
    limits = np.iinfo(operands[0])
    outside = any(type(x) is int and not limits.min <= x <= limits.max for x in args)
    if not outside and operands[0] == operands[1]:
        return operands
    if limits.bits < 64 and all(type(x) is not int or abs(x) < 2**63 for x in args):
        return [np.dtype(np.int64)] * 2
    if any(type(x) is int and abs(x) < 2**53 for x in args):
        return [np.dtype(np.float64)] * 2
    refuse("a comparison with an integer far outside the array's dtype", "cast the array")


def _small_power(args: tuple[Any, ...], dtype: DType) -> Any:
    """x**2, x**3, x**0.5 and the like, without a call of pow."""
    base, exponent = args
    if type(exponent) is Tracer or np.ndim(exponent):
        return None
    x = computed(lift(base, dtype))
    if abs(exponent) == 0.5:
        return np.sqrt(x) if exponent > 0 else 1 / np.sqrt(x)
    if exponent not in range(-1 if dtype.kind == "f" else 1, 9):
        return None
    if exponent <= 0:
        return 1 / x if exponent else computed(lift(np.ones(x.shape, dtype)))
    return math.prod([x] * (int(exponent) - 1), start=x)


@traces(np.where)
def _where(condition: Any, x: Any, y: Any) -> Any:
    dtype = np.result_type(*(v if type(v) in (int, float) else as_dtype(v) for v in (x, y)))
    nodes = lift(condition, np.dtype(bool)), lift(x, dtype), lift(y, dtype)
    shape = np.broadcast_shapes(*(node.shape for node in nodes))
    return Tracer(emit(Elementwise("where"), nodes, shape, dtype))


@traces(np.clip)
def _clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    low, high = (min if a_min is None else a_min), (max if a_max is None else a_max)
    a = as_tracer(a)
    if a.dtype.kind in "iu":  # NumPy drops a bound that the dtype cannot reach
        limits = np.iinfo(a.dtype)
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    a = a.copy() if low is None else with_gradient(np.maximum(a, low), _clip_gradient, a, low)
    a = a if high is None else with_gradient(np.minimum(a, high), _clip_gradient, a, high)
    return computed(a.node) if out is None else _written("clip", out, a)


def _clip_gradient(grad: Any, y: Any, a: Any, bound: Any) -> list[Any]:
    """On a bound, all of it goes to the array."""
    is_kept = (y == a) | (a != a)
    return [np.where(is_kept, grad, 0), np.where(is_kept, 0, grad)]


@traces(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    def small(x: Any) -> Any:
        return x if type(x) in (bool, int, float) else np.zeros(1, as_dtype(x))

    # NumPy checks them, and gives the dtype.
    dtype = np.select([*map(small, condlist)], [*map(small, choicelist)], small(default)).dtype
    result = Tracer(lift(default, dtype))
    for condition, choice in zip(condlist[::-1], choicelist[::-1]):
        result = _where(condition, Tracer(lift(choice, dtype)), result)
    return result


@traces(np.round, np.around)
def _round(a: Any, decimals: int = 0) -> Any:
    if a.dtype.kind == "b":
        refuse("np.round of booleans")
    if a.dtype.kind != "f" and decimals >= 0:
        return a.copy()
    if decimals < 0:
        return (np.rint(a / 10**-decimals) * 10**-decimals).astype(a.dtype)
    return np.rint(a * 10**decimals) / 10**decimals if decimals else np.rint(a)


@traces(np.nan_to_num)
def _nan_to_num(x: Any, *, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.dtype.kind != "f":
        return computed(x.node)
    largest = float(np.finfo(x.dtype).max)
    finite = np.where(x == np.inf, largest if posinf is None else float(posinf), x)
    finite = np.where(x == -np.inf, -largest if neginf is None else float(neginf), finite)
    return computed(lift(np.where(np.isnan(x), float(nan), finite)))


@traces(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    b = b * 1.0
    return (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)


@traces(np.astype)
def _astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    return x.astype(dtype, copy=copy)


@traces(np.result_type)
def _result_type(*values: Any) -> Any:
    return np.result_type(*map(stand_in, values))
