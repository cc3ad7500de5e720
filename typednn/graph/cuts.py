"""Which axes of an operation's arguments and result go together when a batch is cut up."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from typednn.core.annotations import Shape
from typednn.graph.node import Node
from typednn.graph.primitives import Require, Reshape, Scan


class Cut(NamedTuple):
    """An axis that is `outer * batch * inner` long, with the batch in the middle."""

    axis: int
    outer: int = 1

    def moved(self, axes: int) -> "Cut":
        return Cut(self.axis + axes, self.outer)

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
    if isinstance(node.op, Reshape):
        other = _after_reshape(shapes[slot], cut, shapes[1 - slot], batch)
        return other and ([cut, other] if slot == 0 else [other, cut])
    labels = node.op.labels(node)
    if labels is None or (label := labels[slot][cut.axis]) is None:
        return None
    cuts = [Cut(own.index(label), cut.outer) if label in own else None for own in labels]
    return cuts if cuts[-1] or node.op.adds_up else None


def _after_reshape(shape: Shape, cut: Cut, new_shape: Shape, batch: int) -> Cut | None:
    before = math.prod(shape[: cut.axis]) * cut.outer
    for axis, extent in enumerate(new_shape):
        outer, left = divmod(before, math.prod(new_shape[:axis]) or 1)
        if outer and not left and extent % (outer * batch) == 0:
            return Cut(axis, outer)
    return None


def cuts_in_scan(scan: Scan, slot: int, cut: Cut, batch: int) -> dict[Node, Cut] | None:
    """The cut of every value in a scan's body that has one, if each chunk can run it alone."""
    body = scan.body
    by_time = body.inputs[slot] in scan.parts(body.inputs).by_time
    if (by_time and not cut.axis) or any(isinstance(inner.op, Scan) for inner in body.nodes):
        return None
    found = {body.inputs[slot]: cut.moved(-by_time)}
    count = 0
    while count < len(found):  # a cut spreads both ways, and round the loop
        count = len(found)
        groups: list[tuple[Sequence[Node], Cuts | None]] = []
        for inner in body.nodes:
            members = (*inner.args, inner)
            if (known := next((i for i, x in enumerate(members) if x in found), None)) is not None:
                cuts = related_cuts(inner, known, found[members[known]], batch)
                if cuts is None or (cuts[-1] is None and not isinstance(inner.op, Require)):
                    return None
                groups.append((members, cuts))
                found = {x: c for x, c in zip(members, cuts) if c} | found
        for pair in zip(scan.parts(body.inputs).carries, body.outputs):
            if shared := found.get(pair[0]) or found.get(pair[1]):
                groups.append((pair, [shared, shared]))
                found = dict.fromkeys(pair, shared) | found
        if any([found.get(x) for x in members] != cuts for members, cuts in groups):
            return None
    return found if all(output in found for output in body.outputs) else None
