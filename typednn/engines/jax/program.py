"""A graph as a compiled JAX function, of one call or of many steps."""

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence

import jax
import jax.numpy as jnp

from typednn.engines.jax import translate
from typednn.engines.jax.checks import ALL_PASSED, Checks
from typednn.engines.jax.devices import Devices, fetch
from typednn.graph.node import Graph
from typednn.graph.simplify import fingerprint, simplify


class Program:
    """The graph's inputs are `carries` arrays, then `batched` ones, then the rest.

    With `loops`, each batched input has an entry for each step, and the first outputs replace the
    carries from one step to the next, in their memory. The other outputs are stacked.
    """

    def __init__(
        self, graph: Graph, devices: Devices, carries: int, batched: int, loops: bool
    ) -> None:
        self._carries = carries
        self._checks = checks = Checks(graph)

        def function(state: list[jax.Array], others: list[jax.Array]) -> translate.Outcome:
            batches = [devices.split(x, int(loops)) for x in others[:batched]]
            inputs, status = state + batches + others[batched:], jnp.asarray(ALL_PASSED)
            if loops:
                return translate.scan(
                    inputs, checks, status, body=graph, carries=carries, scanned=batched
                )
            return translate.evaluate(graph, inputs, checks, status)

        self.function = jax.jit(function, donate_argnums=0, out_shardings=devices.everywhere)

    def run(self, inputs: Sequence[jax.Array]) -> list[jax.Array]:
        outputs: list[jax.Array]
        outputs, status = self.function([*inputs[: self._carries]], [*inputs[self._carries :]])
        self._checks.raise_if_failed(fetch(status))
        return outputs


_programs: weakref.WeakValueDictionary[Hashable, Program] = weakref.WeakValueDictionary()


def programs_for(
    graph: Graph, *, batched: int, carries: int = 0, loops: bool = False
) -> Callable[[Devices], Program]:
    """Equal graphs share what XLA has compiled for as long as any of them is in use."""
    graph = simplify(graph)
    key = fingerprint(graph), carries, batched, loops

    @functools.cache
    def program_on(devices: Devices) -> Program:
        return _programs.setdefault(
            (key, devices), Program(graph, devices, carries, batched, loops)
        )

    return program_on
