"""Telling `LastStep` that half of its features were read backwards, when a model is built."""

from typing import Any, TypeAlias

from typednn.core.hints import forward_hints, pattern_of
from typednn.core.nodes import children
from typednn.core.record import BUILT_IN_TYPES

# Whether features are the halves of a `Bidirectional`; None if a user's layer leaves that open.
TwoWay: TypeAlias = bool | None


def wired(layer: Any, two_way: TwoWay) -> tuple[Any, TwoWay]:
    """`layer`, told whether its input has the halves of a `Bidirectional`; and if its output has.

    A layer that makes, uses or passes on such halves has a method `wired(self, two_way)`. Of the
    others, those keep them that map any number of axes to the same shape, as activations do, and
    those lose them that give another width.
    """
    if hasattr(layer, "wired"):
        result: tuple[Any, TwoWay] = layer.wired(two_way)
        return result
    if any(wired(part, False)[1] is not False for part in wired_parts(layer)):
        return layer, None
    if two_way is False:
        return layer, False
    takes, gives = map(pattern_of, forward_hints(layer)[1:])
    if takes == gives and any(axis.variadic for axis in takes or ()):
        return layer, two_way
    is_known = type(layer) in BUILT_IN_TYPES or (takes and gives and takes[-1] != gives[-1])
    return layer, False if is_known else None


def wired_parts(node: Any) -> list[Any]:
    """The outermost layers in it that have `wired`."""
    return [
        part
        for _, child in children(node) or ()
        for part in ([child] if hasattr(child, "wired") else wired_parts(child))
    ]


def in_either(first: TwoWay, second: TwoWay) -> TwoWay:
    """For the sum of two arrays."""
    return first or second or (None if None in (first, second) else False)
