"""A graph as a compiled JAX function, of one step or of many."""

import functools
import weakref
from collections.abc import Callable, Hashable

import jax

from typednn.engines.jax import translate
from typednn.engines.jax.checks import Checks
from typednn.engines.jax.devices import Devices
from typednn.graph.node import Graph
from typednn.graph.simplify import fingerprint, simplify


class Program:
    """The graph's inputs are carries, batches and fixed arrays, in that order.

    Its first outputs replace the carries, and take over their memory. `once` runs it; `repeat` runs
    it for each index along the batches' first axis, and stacks the other outputs.
    """

    def __init__(self, graph: Graph, devices: Devices) -> None:
        self.checks = checks = Checks(graph)

        def run(
            repeats: bool,
            carries: list[jax.Array],
            batches: list[jax.Array],
            fixed: list[jax.Array],
            status: jax.Array,
        ) -> translate.Outcome:
            inputs = carries + [devices.split(x, int(repeats)) for x in batches] + fixed
            if not repeats:
                return translate.evaluate(graph, inputs, checks, status)
            return translate.scan(
                inputs, checks, status, body=graph, carries=len(carries), scanned=len(batches)
            )

        self.once, self.repeat = (
            jax.jit(
                functools.partial(run, repeats), donate_argnums=0, out_shardings=devices.everywhere
            )
            for repeats in (False, True)
        )


_programs: weakref.WeakValueDictionary[Hashable, Program] = weakref.WeakValueDictionary()


def programs_for(graph: Graph) -> Callable[[Devices], Program]:
    """Equal graphs share what XLA has compiled for as long as any of them is in use."""
    graph = simplify(graph)

    @functools.cache
    def program_on(devices: Devices) -> Program:
        return _programs.setdefault((fingerprint(graph), devices), Program(graph, devices))

    return program_on
