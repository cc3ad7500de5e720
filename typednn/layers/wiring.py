"""Telling `LastStep` that half of its features were read backwards, when a model is built."""

from typing import Any

from typednn.core.hints import forward_hints, pattern_of


def wired(layer: Any, two_way: bool) -> tuple[Any, bool]:
    """`layer`, told whether its input has the halves of a `Bidirectional`; and if its output has.

    A layer that makes, uses or passes on such halves has a method `wired(self, two_way)`. Of the
    others, those keep them that map any number of axes to the same shape, as activations do.
    """
    if hasattr(layer, "wired"):
        result: tuple[Any, bool] = layer.wired(two_way)
        return result
    if not two_way:
        return layer, False
    takes, gives = map(pattern_of, forward_hints(layer)[1:])
    return layer, takes == gives and any(axis.variadic for axis in takes or ())
