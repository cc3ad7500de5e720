"""Functions of each element. Most have NumPy's name and meaning in `jax.numpy`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from typednn.graph.node import ELEMENTWISE


def _floor_divide(a: jax.Array, b: jax.Array) -> jax.Array:
    """Division by zero gives what it does in NumPy."""
    return jnp.where(b == 0, a / b if a.dtype.kind == "f" else 0, a // b)


_OWN: dict[str, Callable[..., jax.Array]] = {"erf": lax.erf, "floor_divide": _floor_divide}
FUNCTIONS = {op: _OWN.get(op) or getattr(jnp, op) for op in [*ELEMENTWISE, "where"]}
