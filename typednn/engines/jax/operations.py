"""For each primitive that cannot fail, a function of its node and its arguments' values."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from typednn.engines.jax import windows
from typednn.engines.jax.elementwise import FUNCTIONS, cast
from typednn.graph.node import Node
from typednn.graph.primitives import Einsum, Reduce, Scatter, names_of

_NARROW = 4  # columns of a product, too few to fill a vector register
_SHORT_SUM = 1024  # terms that float32 can add one after another without drifting


def _reduce(node: Node[Reduce], x: jax.Array) -> jax.Array:
    name, axes = node.op.name, node.op.axes
    function = getattr(jnp, name)
    result: jax.Array = function(x, axes[0] if name.startswith("arg") else axes)
    if name in ("max", "min") and node.dtype.kind == "f" and jax.device_count() > 1:
        result = jnp.where((x != x).any(axes), np.nan, result)  # devices drop NaN as they combine
    return result.astype(node.dtype).reshape(node.shape)


def _einsum(node: Node[Einsum], a: jax.Array, b: jax.Array) -> jax.Array:
    left, right, result = node.op.letters
    if len(result) == 2 and node.shape[1] <= _NARROW < node.shape[0]:
        # Worked out on its side, which the barrier keeps XLA from undoing.
        wide: jax.Array = lax.optimization_barrier(
            jnp.einsum(f"{right},{left}->{result[::-1]}", b, a)
        )
        return wide.T.astype(node.dtype)
    return jnp.einsum(f"{left},{right}->{result}", a, b).astype(node.dtype)


def _scatter(node: Node[Scatter], x: jax.Array, rows: jax.Array, values: jax.Array) -> jax.Array:
    if not len(rows):
        return x
    if node.op.combine in ("maximum", "minimum"):
        extremes: jax.Array = getattr(x.at[rows], node.op.combine[:3])(values, mode="clip")
        return extremes
    if node.op.combine:
        dtype = np.float64 if x.dtype.kind == "f" and len(rows) > _SHORT_SUM else x.dtype
        return x.astype(dtype).at[rows].add(values.astype(dtype), mode="clip").astype(x.dtype)
    # JAX does not say which of several values for one row wins, so only the last is given.
    order = jnp.arange(len(rows))
    last = jnp.zeros(len(x), order.dtype).at[rows].max(order, mode="clip")
    return x.at[jnp.where(last[rows] == order, rows, len(x))].set(values, mode="drop")


RULES: dict[str, Callable[..., jax.Array]] = {
    **dict.fromkeys(FUNCTIONS, lambda node, *args: FUNCTIONS[node.op.name](*args)),
    **dict.fromkeys(names_of(Reduce), _reduce),
    **windows.RULES,
    "constant": lambda node: jnp.asarray(node.op.value),
    "positions": lambda node: lax.iota(node.dtype, node.size).reshape(node.shape),
    "size": lambda node: jnp.asarray(node.op.size, node.dtype),
    "cast": lambda node, x: cast(x, node.dtype),
    "einsum": _einsum,
    "reshape": lambda node, x: x.reshape(node.shape),
    "broadcast": lambda node, x: jnp.broadcast_to(x, node.shape),
    "transpose": lambda node, x: x.transpose(node.op.axes),
    "slice": lambda node, x: node.op.run(node, x),
    "pad": lambda node, x: lax.pad(
        x, node.op.value, [(before, after, 0) for before, after in node.op.widths]
    ),
    "concatenate": lambda node, *parts: jnp.concatenate(parts, node.op.axis),
    "sort": lambda node, x: jnp.sort(x, node.op.axis),
    "argsort": lambda node, x: jnp.argsort(x, node.op.axis).astype(node.dtype),
    "solve": lambda node, a, b: jnp.linalg.solve(a, b),
    "cholesky": lambda node, a: lax.linalg.cholesky(a, symmetrize_input=False),
    "det_sign": lambda node, a: jnp.linalg.slogdet(a)[0],
    "log_abs_det": lambda node, a: jnp.linalg.slogdet(a)[1],
    "take": lambda node, x, indices: jnp.take(x, indices, node.op.axis, mode="clip"),
    "take_along_axis": lambda node, x, indices: jnp.take_along_axis(
        x, indices, node.op.axis, mode="clip"
    ),
    "scatter": _scatter,
    "item": lambda node, results: results[node.op.index],
}
