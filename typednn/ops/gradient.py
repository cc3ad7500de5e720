"""Saying what the gradient of a value is, where deriving it would be wrong or slow."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from typednn.core.dispatch import primitive
from typednn.core.tree import map_arrays

T = TypeVar("T")


@primitive
def with_gradient(value: T, rule: Callable[..., Sequence[Any]] | None, *inputs: Any) -> T:
    """`value`, whose gradient goes only to `inputs`, as `rule(grad, value, *inputs)` says.

    A rule's results have the shape of `value`, if the inputs were broadcast to that.
    """
    return value


def stop_gradient(tree: T) -> T:
    """The same arrays, through which no gradient flows."""
    return map_arrays(lambda x: with_gradient(x, None), tree)
