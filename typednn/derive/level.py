"""What rules share. They apply primitives to arrays: at once, or on the trace that is under way."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from typednn.core.annotations import DType, Shape
from typednn.core.dispatch import is_tracing
from typednn.graph.node import Node, Primitive, placeholder
from typednn.graph.primitives import Item
from typednn.graph.replay import replay
from typednn.graph.tracer import Tracer, lift

Rule = TypeVar("Rule", bound=Callable[..., Any])


def rule_for(method: str, *kinds: type[Primitive]) -> Callable[[Rule], Rule]:
    """Enter a rule in the table of primitives, as this method of theirs."""

    def enter(rule: Rule) -> Rule:
        for kind in kinds:
            setattr(kind, method, staticmethod(rule))
        return rule

    return enter


def apply(op: Primitive, args: Sequence[Any], shape: Shape = (), dtype: Any = bool) -> Any:
    """An array, or a list of them for a primitive that has items."""
    arrays = args if is_tracing() else list(map(np.asarray, args))
    node = Node(op, tuple(placeholder(x.shape, x.dtype) for x in arrays), shape, np.dtype(dtype))
    if not is_tracing():
        with np.errstate(all="ignore"):
            return op.run(node, *arrays)
    made = replay(node, tuple(map(lift, arrays)))
    if not op.has_items:
        return Tracer(made)
    items = [Node(Item(i), (node,), *form) for i, form in enumerate(op.item_forms(node))]
    return [Tracer(replay(item, (made,))) for item in items]


def filled(value: Any, shape: Shape, dtype: DType) -> Any:
    """It takes no memory."""
    number = np.asarray(value, dtype)
    return np.broadcast_to(Tracer(lift(number)) if is_tracing() else number, shape)
