"""The most arithmetic that this processor can do, and how much a training step needs."""

import ctypes
import time

import numpy as np

import typednn as tn
from benchmarks.cases import Case
from benchmarks.contestants import ours
from typednn.engines.cores import thread_limit
from typednn.engines.native.emit.text import Function, Module
from typednn.engines.native.emit.vectors import Vectors
from typednn.engines.native.machine import MachineCode
from typednn.engines.native.target import host
from typednn.graph.capture import capture
from typednn.graph.simplify import simplify


def peak_flops() -> float:
    """Float32 operations a second: independent multiply-adds on one core, times the cores."""
    module, lanes, chains, turns = Module(host()), host().vector_bytes // 4, 12, 10_000_000
    function = Function(module, "ptr %memory")
    blank = Vectors(function, np.dtype(np.float32), lanes, [])
    places = [function.offset("%memory", chain, 4 * lanes) for chain in range(chains)]
    first = [function.value(f"load {blank.type}, ptr {place}, align 1") for place in places]
    last = function.fold(0, turns, blank.type, first, lambda _, x: blank.like(x).fma(0.5, 1).names)
    for name, place in zip(last, places):
        function.effect(f"store {blank.type} {name}, ptr {place}, align 1")
    function.effect("ret void")
    module.define(function, "spin")
    code, memory = MachineCode(module), np.ones(chains * lanes, np.float32)
    spin, seconds = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address("spin")), []
    for _ in range(10):
        start = time.perf_counter()
        spin(memory.ctypes.data)
        seconds.append(time.perf_counter() - start)
    return 2 * lanes * chains * turns / min(seconds) * thread_limit()


def step_flops(case: Case) -> int:
    """In the matrix products and convolutions whose results are used."""
    x, y = case.data()
    graph = simplify(capture(tn.train_step, ours.first_state(case), x[0], y[0]).graph)
    return 2 * sum(node.arithmetic for node in graph.nodes)
