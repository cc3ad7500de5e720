"""Functions of each element. Most have NumPy's name and meaning in `jax.numpy`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from typednn.graph.node import ELEMENTWISE


def _divisor(a: jax.Array, b: jax.Array) -> jax.Array:
    """XLA would multiply by the reciprocal of a repeated divisor, and then 41 / 41 is not 1."""
    hidden: jax.Array = lax.optimization_barrier(jnp.broadcast_arrays(a, b)[1])
    return hidden


def _floor_divide(a: jax.Array, b: jax.Array) -> jax.Array:
    """Division by zero gives what it does in NumPy."""
    return jnp.where(b == 0, a / b if a.dtype.kind == "f" else 0, a // _divisor(a, b))


_OWN: dict[str, Callable[..., jax.Array]] = {
    "erf": lax.erf,
    "divide": lambda a, b: a / _divisor(a, b),
    "floor_divide": _floor_divide,
}
FUNCTIONS = {op: _OWN.get(op) or getattr(jnp, op) for op in [*ELEMENTWISE, "where"]}


def rounded(product: jax.Array) -> jax.Array:
    """The same values, behind a choice that keeps XLA from fusing the product into a later sum."""
    return jnp.where(product == product, product, jnp.nan)
