"""Which axes of an operation's arguments and result go together when a batch is cut up."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from typednn.core.annotations import Shape
from typednn.graph.node import ELEMENTWISE, REDUCTIONS, WINDOWED, Graph, Node


class Cut(NamedTuple):
    """An axis that is `outer * batch * inner` long, with the batch in the middle."""

    axis: int
    outer: int = 1

    def expanded(self, shape: Shape, batch: int) -> Shape:
        """`shape` with that axis as three."""
        inner = shape[self.axis] // (self.outer * batch)
        return (*shape[: self.axis], self.outer, batch, inner, *shape[self.axis + 1 :])

    def scaled(self, shape: Shape, batch: int, rows: int) -> Shape:
        return (*shape[: self.axis], shape[self.axis] // batch * rows, *shape[self.axis + 1 :])


Cuts = list[Cut | None]


def related_cuts(node: Node, slot: int, cut: Cut, batch: int) -> Cuts | None:
    """Given the cut of one argument (or of the result, the last slot), those of them all.

    None for an argument means that each chunk needs all of it; None for the result, that it is a
    sum over the chunks. Returns None if the operation cannot be cut this way.
    """
    shapes = [x.shape for x in (*node.args, node)]
    if node.op == "reshape":
        other = _after_reshape(shapes[slot], cut, shapes[1 - slot], batch)
        return other and ([cut, other] if slot == 0 else [other, cut])
    labels = _labels(node, shapes)
    if labels is None or (label := labels[slot][cut.axis]) is None:
        return None
    cuts = [Cut(own.index(label), cut.outer) if label in own else None for own in labels]
    adds_up = node.op in ("sum", "einsum", "conv2d_weight_grad", "require")
    return cuts if cuts[-1] or adds_up else None


def _after_reshape(shape: Shape, cut: Cut, new_shape: Shape, batch: int) -> Cut | None:
    before = math.prod(shape[: cut.axis]) * cut.outer
    for axis, extent in enumerate(new_shape):
        outer, left = divmod(before, math.prod(new_shape[:axis]) or 1)
        if outer and not left and extent % (outer * batch) == 0:
            return Cut(axis, outer)
    return None


def _labels(node: Node, shapes: list[Shape]) -> list[Sequence[Hashable]] | None:
    """A label for each axis of each array, as in einsum; None where it cannot be cut."""
    op, attrs, rank = node.op, node.attrs, len(node.shape)
    axes = list(range(len(shapes[0])))
    if op in ELEMENTWISE or op in ("where", "cast", "broadcast"):
        return [
            [a if n == node.shape[a] else None for a, n in enumerate(shape, rank - len(shape))]
            for shape in shapes
        ]
    if op in REDUCTIONS:
        kept = [None if a in attrs["axes"] else a for a in axes]
        return [axes, kept if attrs["keepdims"] else [a for a in kept if a is not None]]
    if op == "einsum":
        return list(attrs["labels"])
    if op == "transpose":
        return [axes, attrs["axes"]]
    if op == "require":
        return [axes if arg else () for arg in (*node.args, None)]
    if op in ("slice", "pad", "concatenate", "take_along_axis"):
        steps = attrs.get("steps", [1] * rank)
        untouched = [
            a != attrs.get("axis") and steps[a] == 1 and shapes[0][a] == node.shape[a] for a in axes
        ]
        return [[a if is_whole else None for a, is_whole in enumerate(untouched)]] * len(shapes)
    if op == "take":
        axis, chosen = attrs["axis"], [f"index {a}" for a in range(len(shapes[1]))]
        return [
            [*axes[:axis], None, *axes[axis + 1 :]],
            chosen,
            [*axes[:axis], *chosen, *axes[axis + 1 :]],
        ]
    if op in WINDOWED:
        weight = {"conv2d": 1, "conv2d_input_grad": 1, "conv2d_weight_grad": 2}.get(op)
        return [[None if slot == weight else 0, None, None, None] for slot in range(len(shapes))]
    return None


def cuts_in_scan(node: Node, slot: int, cut: Cut, batch: int) -> dict[Node, Cut] | None:
    """The cut of every value in a scan's body that has one, if each chunk can run it alone."""
    body: Graph = node.attrs["body"]
    carries = node.attrs["carries"]
    by_time = carries <= slot < carries + node.attrs["scanned"]
    if (by_time and not cut.axis) or any(inner.op == "scan" for inner in body.nodes):
        return None
    found = {body.inputs[slot]: Cut(cut.axis - by_time, cut.outer)}
    count = 0
    while count < len(found):  # a cut spreads both ways, and round the loop
        count = len(found)
        groups: list[tuple[Sequence[Node], Cuts | None]] = []
        for inner in body.nodes:
            members = (*inner.args, inner)
            if (known := next((i for i, x in enumerate(members) if x in found), None)) is not None:
                cuts = related_cuts(inner, known, found[members[known]], batch)
                if cuts is None or (cuts[-1] is None and inner.op != "require"):
                    return None
                groups.append((members, cuts))
                found = {x: c for x, c in zip(members, cuts) if c} | found
        for pair in zip(body.inputs[:carries], body.outputs):
            if shared := found.get(pair[0]) or found.get(pair[1]):
                groups.append((pair, [shared, shared]))
                found = dict.fromkeys(pair, shared) | found
        if any([found.get(x) for x in members] != cuts for members, cuts in groups):
            return None
    return found if all(output in found for output in body.outputs) else None
