"""Finding the element-wise operations that can run in one pass over their arrays."""

from collections.abc import Iterator

from typednn.graph.cost import arithmetic
from typednn.graph.node import ELEMENTWISE, Node

_COMPILING = 3e-3  # seconds, for one chain
_SECONDS_A_CALL, _SECONDS_AN_ELEMENT, _SECONDS_A_PRODUCT = 1.5e-6, 4e-10, 2e-11  # in NumPy


def in_groups(nodes: list[Node]) -> Iterator[tuple[list[Node], bool]]:
    """Each node by itself or in a chain, in an order that can run; and whether it is a chain.

    A chain must repay compiling within a second of steps.
    """
    step = _seconds(nodes)
    for group in _connected(nodes):
        saved = _seconds(group) - 6 * _SECONDS_A_CALL
        is_lone_cast = len(group) == 1 and group[0].op == "cast"  # perhaps of a SciPy matrix
        if _can_chain(group[0]) and not is_lone_cast and saved / step > _COMPILING:
            yield group, True
        else:
            yield from (([node], False) for node in group)


def _seconds(nodes: list[Node]) -> float:
    return sum(
        _SECONDS_A_CALL + node.size * _SECONDS_AN_ELEMENT + arithmetic(node) * _SECONDS_A_PRODUCT
        for node in nodes
    )


def _can_chain(node: Node) -> bool:
    is_elementwise = node.op in ELEMENTWISE or node.op in ("cast", "where")
    return is_elementwise and len(node.shape) in (1, 2) and node.size > 0


def _connected(nodes: list[Node]) -> Iterator[list[Node]]:
    """A chain grows, and merges with others of its shape, until something else reads from it."""
    growing: dict[Node, list[Node]] = {}
    for node in nodes:
        joined: list[Node] = []
        for arg in node.args:
            chain = growing.get(arg, [])
            for member in chain:
                del growing[member]
            if _can_chain(node) and arg.shape == node.shape:
                joined += chain
            elif chain:
                yield chain
        joined.append(node)
        if _can_chain(node):
            growing.update(dict.fromkeys(joined, joined))
        else:
            yield joined
    yield from {id(chain): chain for chain in growing.values()}.values()
