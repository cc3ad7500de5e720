"""Following a shape through a model.

A layer's rule is the annotation of its `forward`, or of a module's `__call__`. Only the layers that
wire others together, and the functions that run a model, are known by name.
"""

from collections.abc import Iterator

from mypy.nodes import TypeInfo

from typednn.core import dims
from typednn.core.containers import RULES, added
from typednn.core.dims import PartialShape
from typednn.core.partial_shapes import Mistake, product, same_shape
from typednn.mypy_plugin import calls, declared
from typednn.mypy_plugin.host import Host
from typednn.mypy_plugin.marks import mark_of
from typednn.mypy_plugin.values import ANYTHING, Array, Function, Record, Value, is_closed

SEQUENTIAL = "typednn.layers.sequential.Sequential"
CONCAT = "typednn.layers.structure.Concat"
FLATTEN = "typednn.layers.reshaping.Flatten"
MODULE = "typednn.derive.module.Module"
KIT_LAYER = "typednn.layers.protocol.KitLayer"
ACTS_LIKE = "<acts like>"  # in place of a structure's fields: one layer with the same shapes


class MistakeAt(Mistake):
    """A mistake in the part of a model that has this index among the outermost layer's parts."""

    index = 0


def build(info: TypeInfo, fields: dict[str, Value], host: Host) -> Record:
    """A layer made of layers, whose parts must fit each other whatever the input."""
    model = Record(info, (), fields)
    output(model, Array(), "model", host)
    return model


def output(layer: Value, x: Value, path: str, host: Host) -> Value:
    """What `layer`, at `path` in its model, makes of `x`."""
    if not isinstance(layer, Record):
        return ANYTHING
    where = f"{path} ({layer.info.name})"
    kind = layer.info.fullname
    if kind == FLATTEN and isinstance(x, Array) and x.shape and not dims.is_run(x.shape[0]):
        return Array((x.shape[0], product(x.shape[1:])))
    parts = _parts(layer) if kind in RULES else None
    if parts is None:
        method = _annotated_method(layer, host)
        if not isinstance(method, Function):
            return ANYTHING
        result = calls.call(Function(where, method.signature, method.owner), [x], {}, host)
        if is_module(layer):
            return result
        return result[0] if is_closed(result) and result else ANYTHING
    merge = RULES[kind].merge
    if merge and isinstance(x, Array):
        x = Array(_first_that_fits(x.shape, _needs(layer, host)), x.is_integer)
    shapes: list[PartialShape | None] = []
    for index, (step, part) in enumerate(parts):
        try:
            y = x if part is None else output(part, x, path + step, host)
        except Mistake as mistake:
            located = MistakeAt(*mistake.args)
            located.index = index
            raise located from None
        shapes.append(None if part is None else _shape(y))
        x = x if merge else y
    return Array(merge(where, _shape(x), shapes)) if merge else x


def is_module(layer: Record) -> bool:
    return layer.info.has_base(MODULE)


def _annotated_method(layer: Record, host: Host) -> Value:
    return calls.attribute(layer, "__call__" if is_module(layer) else "forward", host)


def _shape(x: Value) -> PartialShape:
    return x.shape if isinstance(x, Array) else dims.UNKNOWN


def _parts(layer: Record) -> list[tuple[str, Value]] | None:
    """Each inner layer with the text that reaches it, if they are known."""
    names = RULES[layer.info.fullname].fields
    if ACTS_LIKE in layer.fields:
        return [("", layer.fields[ACTS_LIKE])]
    if not set(names) <= set(layer.fields):
        return None
    if layer.info.fullname not in (SEQUENTIAL, CONCAT):
        return [(f".{name}", layer.fields[name]) for name in names]
    inner = layer.fields[names[0]]
    if not isinstance(inner, tuple) or not inner:
        return None
    return [(f".{names[0]}[{index}]", part) for index, part in enumerate(inner)]


def _needs(layer: Value, host: Host) -> Iterator[PartialShape]:
    """The shapes that the input of `layer` must have."""
    if not isinstance(layer, Record):
        return
    if layer.info.fullname not in RULES:
        if patterns := _patterns(layer, host):
            yield dims.resolve(patterns[0], declared.bindings_of(layer.entries))
        return
    for _, part in _parts(layer) or ():
        yield from _needs(part, host)
        if not RULES[layer.info.fullname].merge and not _keeps_shape(part, host):
            return


def _keeps_shape(layer: Value, host: Host) -> bool:
    if not isinstance(layer, Record):
        return False
    if layer.info.fullname in RULES:
        parts, merge = _parts(layer), RULES[layer.info.fullname].merge
        if parts is None or merge not in (None, added):
            return False
        keeps = [part is None or _keeps_shape(part, host) for _, part in parts]
        return any(keeps) if merge else all(keeps)
    takes, gives = _patterns(layer, host) or (None, None)
    return (
        takes is not None
        and takes == gives
        and all(axis.kind == "named" and not axis.broadcasts for axis in takes)
    )


def _patterns(layer: Record, host: Host) -> tuple[dims.Pattern, dims.Pattern | None] | None:
    """The annotations of the input and the output."""
    method = _annotated_method(layer, host)
    if not (isinstance(method, Function) and method.signature.arg_types):
        return None
    returned = method.signature.ret_type
    results = [returned] if is_module(layer) else declared.tuple_items(returned)
    takes, gives = mark_of(method.signature.arg_types[0]), mark_of(results[0] if results else None)
    return takes and (declared.pattern_of(takes.dims), gives and declared.pattern_of(gives.dims))


def _first_that_fits(shape: PartialShape, needs: Iterator[PartialShape]) -> PartialShape:
    """`shape` with what `needs` add to it, up to one that disagrees: its own layer will say why."""
    for needed in needs:
        try:
            shape = same_shape(shape, needed)
        except Mistake:
            break
    return shape
