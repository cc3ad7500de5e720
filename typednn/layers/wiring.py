"""Telling `LastStep` that half of its features were read backwards, when a model is built."""

from typing import Any

from typednn.core.calls import parts_of
from typednn.core.containers import added
from typednn.core.hints import forward_hints, pattern_of
from typednn.core.record import BUILT_IN_TYPES, replace
from typednn.layers.container import Container
from typednn.layers.directions import Bidirectional, LastStep, TwoWay


def wired(layer: Any, two_way: TwoWay) -> tuple[Any, TwoWay]:
    """`layer`, told whether its input has the halves of a `Bidirectional`; and if its output has.

    Layers keep them that map any number of axes to the same shape, as activations do, and lose them
    if they give another width.
    """
    if isinstance(layer, Bidirectional):
        return layer, True
    if isinstance(layer, LastStep):
        return replace(layer, follows_bidirectional=two_way), False
    if isinstance(layer, Container):
        parts, two_way = wired_parts(layer, two_way)
        return layer.with_placed_parts(parts), two_way
    if any(wired(part, False)[1] is not False for _, part in parts_of(layer)):
        return layer, None
    if two_way is False:
        return layer, False
    takes, gives = map(pattern_of, forward_hints(layer)[1:])
    if takes == gives and any(axis.variadic for axis in takes or ()):
        return layer, two_way
    is_known = type(layer) in BUILT_IN_TYPES or (takes and gives and takes[-1] != gives[-1])
    return layer, False if is_known else None


def wired_parts(layer: Container, two_way: TwoWay) -> tuple[list[Any], TwoWay]:
    parts, ends, merge = [], [], layer.shape_rule.merge
    for _, part in layer.placed_parts():
        part, end = (None, two_way) if part is None else wired(part, two_way)
        parts.append(part)
        ends.append(end)
        two_way = two_way if merge else end
    if merge is added:
        return parts, any(ends) or (None if None in ends else False)
    return parts, False if merge else two_way
