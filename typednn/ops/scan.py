"""A loop over time that compiles once, however long it is."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from typednn.core.calls import current_hook
from typednn.core.dispatch import primitive
from typednn.core.errors import ShapeError
from typednn.core.structure import structure_of
from typednn.core.tree import all_marked

Carry = TypeVar("Carry")
Output = TypeVar("Output")


def scan(
    step: Callable[[Carry, Any], tuple[Carry, Output]],
    carry: Carry,
    inputs: Any,
    *,
    reverse: bool = False,
) -> tuple[Carry, Output]:
    """Run `carry, output = step(carry, inputs[t])` along the first axis, and stack the outputs.

    Each is an array, or a tuple of arrays and None. The carry must keep its shapes and dtypes. With
    `reverse`, time runs backwards; output `t` still belongs to input `t`.
    """
    if hook := current_hook():
        step, inputs = hook.over_time(step, inputs)
    return _loop(step, carry, inputs, reverse)


@primitive
def _loop(
    step: Callable[[Carry, Any], tuple[Carry, Output]], carry: Carry, inputs: Any, reverse: bool
) -> tuple[Carry, Output]:
    layout = structure_of(inputs)
    arrays = layout.flatten(inputs)
    times = range(scan_length(inputs))
    stacked: list[Any] = []
    for t in reversed(times) if reverse else times:
        new_carry, output = step(carry, layout.build([array[t] for array in arrays]))
        if t == times[-reverse]:
            require_same_carry(carry, new_carry)
            parts = structure_of(output)
            stacked = [np.empty((len(times), *leaf.shape), leaf.dtype) for leaf in parts.leaves]
        for whole, part in zip(stacked, parts.flatten(output)):
            whole[t] = part
        carry = new_carry
    return carry, all_marked(parts.build(stacked), 0)  # a stack of states is not a next state


def scan_length(inputs: Any) -> int:
    lengths = {leaf.shape[:1] for leaf in structure_of(inputs).leaves}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        raise ShapeError(
            f"scan needs inputs whose first axes have one length above 0, not {sorted(lengths)}"
        )
    return lengths.pop()[0]


def require_same_carry(before: Any, after: Any) -> None:
    old, new = (
        [f"{leaf.dtype}{list(leaf.shape)}" for leaf in structure_of(carry).leaves]
        for carry in (before, after)
    )
    if old != new:
        raise ShapeError(f"scan's step must keep its carry as it is, but {old} became {new}")
