"""A graph as a compiled JAX function, of one step or of many."""

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from typednn.engines.jax.checks import Checks
from typednn.engines.jax.devices import Devices
from typednn.engines.jax.translate import Outcome, evaluate
from typednn.graph.node import Graph
from typednn.graph.simplify import fingerprint, simplify

Arrays: TypeAlias = list[jax.Array]

# Or a GPU adds in any order, and picks its kernels by timing them, so no run could be repeated.
_REPEATABLE = {"xla_gpu_deterministic_ops": True}


class Program:
    """The graph's inputs are carries, batches and fixed arrays, in that order.

    Its first outputs replace the carries, and take over their memory. `once` runs it; `repeat` runs
    it for each index along the batches' first axis, and stacks the other outputs.
    """

    def __init__(self, graph: Graph, devices: Devices) -> None:
        self.checks = Checks(graph)
        self.once, self.repeat = (
            jax.jit(
                functools.partial(function, graph, self.checks, devices),
                donate_argnums=0,
                out_shardings=devices.everywhere,
                compiler_options=_REPEATABLE,
            )
            for function in (_once, _repeat)
        )


def _once(
    graph: Graph,
    checks: Checks,
    devices: Devices,
    carries: Arrays,
    batches: Arrays,
    fixed: Arrays,
    status: jax.Array,
) -> Outcome:
    return evaluate(graph, carries + [devices.split(x, 0) for x in batches] + fixed, checks, status)


def _repeat(
    graph: Graph,
    checks: Checks,
    devices: Devices,
    carries: Arrays,
    batches: Arrays,
    fixed: Arrays,
    status: jax.Array,
) -> Outcome:
    count, steps = len(carries), len(batches[0])
    stop: int | jax.Array = steps
    if steps == 1:
        # XLA would dissolve the loop, and the same step would round differently than in a long one.
        stop = (status[0] == 0).astype(int)
        batches = [jnp.concatenate([x, jnp.zeros_like(x)]) for x in batches]
    batches = [devices.split(x, 1) for x in batches]

    def step(index: jax.Array, before: Outcome) -> Outcome:
        arrays, status = before
        now = [
            lax.dynamic_index_in_dim(x, index, keepdims=False, allow_negative_indices=False)
            for x in batches
        ]
        outputs, status = _once(graph, checks, devices, arrays[:count], now, fixed, status)
        reports = [
            lax.dynamic_update_index_in_dim(whole, part, index, 0, allow_negative_indices=False)
            for whole, part in zip(arrays[count:], outputs[count:])
        ]
        return outputs[:count] + reports, status

    blank = [jnp.zeros((steps, *node.shape), node.dtype) for node in graph.outputs[count:]]
    outcome: Outcome = lax.fori_loop(0, stop, step, (carries + blank, status))
    return outcome


_programs: weakref.WeakValueDictionary[Hashable, Program] = weakref.WeakValueDictionary()


def programs_for(graph: Graph) -> Callable[[Devices], Program]:
    """Equal graphs share what XLA has compiled for as long as any of them is in use."""
    graph = simplify(graph)

    @functools.cache
    def program_on(devices: Devices) -> Program:
        return _programs.setdefault((fingerprint(graph), devices), Program(graph, devices))

    return program_on
