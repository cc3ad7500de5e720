"""Functions of each element. Most have NumPy's name and meaning in `jax.numpy`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from typednn.core.annotations import DType
from typednn.graph.node import ELEMENTWISE


def _divisor(a: jax.Array, b: jax.Array) -> jax.Array:
    """XLA would multiply by the reciprocal of a repeated divisor, and then 41 / 41 is not 1."""
    return jnp.where(a == a, b, a)


def _floor_divide(a: jax.Array, b: jax.Array) -> jax.Array:
    """Division by zero gives what it does in NumPy."""
    return jnp.where(b == 0, a / b if a.dtype.kind == "f" else 0, a // _divisor(a, b))


_OWN: dict[str, Callable[..., jax.Array]] = {
    "erf": lax.erf,
    "divide": lambda a, b: a / _divisor(a, b),
    "floor_divide": _floor_divide,
}
FUNCTIONS = {op: _OWN.get(op) or getattr(jnp, op) for op in [*ELEMENTWISE, "where"]}


def cast(x: jax.Array, dtype: DType) -> jax.Array:
    if x.dtype == bool and dtype.kind == "f":
        # XLA would turn a product with this into a choice, and then NaN * False is 0.
        return jnp.where(x, dtype.type(1), dtype.type(0))
    return x.astype(dtype)


def rounded(product: jax.Array) -> jax.Array:
    """The same values, behind a choice that keeps XLA from fusing the product into a later sum."""
    return jnp.where(product == product, product, jnp.nan)
