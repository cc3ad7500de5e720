"""The passes in order, and the cost model that picks the number of tasks and the size of chunks."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from typednn.engines.native.plan.block import Block
from typednn.engines.native.plan.chunks import Batching
from typednn.engines.native.plan.fuse import drop_unread, fuse
from typednn.engines.native.plan.kernel import Buffer
from typednn.engines.native.plan.lower import Check, keeper, lower
from typednn.engines.native.plan.memory import Arena, lay_out, overwritable
from typednn.engines.native.plan.panels import in_panels
from typednn.engines.native.plan.schedule import Stage, schedule
from typednn.engines.native.plan.tensor import stored
from typednn.engines.native.plan.tiles import estimate
from typednn.engines.native.target import Target
from typednn.graph.node import Graph, Node
from typednn.graph.primitives import Positions, Require, Reshape, Scan, Scatter
from typednn.graph.simplify import drop_dead, simplify, with_body


@dataclass
class Plan:
    stages: list[Stage]
    tasks: int
    arena: Arena
    buffers: list[Buffer]  # the arguments, then the results
    checks: list[Node[Require]]  # the graph's `require` nodes, in the order that they run
    cycles: float
    in_place: list[bool]  # for each array of the state, whether a step may overwrite it


def make_plan(graph: Graph, batched: list[int], state: int, target: Target, threads: int) -> Plan:
    """`batched` lists the inputs whose first axis may be a batch. The first `state` outputs
    replace the first inputs from one step to the next."""
    checks: list[Node[Require]] = []
    graph = _number_checks(_scatter_unmerged(simplify(graph)), checks)
    # n tasks take work / n, and some n * 8 meetings' worth of passing results to one another.
    tasks = max(
        1, min(threads, round(math.sqrt(_work(graph, target) / (8 * target.meeting_cycles))))
    )
    graph = _in_chunks(graph, [graph.inputs[index] for index in batched], tasks, target)

    ends = graph.inputs + graph.outputs
    buffers = [Buffer(node.size, node.dtype, slot=slot) for slot, node in enumerate(ends)]
    tensors = [stored(buffer, node.shape) for buffer, node in zip(buffers, ends)]
    block, count = Block(target), len(graph.inputs)
    lower(block, graph, tensors[:count], [keeper(block, result) for result in tensors[count:]])

    statements = drop_unread(fuse(block.statements, target.vector_bytes))
    cycles = sum(estimate(statement, target) for statement in statements)
    stages = [
        [job._replace(statement=in_panels(job.statement, target)) for job in stage]
        for stage in schedule(statements, tasks, target)
    ]
    arena, pairs = lay_out(stages, tasks), list(zip(buffers[:state], buffers[count:]))
    return Plan(stages, tasks, arena, buffers, checks, cycles, overwritable(stages, pairs, tasks))


def _scatter_unmerged(graph: Graph) -> Graph:
    """Let each scatter read its rows under several axes, as merging those may take a copy."""
    for node in graph.nodes:
        if isinstance(node.op, Scatter) and isinstance((rows := node.args[2]).op, Reshape):
            source = rows.args[0]
            if len(rows.shape) == 2 <= len(source.shape) and source.shape[-1] == rows.shape[1]:
                node.args = *node.args[:2], source
    return drop_dead(graph)


def _number_checks(graph: Graph, checks: list[Any]) -> Graph:
    """Give each `require` its number, a value and the position of each element."""
    nodes: list[Node] = []
    for node in graph.nodes:
        node.op = with_body(node.op, lambda body: _number_checks(body, checks))
        if isinstance(node.op, Require):
            ok = node.args[0]
            position = Node(Positions(), (), ok.shape, np.dtype(np.int64))
            nodes.append(position)
            check = Check(node.op.message, node.op.error, len(checks))
            checks.append(node)
            node = dataclasses.replace(node, op=check, args=(ok, node.args[-1], position))
        nodes.append(node)
    return Graph(graph.inputs, nodes, graph.outputs)


def _work(graph: Graph, target: Target) -> float:
    """Roughly the cycles that one core needs."""
    return sum(
        (node.arithmetic + node.size * (not node.op.is_view))
        * max(node.dtype.itemsize, 4)
        / target.vector_bytes
        for node in graph.nodes
    )


def _in_chunks(graph: Graph, candidates: list[Node], tasks: int, target: Target) -> Graph:
    candidates = [node for node in candidates if node.shape and node.size]
    if not candidates:
        return graph
    batch = max(candidates, key=lambda node: node.size).shape[0]
    if batch < 2:
        return graph
    batching = Batching(
        graph,
        [node for node in candidates if node.shape[0] == batch],
        tasks,
        4 * target.meeting_cycles,
    )
    activations, shared, again = batching.traffic()
    work = _work(graph, target)
    if not activations:
        return graph

    def cost(rows: int) -> float:
        chunks = math.ceil(math.ceil(batch / rows) / tasks)
        busiest = min(chunks * rows, batch)
        in_use = activations * rows / batch + min(shared, target.cache_bytes / 2)
        # Level 3 is shared with other cores, so a task can count on only a little of it.
        missed = sum(max(0.0, 1 - n * target.cache_bytes / in_use) for n in (1, 4))
        each_chunk = (shared + again) / 16 + target.meeting_cycles / 32 * len(batching.needs)
        ragged = 1.03 if batch % rows else 1  # a short last chunk is as much again to compile
        room = max(0.0, in_use - 16 * target.cache_bytes) / 8  # much memory is itself a cost
        running = (work + missed * activations / 32) * busiest / batch + chunks * each_chunk
        return (running + room) * ragged

    sizes = {math.ceil(batch / (tasks * round(1.1**power))) for power in range(200)}
    rows = min(sorted(sizes), key=cost)
    # Without chunks each kernel is split instead: a task then reads only its share of the weights,
    # but the tasks meet, and exchange activations, after every layer.
    meetings = 2 * target.meeting_cycles * sum(bool(node.arithmetic) for node in graph.nodes)
    has_scan = any(isinstance(x.op, Scan) for x in graph.nodes)  # which only chunks can split
    by_kernel = (work + activations / 4 + shared / 16) / tasks + meetings
    if rows == batch or (tasks > 1 and not has_scan and by_kernel < cost(rows)):
        return graph
    return batching.rewritten(rows)
