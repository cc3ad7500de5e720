"""Code is generated for machines that the tests do not run on."""

import numpy as np
import pytest
from llvmlite import binding as llvm

import typednn as tn
from typednn.engines.native.emit.stages import emit_plan
from typednn.engines.native.emit.text import Module
from typednn.engines.native.function import caller_module
from typednn.engines.native.machine import target_machine
from typednn.engines.native.plan.planner import make_plan
from typednn.engines.native.target import Target
from typednn.engines.native.threads import pool_module
from typednn.graph.capture import capture


def assembly(written, target):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    module = llvm.parse_assembly(*written.texts(1))
    module.verify()
    return target_machine(target).emit_assembly(module)


def plan_for(widths, rows, target, threads):
    state = tn.TrainState.init(tn.mlp(widths, rng=0), tn.CrossEntropy(), tn.Adam())
    graph = capture(
        tn.train_step, state, np.zeros((rows, widths[0]), "f4"), np.zeros(rows, int)
    ).graph
    return make_plan(graph, [len(graph.inputs) - 2, len(graph.inputs) - 1], 0, target, threads)


@pytest.mark.parametrize(
    ("target", "arithmetic", "waiting"),
    [
        (Target("aarch64-unknown-linux-gnu", "neoverse-n1"), "fmla", "isb"),
        (Target("arm64-apple-darwin", "apple-m1"), "fmla", "sched_yield"),
        (Target("x86_64-pc-windows-msvc", "haswell", "+avx,+avx2,+fma"), "ymm", "SwitchToThread"),
    ],
    ids=["linux-arm", "mac", "windows"],
)
def test_a_step_and_the_runtime_compile(target, arithmetic, waiting):
    plan = plan_for([30, 65, 7], 127, target, threads=4)
    assert plan.tasks > 1
    assert arithmetic in assembly(emit_plan(plan, (), target, 64), target)
    assert waiting in assembly(pool_module(Module(target), 64), target)
    assert "call:" in assembly(caller_module(Module(target)), target)


def test_threads_follow_the_work():
    target = Target("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma")
    assert plan_for([2, 64, 3], 32, target, threads=64).tasks == 1
    assert plan_for([784, 256, 10], 512, target, threads=8).tasks == 8
