"""Following a shape through layers by their annotations alone, before any data exists."""

from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

from typednn.core import dims
from typednn.core.hints import forward_hints, pattern_of
from typednn.core.nodes import offers
from typednn.core.report import Entry, Mismatch, first_conflict
from typednn.core.verify import array_entries


@dataclass(frozen=True)
class Flow:
    """What is known of the array between two layers, and which layers made it so.

    In `shape`, None is an axis of unknown size and `...` an unknown number of axes.
    """

    shape: dims.PartialShape = dims.UNKNOWN
    source: str = ""
    kept_by: tuple[str, ...] = ()
    outputs: dict[str, dims.PartialShape] = field(default_factory=dict)  # of each path so far

    @property
    def origin(self) -> str:
        if not self.source:
            return ""
        return f"from {self.source}" + f", through {', '.join(self.kept_by)}" * bool(self.kept_by)

    def through(self, layer: Any, path: str) -> "Flow":
        """The output of `layer`, at `path` in its model. Raises `ShapeError` if this cannot fit."""
        # The class is asked, since a field may well be called "flow".
        is_offered = offers(type(layer), HasFlow)
        result: Flow = layer.flow(self, path) if is_offered else self._by_annotations(layer, path)
        self.outputs[path] = result.shape
        return result if result.outputs is self.outputs else replace(result, outputs=self.outputs)

    def _by_annotations(self, layer: Any, path: str) -> "Flow":
        where = f"{path} ({type(layer).__name__})"
        name, input_hint, output_hint = forward_hints(layer)
        takes, gives = pattern_of(input_hint), pattern_of(output_hint)
        entries = array_entries(layer) if hasattr(layer, "__dataclass_fields__") else []
        if takes is not None:
            entries.append(Entry(name, input_hint.dim_str, self.shape))
        bindings: dict[str, dims.Binding] = {}
        if found := first_conflict(entries, bindings):
            raise Mismatch(where, *found, layer, self.origin).error()
        shape = dims.UNKNOWN if gives is None else dims.resolve(gives, bindings)
        if gives is not None and gives == takes and self.source:
            return Flow(shape, self.source, (*self.kept_by, type(layer).__name__), self.outputs)
        return Flow(shape, where, (), self.outputs)


@runtime_checkable
class HasFlow(Protocol):
    """A layer that knows more of its output's shape than its annotations can say."""

    def flow(self, flow: Flow, path: str, /) -> Flow:
        """Return the output for this input, or raise `ShapeError`. `path` is the layer's own."""
