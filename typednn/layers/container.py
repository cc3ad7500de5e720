"""What the kit's layers made of layers share: their parts, and the checks on those."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from typednn.core.annotations import Array
from typednn.core.containers import RULES, SHORTCUT_ADVICE, Rule
from typednn.core.dims import PartialShape, show
from typednn.core.errors import ShapeError
from typednn.core.flow import Flow
from typednn.core.partial_shapes import Mistake
from typednn.core.record import replace
from typednn.layers.calls import output_mask
from typednn.layers.protocol import KitLayer, refuse_shared_parameters, require_layer

if TYPE_CHECKING:
    Output = Array
else:
    Output = Any  # also a tuple or a record of arrays


class Container(KitLayer):
    shape_rule: ClassVar[Rule]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if rule := RULES.get(f"{cls.__module__}.{cls.__name__}"):
            cls.shape_rule = rule

    def __post_init__(self) -> None:
        for step, part in self.placed_parts():
            if part is not None or step != "shortcut":
                require_layer(step, part)
        refuse_shared_parameters(self)

    def placed_parts(self) -> list[tuple[str, Any]]:
        """Each with its place, such as "layers[0]"."""
        first, *others = fields = self.shape_rule.fields
        if isinstance(held := getattr(self, first), tuple | list) and not others:
            return [(f"{first}[{index}]", part) for index, part in enumerate(held)]
        return [(name, getattr(self, name)) for name in fields]

    def with_placed_parts(self, parts: Iterable[Any]) -> Self:
        first, *others = fields = self.shape_rule.fields
        is_tuple = isinstance(getattr(self, first), tuple | list) and not others
        return replace(self, **dict(zip(fields, [tuple(parts)] if is_tuple else parts)))

    def output_mask(self, mask: Array | None) -> Array | None:
        """Of branches, the positions that are real in them all."""
        parts = [part for _, part in self.placed_parts()]
        if self.shape_rule.merge is None:
            return functools.reduce(lambda mask, part: output_mask(part, mask), parts, mask)
        masks = [found for part in parts if (found := output_mask(part, mask)) is not None]
        return functools.reduce(operator.and_, masks) if masks else None

    def flow(self, flow: Flow, path: str) -> Flow:
        if self.shape_rule.merge is None:
            for step, part in self.placed_parts():
                flow = flow.through(part, f"{path}.{step}")
            return flow
        where = f"{path} ({type(self).__name__})"

        def merged(x: Flow) -> PartialShape:
            outputs = [
                None if part is None else x.through(part, f"{path}.{step}").shape
                for step, part in self.placed_parts()
            ]
            return self._merged(where, x.shape, outputs)

        shape = merged(flow)
        if shape != flow.shape and any(part is None for _, part in self.placed_parts()):
            try:  # the input is added to the output, so more is now known of it
                merged(Flow(shape))
            except ShapeError as error:
                raise ShapeError(
                    f"{where}: the layer's output, {show(shape)}, cannot be added to its input, "
                    f"which has another shape. {SHORTCUT_ADVICE}"
                ) from error
        return Flow(shape, where)

    def check_shapes(self) -> None:
        self.flow(Flow(), "model")

    def _merged(
        self, where: str, x: PartialShape, outputs: Sequence[PartialShape | None]
    ) -> PartialShape:
        assert self.shape_rule.merge
        try:
            return self.shape_rule.merge(where, x, outputs)
        except Mistake as mistake:
            raise ShapeError(*mistake.args) from None
