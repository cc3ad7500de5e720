"""Functions of each element by itself."""

import math
from typing import Literal, Self

import numpy as np

from typednn.core.annotations import Array, Bool, Float
from typednn.core.record import record
from typednn.core.settings import require_positive, require_range
from typednn.layers.context import Context
from typednn.layers.protocol import KitLayer
from typednn.ops.logistic import sigmoid
from typednn.ops.special import erf

# Beyond this, a smooth gate is exactly 0 or 1. Clipping here keeps infinity times 0 from being NaN.
_SATURATED = 800


@record
class ReLUCache:
    positive: Bool[Array, "*shape"]


@record
class ReLU(KitLayer):
    """y = max(0, x)."""

    def forward(
        self, x: Float[Array, "*shape"], ctx: Context
    ) -> tuple[Float[Array, "*shape"], ReLUCache]:
        y = np.maximum(0, x)
        return y, ReLUCache(y > 0)

    def backward(
        self, cache: ReLUCache, grad: Float[Array, "*shape"]
    ) -> tuple[Float[Array, "*shape"], "ReLU"]:
        return grad * cache.positive.astype(grad.dtype), self


@record
class TanhCache:
    y: Float[Array, "*shape"]


@record
class Tanh(KitLayer):
    """y = tanh(x)."""

    def forward(
        self, x: Float[Array, "*shape"], ctx: Context
    ) -> tuple[Float[Array, "*shape"], TanhCache]:
        y = np.tanh(x)
        return y, TanhCache(y)

    def backward(
        self, cache: TanhCache, grad: Float[Array, "*shape"]
    ) -> tuple[Float[Array, "*shape"], "Tanh"]:
        return grad * (1 - cache.y * cache.y), self


@record
class SigmoidCache:
    y: Float[Array, "*shape"]


@record
class Sigmoid(KitLayer):
    """y = 1 / (1 + exp(-x))."""

    def forward(
        self, x: Float[Array, "*shape"], ctx: Context
    ) -> tuple[Float[Array, "*shape"], SigmoidCache]:
        y = sigmoid(x)
        return y, SigmoidCache(y)

    def backward(
        self, cache: SigmoidCache, grad: Float[Array, "*shape"]
    ) -> tuple[Float[Array, "*shape"], "Sigmoid"]:
        return grad * cache.y * (1 - cache.y), self


@record
class SlopeCache:
    slope: Float[Array, "*shape"]  # dy / dx


class KnownSlope(KitLayer):
    """For a function of each element whose derivative falls out of its forward pass."""

    def backward(
        self, cache: SlopeCache, grad: Float[Array, "*shape"]
    ) -> tuple[Float[Array, "*shape"], Self]:
        return grad * cache.slope, self


@record
class LeakyReLU(KnownSlope):
    """y = x where x > 0, and negative_slope * x elsewhere."""

    negative_slope: float = 0.01

    def __post_init__(self) -> None:
        require_range("negative_slope", self.negative_slope)

    def forward(
        self, x: Float[Array, "*shape"], ctx: Context
    ) -> tuple[Float[Array, "*shape"], SlopeCache]:
        slope = (x > 0) + (x <= 0).astype(x.dtype) * self.negative_slope
        return x * slope if self.negative_slope else np.maximum(0, x), SlopeCache(slope)


@record
class GELU(KnownSlope):
    """y = x * P(Z < x) for a standard normal Z (Hendrycks and Gimpel, 2016)."""

    approximate: Literal["none", "tanh"] = "none"

    def __post_init__(self) -> None:
        if self.approximate not in ("none", "tanh"):
            raise ValueError(f"approximate must be 'none' or 'tanh', not {self.approximate!r}")

    def forward(
        self, x: Float[Array, "*shape"], ctx: Context
    ) -> tuple[Float[Array, "*shape"], SlopeCache]:
        x = np.maximum(x, -_SATURATED)
        z = np.minimum(x, _SATURATED)
        if self.approximate == "tanh":
            scale, cubic = math.sqrt(2 / math.pi), 0.044715 * z * z
            gate = 0.5 + 0.5 * np.tanh(scale * z * (1 + cubic))
            density = 2 * scale * gate * (1 - gate) * (1 + 3 * cubic)
        else:
            gate = 0.5 + 0.5 * erf(z * math.sqrt(0.5))
            density = np.exp(-0.5 * z * z) * (1 / math.sqrt(2 * math.pi))
        return x * gate, SlopeCache(gate + z * density)


@record
class SiLU(KnownSlope):
    """y = x * sigmoid(x)."""

    def forward(
        self, x: Float[Array, "*shape"], ctx: Context
    ) -> tuple[Float[Array, "*shape"], SlopeCache]:
        gate = sigmoid(x)
        y = np.maximum(x, -_SATURATED) * gate
        return y, SlopeCache(gate + np.minimum(y, _SATURATED) * (1 - gate))


@record
class Softplus(KnownSlope):
    """y = log(1 + exp(beta * x)) / beta."""

    beta: float = 1.0

    def __post_init__(self) -> None:
        require_positive("beta", self.beta)

    def forward(
        self, x: Float[Array, "*shape"], ctx: Context
    ) -> tuple[Float[Array, "*shape"], SlopeCache]:
        z = self.beta * x
        y = np.maximum(x, 0) + np.log1p(np.exp(-np.abs(z))) / self.beta
        return y, SlopeCache(sigmoid(z))
