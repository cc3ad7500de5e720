"""The error function, from polynomials fitted to it. Coefficients run from the highest power."""

import numpy as np

from typednn.core.annotations import Array, Float
from typednn.core.dispatch import primitive

# float32: erf(x) = tanh(x * SINGLE(x * x)), which rounds to 1 from SINGLE_LIMIT on.
SINGLE_LIMIT = 4.2
SINGLE = (
    1.4186477959805796e-07,
    -5.66761301414921e-06,
    8.762506333559897e-05,
    -0.0006197327562564644,
    -0.0001919135117677866,
    0.1027691014786348,
    1.1283792686090952,
)

# float64: erf(x) = x * NEAR(x * x) below 1, then 1 - exp(-x * x) * FAR((x - 2.5) / (x + 2.5)).
DOUBLE_LIMIT = 6.0
NEAR = (
    -7.795898827002142e-10,
    1.3720064546777686e-08,
    -1.6208483801871705e-07,
    1.6447424703317362e-06,
    -1.492473690741966e-05,
    0.00012055294904839707,
    -0.0008548325975389692,
    0.0052239776071164225,
    -0.02686617064323777,
    0.11283791670945006,
    -0.37612638903183543,
    1.1283791670955126,
)
FAR = (
    -1.587633893127344e-06,
    -2.2328516517555215e-06,
    7.499735050763299e-06,
    1.8596747731144528e-05,
    -3.4175718896856294e-05,
    -0.00012887483134837842,
    0.0002283799633257643,
    0.0008759152875774328,
    -0.0026423659518134547,
    -0.003993701160123029,
    0.03992253907546523,
    -0.12503305237891782,
    0.2517131932174488,
    -0.37173673394897294,
    0.2108063640611436,
)


@primitive
def erf(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return _single(x) if x.dtype.itemsize <= 4 else _double(x)


def _single(x: Array) -> Array:
    x = np.clip(x, -SINGLE_LIMIT, SINGLE_LIMIT)
    y: Array = np.tanh(x * _polynomial(SINGLE, x * x))
    return y


def _double(x: Array) -> Array:
    size = np.minimum(np.abs(x), DOUBLE_LIMIT)
    near = size * _polynomial(NEAR, size * size)
    far = 1 - np.exp(-size * size) * _polynomial(FAR, (size - 2.5) / (size + 2.5))
    y: Array = np.copysign(np.where(size < 1, near, far), x)
    return y


def _polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    """Horner's rule in one buffer; `np.polyval` would allocate two for each term."""
    total = np.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        total *= x
        total += coefficient
    return total
