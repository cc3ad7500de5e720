"""A user's own layers and functions, which the cases import."""

from typing import Annotated, Final, NamedTuple

import numpy as np

import typednn as tn
from typednn import Array, Float

HIDDEN: Final = 16


@tn.checked
def affine(
    x: Float[Array, "batch in"], w: Float[Array, "in out"], b: Float[Array, "out"]
) -> Float[Array, "batch out"]:
    return x @ w + b


@tn.checked
def softmax(x: Float[Array, "*batch classes"]) -> Float[Array, "*batch classes"]:
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


@tn.checked
def flatten(x: Float[Array, "batch *rest"]) -> Float[Array, "batch features"]:
    return x.reshape(len(x), -1)


@tn.checked
def distance(a: Float[Array, "*shape"], b: Float[Array, "*shape"]) -> float:
    return float(np.abs(a - b).sum())


@tn.checked
def interleave(a: Float[Array, "n"], both: Float[Array, "2*n"]) -> None:
    pass


@tn.record
class ScaleCache:
    x: Float[Array, "batch dim"]


@tn.record
class Scale:
    gain: Float[Array, "dim"]

    @staticmethod
    def init(dim: Annotated[int, tn.Dim("dim")]) -> "Scale":
        return Scale(np.ones(dim, np.float32))

    @tn.checked
    def forward(
        self, x: Float[Array, "batch dim"], ctx: tn.Context
    ) -> tuple[Float[Array, "batch dim"], ScaleCache]:
        return x * self.gain, ScaleCache(x)

    @tn.checked
    def backward(
        self, cache: ScaleCache, grad: Float[Array, "batch dim"]
    ) -> tuple[Float[Array, "batch dim"], "Scale"]:
        return grad * self.gain, Scale((grad * cache.x).sum(axis=0))


@tn.record
class Weights:
    first: Float[Array, "in hidden"]
    second: Float[Array, "hidden out"]


class Pair(NamedTuple):
    x: Float[Array, "n d"]
    y: Float[Array, "n"]


@tn.record
class Gate(tn.Module):
    gain: Float[Array, "dim"]

    def __call__(self, x: Float[Array, "batch dim"], ctx: tn.Context) -> Float[Array, "batch dim"]:
        return x * self.gain
