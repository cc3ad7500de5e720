"""Whether a function treats each row of a batch by itself, so that it can run on any part of it."""

from collections.abc import Hashable

from typednn.graph.cuts import Cut, Cuts, related_cuts
from typednn.graph.node import Graph, Node, Primitive
from typednn.graph.primitives import Item, Require, Scan
from typednn.graph.simplify import comparable, drop_dead


def is_row_wise(small: Graph, batch: int, other: Graph) -> bool:
    """`small` is its trace for `batch` rows, and `other` is that for another number of them."""
    small, other = drop_dead(small), drop_dead(other)
    if _outline(small) != _outline(other):  # its Python has read the number of rows
        return False
    given = [_new_cut(a, b) for a, b in zip(small.inputs, other.inputs)]
    if _output_cuts(small, other, given, batch) != [Cut(0)] * len(small.outputs):
        return False
    return all(node.shape[0] == batch for node in small.outputs)


def _outline(graph: Graph) -> Hashable:
    """All but the shapes."""
    number = {node: index for index, node in enumerate(graph.inputs + graph.nodes)}

    def settings(op: Primitive) -> Hashable:
        if isinstance(op, Scan):
            return _outline(op.body), op.reverse
        return isinstance(op, Require) or comparable(op)  # a message may quote a size

    described = [(settings(x.op), x.dtype, len(x.shape), *map(number.get, x.args)) for x in number]
    return *described, *map(number.get, graph.outputs)


def _grown_axes(node: Node, other: Node) -> list[int]:
    return [axis for axis, (a, b) in enumerate(zip(node.shape, other.shape)) if a != b]


def _new_cut(node: Node, other: Node) -> Cut | None:
    return next(map(Cut, _grown_axes(node, other)), None)


def _output_cuts(graph: Graph, other: Graph, given: Cuts, batch: int) -> Cuts | None:
    """Where the rows lie in each output, or None if they meet on the way."""
    found = dict(zip(graph.inputs, given))
    of_loops: dict[Node, Cuts] = {}
    for node, twin in zip(graph.nodes, other.nodes):
        cuts = [found.get(arg) for arg in node.args]
        if isinstance(node.op, Scan) and isinstance(twin.op, Scan):
            if (results := _scan_cuts(node.op, twin.op, cuts, batch)) is None:
                return None
            of_loops[node] = results
            continue
        if isinstance(node.op, Item):
            found[node] = of_loops[node.args[0]][node.op.index]
        elif known := [(i, cut) for i, cut in enumerate([*cuts, _new_cut(node, twin)]) if cut]:
            related = related_cuts(node, *known[0], batch)
            is_check = isinstance(node.op, Require)
            if not related or related[:-1] != cuts or not (related[-1] or is_check):
                return None
            found[node] = related[-1]
        if _grown_axes(node, twin) != ([cut.axis] if (cut := found.get(node)) else []):
            return None
    return [found.get(node) for node in graph.outputs]


def _scan_cuts(scan: Scan, twin: Scan, cuts: Cuts, batch: int) -> Cuts | None:
    carries, by_time, fixed = scan.parts(cuts)
    if any(cut and not cut.axis for cut in by_time):
        return None
    given = [*carries, *(cut and cut.moved(-1) for cut in by_time), *fixed]
    results = _output_cuts(scan.body, twin.body, given, batch)
    if results is None or results[: scan.carries] != carries:
        return None
    return carries + [cut and cut.moved(1) for cut in results[scan.carries :]]
