"""The reverse walk over a graph, from the gradients of its outputs to those of its inputs."""

import functools
import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Generic, NamedTuple

import numpy as np

from typednn.derive.level import filled, rule_for
from typednn.graph.node import Graph, Node, Op
from typednn.graph.primitives import Item, Scan, Slice


class Back(NamedTuple, Generic[Op]):
    """What a gradient's rule is given. For a node with items, `grad` and `result` are lists."""

    node: Node[Op]
    grad: Any
    result: Any
    args: list[Any]
    wanted: list[bool]  # for each argument
    # Whether a `where` has left zeros in `grad`, which must stay zeros even beside NaN.
    is_masked: bool
    wants_state: bool


class Next(NamedTuple):
    """In place of a gradient: the next value of an array of state."""

    value: Any


class Part(NamedTuple):
    """A gradient that is zero outside a slice. Parts are joined instead of padded and added."""

    place: Slice
    grad: Any


# Such a rule gives, for each argument, an array, a `Part`, a `Next` or None.
gradients_of = functools.partial(rule_for, "gradients")


def active_nodes(graph: Graph, wanted: Sequence[bool]) -> set[Node]:
    """Those through which a gradient can reach a wanted input."""
    active = {node for node, is_wanted in zip(graph.inputs, wanted) if is_wanted}
    for node in graph.nodes:
        if node.can_have_gradient and not active.isdisjoint(node.op.sources(node)):
            active.add(node)
    return active


def masks(node: Node) -> bool:
    if isinstance(node.op, Scan):
        return any(map(masks, node.op.body.nodes))
    return node.op.name == "where" and node.dtype.kind == "f"


@np.errstate(all="ignore")
def pull_back(
    graph: Graph,
    values: Mapping[Node, Any],
    seeds: Sequence[Any],
    wanted: Sequence[bool],
    *,
    wants_state: bool,
    is_masked: bool = False,
) -> list[Any]:
    """For each input its gradient, a `Next`, or None for zero. So may a seed be None."""
    active = active_nodes(graph, wanted)
    terms: dict[Node, list[Any]] = defaultdict(list)
    items: dict[Node, dict[int, Node]] = defaultdict(dict)
    states: dict[Node, Next] = {}
    masked = set(graph.outputs) if is_masked else set()
    for node, seed in zip(graph.outputs, seeds):
        terms[node] += [] if seed is None else [seed]

    for node in reversed(graph.nodes):
        op = node.op
        if isinstance(op, Item):
            items[node.args[0]][op.index] = node
            masked.update(node.args if node in masked else ())
            continue
        ends: list[Any] = [node]
        if op.has_items:
            ends = list(map(items[node].get, range(len(op.item_forms(node)))))
        grads = [_total(end, terms.pop(end, [])) if end in active else None for end in ends]
        if all(grad is None for grad in grads) and not (wants_state and op.has_state):
            continue
        results = list(map(values.get, ends))
        back = Back(
            node,
            grads if op.has_items else grads[0],
            results if op.has_items else results[0],
            [values[arg] for arg in node.args],
            [arg in active for arg in node.args],
            node in masked,
            wants_state,
        )
        for arg, found in zip(node.args, op.gradients(back)):
            if isinstance(found, Next):
                states.setdefault(arg, found)  # that of the latest call
            elif found is not None and arg in active:
                terms[arg].append(found)
        masked.update(node.args if node in masked or masks(node) else ())
    return [
        _total(node, terms[node]) if node in active else states.get(node) for node in graph.inputs
    ]


def _total(node: Node, terms: list[Any]) -> Any:
    parts = [term for term in terms if isinstance(term, Part)]
    whole = [term for term in terms if not isinstance(term, Part)]
    if joined := _side_by_side(node, parts):
        whole.append(np.concatenate(*joined))
    else:
        whole += [_padded(node, part) for part in parts]
    return functools.reduce(operator.add, whole) if whole else None


def _side_by_side(node: Node, parts: list[Part]) -> tuple[list[Any], int] | None:
    """The pieces along one axis, zeros included, if the parts are such pieces."""
    cut = {a for _, grad in parts for a, n in enumerate(grad.shape) if n != node.shape[a]}
    if len(parts) < 2 or len(cut) != 1 or any(set(place.steps) != {1} for place, _ in parts):
        return None
    axis = cut.pop()
    spans: dict[tuple[int, int], Any] = {}
    for place, grad in parts:
        span = place.starts[axis], grad.shape[axis]
        spans[span] = spans[span] + grad if span in spans else grad
    pieces, end = [], 0
    for start, length in [*sorted(spans), (node.shape[axis], 0)]:
        if start < end:
            return None
        gap = (*node.shape[:axis], start - end, *node.shape[axis + 1 :])
        pieces += [filled(0, gap, node.dtype)] if start > end else []
        pieces += [spans[start, length]] if length else []
        end = start + length
    return pieces, axis


def _padded(node: Node, part: Part) -> Any:
    place, grad = part
    if not grad.size:
        return filled(0, node.shape, node.dtype)
    widths = []
    for axis, (start, step) in enumerate(zip(place.starts, place.steps)):
        length = (grad.shape[axis] - 1) * abs(step) + 1
        if step < 0:
            grad, start = np.flip(grad, axis), start + 1 - length
        if abs(step) > 1:  # zeros between the elements
            gaps = [(0, (abs(step) - 1) * (a == axis + 1)) for a in range(grad.ndim + 1)]
            spaced = np.pad(np.expand_dims(grad, axis + 1), gaps)
            grad = spaced.reshape(*grad.shape[:axis], -1, *grad.shape[axis + 1 :])
            grad = grad[(slice(None),) * axis + (slice(length),)]
        widths.append((start, node.shape[axis] - start - length))
    return np.pad(grad, widths) if any(map(any, widths)) else grad
