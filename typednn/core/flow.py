"""Following a shape through layers by their annotations alone, before any data exists."""

from dataclasses import dataclass
from typing import Any

from typednn.core import dims
from typednn.core.hints import forward_hints, pattern_of
from typednn.core.report import Entry, Mismatch, first_conflict
from typednn.core.verify import array_entries


@dataclass(frozen=True)
class Flow:
    """What is known of the array between two layers, and which layers made it so."""

    shape: dims.PartialShape = dims.UNKNOWN
    source: str = ""
    through: tuple[str, ...] = ()

    @property
    def origin(self) -> str:
        if not self.source:
            return ""
        return f"from {self.source}" + f", through {', '.join(self.through)}" * bool(self.through)


def flow_through(layer: Any, flow: Flow, path: str) -> Flow:
    """The output of `layer`, at `path` in its model. Raises `ShapeError` if the input cannot fit.

    A layer made of layers says how they are wired in a method `flow(self, flow, path)`.
    """
    if hasattr(layer, "flow"):
        inner: Flow = layer.flow(flow, path)
        return inner
    where = f"{path} ({type(layer).__name__})"
    name, input_hint, output_hint = forward_hints(layer)
    takes, gives = pattern_of(input_hint), pattern_of(output_hint)
    entries = array_entries(layer) if hasattr(layer, "__dataclass_fields__") else []
    if takes is not None:
        entries.append(Entry(name, input_hint.dim_str, flow.shape))
    bindings: dict[str, dims.Binding] = {}
    if found := first_conflict(entries, bindings):
        raise Mismatch(where, *found, layer, flow.origin).error()
    shape = dims.UNKNOWN if gives is None else dims.resolve(gives, bindings)
    if gives is not None and gives == takes and flow.source:
        return Flow(shape, flow.source, (*flow.through, type(layer).__name__))
    return Flow(shape, where)
