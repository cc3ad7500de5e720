"""The fully connected layer."""

from typing import Annotated

import numpy as np
from numpy.typing import DTypeLike

from typednn.core.annotations import Array, Dim, Float
from typednn.core.record import field, record
from typednn.core.settings import require_count
from typednn.layers.context import Context
from typednn.layers.parameters import as_rows, he_uniform, project, sum_over, weight_grad
from typednn.layers.protocol import KitLayer
from typednn.ops.random import Seed


@record
class LinearCache:
    x: Float[Array, "*batch in"]


@record
class Linear(KitLayer):
    """y = x @ weight + bias, along the last axis."""

    weight: Float[Array, "in out"]
    bias: Float[Array, "1 out"] = field(role="no_decay")

    @staticmethod
    def init(
        in_features: Annotated[int, Dim("in")],
        out_features: Annotated[int, Dim("out")],
        *,
        bias: bool = True,
        rng: Seed,
        dtype: DTypeLike = np.float32,
    ) -> "Linear":
        """He-uniform weights and a bias of zeros."""
        require_count("in_features", in_features)
        require_count("out_features", out_features)
        weight = he_uniform((in_features, out_features), in_features, rng, dtype)
        if not bias:
            return LinearWithoutBias(weight)
        return Linear(weight, np.zeros((1, out_features), dtype))

    def forward(
        self, x: Float[Array, "*batch in"], ctx: Context
    ) -> tuple[Float[Array, "*batch out"], LinearCache]:
        y = as_rows(x) @ self.weight + self.bias
        return y if x.ndim == 2 else y.reshape(*x.shape[:-1], y.shape[-1]), LinearCache(x)

    def backward(
        self, cache: LinearCache, grad: Float[Array, "*batch out"]
    ) -> tuple[Float[Array, "*batch in"], "Linear"]:
        x, g = as_rows(cache.x), as_rows(grad)
        grad_x = g @ self.weight.T
        grad_weight = x.T @ g
        grad_bias = sum_over(g, axis=0)
        return grad_x.reshape(cache.x.shape), Linear(grad_weight, grad_bias)


@record
class LinearWithoutBias(Linear):
    """y = x @ weight. A class of its own, so that a plain `Linear`'s bias is never optional."""

    bias: None = None  # type: ignore[assignment]

    def forward(
        self, x: Float[Array, "*batch in"], ctx: Context
    ) -> tuple[Float[Array, "*batch out"], LinearCache]:
        return project(x, self.weight), LinearCache(x)

    def backward(
        self, cache: LinearCache, grad: Float[Array, "*batch out"]
    ) -> tuple[Float[Array, "*batch in"], "LinearWithoutBias"]:
        return project(grad, self.weight.T), LinearWithoutBias(weight_grad(cache.x, grad))
