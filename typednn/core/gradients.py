"""Telling a layer's gradients from the layer, as its "state" fields then hold next values.

Only a record that declares such a field is marked.
"""

import dataclasses
import functools
from typing import Any

from typednn.core.nodes import is_record
from typednn.core.record import assemble_marked

# From `backward` alone; or mapped together with a model, so that it may be a model itself.
PURE, MIXED = 2, 1


@functools.lru_cache(maxsize=512)
def _state_fields(cls: Any) -> tuple[str, ...]:
    return tuple(f.name for f in dataclasses.fields(cls) if f.metadata.get("role") == "state")


def marked(node: Any, mark: int = PURE) -> Any:
    """This one record as gradients or, with a `mark` of 0, as a layer."""
    if not (is_record(node) and _state_fields(node.__class__)) or node._signature.mark == mark:
        return node
    return assemble_marked(type(node), [getattr(node, name) for name in node._field_names], mark)


def next_state(*records: Any) -> tuple[int, dict[str, Any]]:
    """The mark for a record made from these, and the state that it takes: the latest."""
    marks = [record._signature.mark for record in records]
    if not any(marks):
        return 0, {}
    source = records[::-1][marks[::-1].index(max(marks))]
    state = {f".{name}": getattr(source, name) for name in _state_fields(source.__class__)}
    return max(min(marks), MIXED), state
