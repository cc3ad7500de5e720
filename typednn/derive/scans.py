"""The gradient of a scan, which is another scan the other way."""

import dataclasses
from typing import Any

from typednn.derive.batching import map_graph
from typednn.derive.level import apply, filled
from typednn.derive.reverse import Back, Next, gradients_of, masks, pull_back
from typednn.graph.node import Graph, Node, placeholder
from typednn.graph.primitives import Custom, Item, Scan
from typednn.graph.replay import replay
from typednn.graph.simplify import ancestors, copied, drop_dead
from typednn.graph.tape import record_graph
from typednn.graph.tracer import Tracer, lift


@gradients_of(Scan)
def _scan(back: Back[Scan]) -> list[Any]:
    """The gradients of what all steps share, such as a weight, are left out of the loop. They are
    sums over time, and so become one large product."""
    scan, steps = back.node.op, back.node.op.steps(back.node)
    carries, by_time, fixed = scan.parts(scan.body.inputs)
    carried = [i for i, node in enumerate(carries) if node.dtype.kind == "f"]
    stacked = [i for i, g in enumerate(back.grad) if i >= scan.carries and g is not None]
    step, ends = _step_back(back, carried + stacked)

    # Where each input of the step comes from: the loop's gradients, or the forward pass.
    given = dict(zip(scan.body.inputs, back.args))
    arrays = dict(zip(step.inputs[len(carried) :], (back.grad[i] for i in stacked)))
    saved = [x for x in step.inputs[len(carried + stacked) :] if x not in {*by_time, *fixed}]
    arrays |= {x: given[x] for x in by_time + fixed} | dict(zip(saved, _stacks(back, saved)))

    is_total = {i: scan.body.inputs[i] in fixed and not is_next for i, (_, is_next) in ends.items()}
    totals = {i: node for i, (node, _) in ends.items() if is_total[i]}
    in_loop = {i: node for i, (node, _) in ends.items() if not is_total[i]}
    after = _after_the_loop(step, list(in_loop.values()), list(totals.values()), set(fixed))
    kept = [x for x in after.inputs if x not in arrays]

    loop = drop_dead(Graph(step.inputs, step.nodes, [*in_loop.values(), *kept]))
    read = ancestors(loop.nodes, loop.outputs)
    timed = [x for x in step.inputs[len(carried) :] if x in read and x not in fixed]
    shared = [x for x in fixed if x in read]
    timed = timed or by_time[:1]  # which sets the length
    body = copied(Graph([*step.inputs[: len(carried)], *timed, *shared], loop.nodes, loop.outputs))
    last = [
        filled(0, carries[i].shape, carries[i].dtype) if back.grad[i] is None else back.grad[i]
        for i in carried
    ]
    args = [*last, *(arrays[x] for x in timed + shared)]
    results = apply(Scan(body, len(carried), len(timed), not scan.reverse), args)

    found: list[Any] = [None] * len(back.args)
    for index, result in zip(in_loop, results):
        if not ends[index][1]:
            found[index] = result
        else:  # shared state takes the value that the last step gave it
            is_shared = scan.body.inputs[index] in fixed
            found[index] = Next(result[scan.reverse - 1] if is_shared else result)
    arrays |= dict(zip(kept, results[len(in_loop) :]))
    inputs, flags = [arrays[x] for x in after.inputs], [x not in fixed for x in after.inputs]
    sums = map_graph(copied(after), inputs, flags, steps, [True] * len(totals))
    for index, total in zip(totals, sums):
        found[index] = total
    return found


def _step_back(back: Back[Scan], seeded: list[int]) -> tuple[Graph, dict[int, tuple[Node, bool]]]:
    """One step of the reverse walk, from the gradients of these outputs and some of the body's own
    nodes. Also, for each of the body's inputs, the node of its gradient or its next value."""
    scan, body = back.node.op, back.node.op.body
    seeds = {i: placeholder(body.outputs[i].shape, body.outputs[i].dtype) for i in seeded}
    wanted = [i in seeds if i < scan.carries else x for i, x in enumerate(back.wanted)]
    is_next: dict[int, bool] = {}

    def run() -> list[Node]:
        values = {x: Tracer(y) for x, y in _cheap_again(scan).items() if not x.op.has_items}
        found = pull_back(
            body,
            values,
            [Tracer(seeds[i]) if i in seeds else None for i in range(len(body.outputs))],
            wanted,
            wants_state=back.wants_state,
            is_masked=back.is_masked or masks(back.node),
        )
        for index, (x, grad) in enumerate(zip(body.inputs, found)):
            if index < scan.carries and (grad is None or not wanted[index]):
                grad = filled(0, x.shape, x.dtype) if wanted[index] else None
            if grad is not None:
                is_next[index] = isinstance(grad, Next)
                found[index] = grad.value if isinstance(grad, Next) else grad
        return [lift(found[index]) for index in is_next]

    step, closure = record_graph(list(seeds.values()), run)
    # The body's nodes stand for themselves, in place of the inputs that were made for them.
    renamed = dict(zip(step.inputs[len(seeds) :], closure))
    for node in step.nodes:
        node.args = tuple(renamed.get(arg, arg) for arg in node.args)
    outputs = [renamed.get(x, x) for x in step.outputs]
    read = ancestors(step.nodes, outputs)
    inputs = [*seeds.values(), *(x for x in closure if x in read)]
    step = Graph(inputs, [x for x in step.nodes if x in read], outputs)
    return step, {index: (node, is_next[index]) for index, node in zip(is_next, outputs)}


def _cheap_again(scan: Scan) -> dict[Node, Node]:
    """Each node of the body; or a new one, if it is a view or the same at each step, and so is not
    worth saving."""
    steady = set(scan.parts(scan.body.inputs).fixed)
    again = {node: node for node in scan.body.inputs}
    for node in scan.body.nodes:
        source = node.args[0].op if isinstance(node.op, Item) else node.op
        steady.update([node] if steady.issuperset(node.args) else ())
        is_cheap = node in steady or source.is_view or isinstance(source, Custom)
        again[node] = replay(node, tuple(again[x] for x in node.args)) if is_cheap else node
    return again


def _stacks(back: Back[Scan], saved: list[Node]) -> list[Any]:
    """The values at each step. `simplify` merges this scan with the one that it repeats."""
    scan = back.node.op
    body = Graph(scan.body.inputs, scan.body.nodes, scan.body.outputs[: scan.carries] + saved)
    return apply(dataclasses.replace(scan, body=body), back.args)[scan.carries :] if saved else []


def _after_the_loop(
    step: Graph, in_loop: list[Node], totals: list[Node], fixed: set[Node]
) -> Graph:
    """What only `totals` need, with the views and the unchanging values that they read."""
    looped, varying = ancestors(step.nodes, in_loop), set(step.inputs) - fixed
    for node in step.nodes:
        varying.update(() if varying.isdisjoint(node.args) else [node])

    def is_later(node: Node) -> bool:
        if isinstance(node.op, Item):  # it stays with the node that has it
            return is_later(node.args[0])
        return node not in looped or node not in varying or node.op.is_view

    later = list(filter(is_later, step.nodes))
    needed = ancestors(later, totals)
    read = needed.difference(later)
    inputs = [x for x in step.inputs + step.nodes if x in read]
    return Graph(inputs, [x for x in later if x in needed], totals)
