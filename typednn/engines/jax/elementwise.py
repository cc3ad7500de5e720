"""Functions of each element. Most have NumPy's name and meaning in `jax.numpy`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from typednn.core.annotations import DType
from typednn.graph.primitives import Elementwise, names_of


def _divisor(a: jax.Array, b: jax.Array) -> jax.Array:
    """XLA would multiply by the reciprocal of a repeated divisor, and then 41 / 41 is not 1."""
    return jnp.where(a == a, b, a)


def _divide(a: jax.Array, b: jax.Array) -> jax.Array:
    def plainly(a: jax.Array, b: jax.Array) -> jax.Array:
        return a / _divisor(a, b)

    def in_float64(a: jax.Array, b: jax.Array) -> jax.Array:
        """A GPU's float32 division is approximate. The 3s keep LLVM from returning to it."""
        return ((3 * a.astype(jnp.float64)) / (3 * b.astype(jnp.float64))).astype(a.dtype)

    if a.dtype != jnp.float32:
        return plainly(a, b)
    quotient: jax.Array = lax.platform_dependent(a, b, cuda=in_float64, default=plainly)
    return quotient


def _floor_divide(a: jax.Array, b: jax.Array) -> jax.Array:
    """Division by zero gives what it does in NumPy."""
    return jnp.where(b == 0, a / b if a.dtype.kind == "f" else 0, a // _divisor(a, b))


_OWN: dict[str, Callable[..., jax.Array]] = {
    "erf": lax.erf,
    "divide": _divide,
    "floor_divide": _floor_divide,
}
FUNCTIONS = {x: _OWN.get(x) or getattr(jnp, x) for x in names_of(Elementwise) if x != "cast"}


def cast(x: jax.Array, dtype: DType) -> jax.Array:
    if x.dtype == bool and dtype.kind == "f":
        # XLA would turn a product with this into a choice, and then NaN * False is 0.
        return jnp.where(x, dtype.type(1), dtype.type(0))
    return x.astype(dtype)


def rounded(product: jax.Array) -> jax.Array:
    """The same values, behind a choice that keeps XLA from fusing the product into a later sum."""
    return jnp.where(product == product, product, jnp.nan)
