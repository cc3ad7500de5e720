"""`require` on a device, where nothing can raise: the first failure travels with the results."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from typednn.core.annotations import Array
from typednn.graph.node import Graph, Node
from typednn.graph.simplify import checks_in

# A status is the number of the first check that failed, counted from 1, and its value's bits.
ALL_PASSED = np.zeros(2, np.uint64)


class Checks:
    def __init__(self, graph: Graph) -> None:
        self._nodes = [check for node in graph.nodes for check in checks_in(node)]

    def make(
        self, node: Node[Any], status: jax.Array, ok: jax.Array, value: jax.Array | None = None
    ) -> jax.Array:
        """The status after this check."""
        if not ok.size:
            return status
        first = jnp.where(ok.ravel(), ok.size, jnp.arange(ok.size)).min()
        bits = np.uint64(0) if value is None else _bits(value.ravel().at[first].get(mode="clip"))
        failure = jnp.where(np.array([True, False]), np.uint64(self._nodes.index(node) + 1), bits)
        return jnp.where((status[0] == 0) & (first < ok.size), failure, status)

    def raise_if_failed(self, status: Array) -> None:
        if not status[0]:
            return
        node = self._nodes[status[0] - 1]
        raise node.op.failure_from_bits(node, status[1])


def _bits(value: jax.Array) -> jax.Array:
    if value.dtype != bool:
        value = lax.bitcast_convert_type(value, np.dtype(f"u{value.dtype.itemsize}"))
    return value.astype(np.uint64)
