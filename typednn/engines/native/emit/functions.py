"""exp, log and their relatives as vector arithmetic, right for every input: NaN, infinities,
zeros and subnormal numbers included."""

import math
from collections.abc import Sequence

import numpy as np

from typednn.engines.native.emit.vectors import Vectors, scalar_type

# ln 2 in two parts; the first is short enough for its product with an exponent to be exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = -2.1219444005469058e-4

# Likewise pi, in three.
_PI = (3.1415926534682512, 1.2154201012607932e-10, 4.044532497591901e-21)

# A minimax fit of erf(x) / x as a ratio of polynomials in x * x, on [0, 4].
_ERF_NUMERATOR = (
    1.12837914,
    0.193546022,
    0.0531018788,
    3.88338772e-3,
    2.84567334e-4,
    1.98678038e-6,
)
_ERF_DENOMINATOR = (1.0, 0.504858251, 0.115350403, 0.015207337, 1.18558266e-3, 3.74202305e-5)


def _polynomial(x: Vectors, coefficients: Sequence[float]) -> Vectors:
    """Coefficients go from the constant term up."""
    total = x.constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def _bits(x: Vectors) -> Vectors:
    return x.converted("bitcast", f"i{x.dtype.itemsize}")


def _reduced(x: Vectors) -> tuple[Vectors, Vectors]:
    """n and exp(r) - 1, where x = n ln 2 + r."""
    # Adding a number this large rounds to an integer, and leaves it in the low bits.
    shift = x.constant(1.5 * 2 ** np.finfo(x.dtype).nmant)
    shifted = x.fma(1 / math.log(2), shift)
    n = shifted - shift
    r = n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x))
    degree = 7 if x.dtype.itemsize == 4 else 13
    higher = _polynomial(r, [1 / math.factorial(k) for k in range(2, degree + 1)])
    return _bits(shifted) - _bits(shift), (r * r).fma(higher, r)


def _two_to(n: Vectors, like: Vectors) -> Vectors:
    info = np.finfo(like.dtype)
    return (n + (info.maxexp - 1)).binary("shl", info.nmant).converted("bitcast", like.dtype)


def _at_most(x: Vectors, limit: float) -> Vectors:
    return (x > limit).select(limit, x)  # NaN stays


def _at_least(x: Vectors, limit: float) -> Vectors:
    return (x < limit).select(limit, x)


def exp(x: Vectors) -> Vectors:
    info = np.finfo(x.dtype)
    # What would underflow is kept out of the arithmetic, where it is slow on many CPUs.
    vanishes = x < (info.minexp - info.nmant - 1) * math.log(2)
    n, growth = _reduced(vanishes.select(0, _at_most(x, (info.maxexp + 1) * math.log(2))))
    half = n.binary("ashr", 1)  # scaling twice reaches both infinity and the subnormal numbers
    scale = _two_to(half, x)
    return vanishes.select(0, growth.fma(scale, scale) * _two_to(n - half, x))


def _small_expm1(x: Vectors) -> Vectors:
    n, growth = _reduced(x)
    scale = _two_to(n, x)
    return growth.fma(scale, scale - 1)


def expm1(x: Vectors) -> Vectors:
    return (x.intrinsic("fabs") < 40).select(_small_expm1(x), exp(x) - 1).intrinsic("copysign", x)


def tanh(x: Vectors) -> Vectors:
    doubled = _at_most(x.intrinsic("fabs"), 20) * 2
    growth = _small_expm1(doubled)
    return (growth / (growth + 2)).intrinsic("copysign", x)


def log(x: Vectors) -> Vectors:
    info = np.finfo(x.dtype)
    is_subnormal = x < info.tiny
    bits = _bits(is_subnormal.select(x * 2.0**info.nmant, x))
    # x = m * 2**n, with m between the square roots of 1/2 and 2.
    n = (bits - _bits(x.constant(math.sqrt(0.5)))).binary("ashr", info.nmant)
    m = (bits - n.binary("shl", info.nmant)).converted("bitcast", x.dtype)
    whole = (n if x.dtype.itemsize == 4 else n.converted("trunc", np.int32)).converted(
        "sitofp", x.dtype
    )
    whole = is_subnormal.select(whole - info.nmant, whole)
    z = (m - 1) / (m + 1)
    series = _polynomial(
        z * z, [2 / (2 * k + 1) for k in range(5 if x.dtype.itemsize == 4 else 11)]
    )
    usual = whole.fma(_LN2_HIGH, whole.fma(_LN2_LOW, z * series))
    not_positive = x.compare("==", 0).select(x.constant(-math.inf), math.nan)
    return (x > 0).select((x < math.inf).select(usual, x), not_positive)


def log1p(x: Vectors) -> Vectors:
    rounded = x + 1
    correction = (x - (rounded - 1)) / rounded  # for what rounding the sum lost
    return log(rounded) + (correction.intrinsic("fabs") < 1).select(correction, 0)


def erf(x: Vectors) -> Vectors:
    if x.dtype.itemsize == 8:
        return library_call("erf", x)
    square = x * x
    ratio = x * _polynomial(square, _ERF_NUMERATOR) / _polynomial(square, _ERF_DENOMINATOR)
    return (square > 14.6).select(x.constant(1).intrinsic("copysign", x), ratio)


def sin(x: Vectors) -> Vectors:
    return _sine("sin", x, 0)


def cos(x: Vectors) -> Vectors:
    return _sine("cos", x, 0.5)


def _sine(name: str, x: Vectors, phase: float) -> Vectors:
    """sin(x + phase * pi), from r = that angle less n pi, which is worked out in float64."""
    shift, r = 1.5 * 2**52, _widened(x)
    shifted = r.fma(1 / math.pi, phase) + shift
    turns = shifted - shift - phase
    for part in _PI:
        r = turns.fma(-part, r)
    r = (_bits(r) ^ _bits(shifted).binary("shl", 63)).converted("bitcast", r.dtype)  # n is odd
    r = r if x.dtype == r.dtype else r.converted("fptrunc", x.dtype)
    powers = range(3, 15 if x.dtype.itemsize == 4 else 25, 2)
    series = _polynomial(r * r, [(-1) ** (k // 2) / math.factorial(k) for k in powers])
    usual = _at_least(_at_most((r * r * r).fma(series, r), 1), -1)
    return _unless_unusual(x.intrinsic("fabs") < 1e5, usual, name, x)


def power(x: Vectors, y: Vectors) -> Vectors:
    if x.dtype.itemsize == 8 or x.width == 1:
        return library_call("pow", x, y)
    usual = exp(_widened(y) * log(_widened(x))).converted("fptrunc", x.dtype)
    is_usual = _bits(x).compare(">=", 0) & usual.compare("==", usual)  # not even -0.0
    return _unless_unusual(is_usual, usual, "pow", x, y)


def _widened(x: Vectors) -> Vectors:
    return x if x.dtype.itemsize == 8 else x.converted("fpext", np.float64)


def _unless_unusual(is_usual: Vectors, usual: Vectors, name: str, *args: Vectors) -> Vectors:
    """`usual`, but the C library's result for any vector that has another kind of lane."""
    function, results = usual.function, []
    slot = function.stack(usual.width * usual.dtype.itemsize)
    for index, (mask, vector) in enumerate(zip(is_usual.names, usual.names)):
        function.effect(f"store {usual.type} {vector}, ptr {slot}")
        bits = function.value(f"bitcast {is_usual.type} {mask} to i{usual.width}")
        with function.when(function.value(f"icmp ne i{usual.width} {bits}, -1"), rarely=True):
            exact = library_call(name, *(arg.like([arg.names[index]]) for arg in args))
            function.effect(f"store {usual.type} {exact.names[0]}, ptr {slot}")
        results.append(function.value(f"load {usual.type}, ptr {slot}"))
    return usual.like(results)


def library_call(name: str, *args: Vectors) -> Vectors:
    """The C library's function, a lane at a time: for what networks rarely need."""
    first = args[0]
    function, vector, scalar = first.function, first.type, scalar_type(first.dtype)
    name += "f" * (first.dtype.itemsize == 4)
    results = []
    for row in zip(*(arg.names for arg in args)):
        result = "poison"
        for lane in range(first.width):
            values = [function.value(f"extractelement {vector} {x}, i32 {lane}") for x in row]
            value = function.call(scalar, name, *(f"{scalar} {x}" for x in values), pure=True)
            result = function.value(
                f"insertelement {vector} {result}, {scalar} {value}, i32 {lane}"
            )
        results.append(result)
    return first.like(results)
