"""Following a shape through a model.

A layer's rule is the annotation of its `forward`. Only the layers that wire others together, and
the functions that run a model, are known by name.
"""

import functools
from collections.abc import Iterator

from mypy.nodes import TypeInfo

from typednn.core import dims
from typednn.core.dims import PartialShape
from typednn.mypy_plugin import calls, declared
from typednn.mypy_plugin.host import Host
from typednn.mypy_plugin.marks import mark_of
from typednn.mypy_plugin.sizes import Mistake, Unsure, locate, product, same_shape, total, with_size
from typednn.mypy_plugin.values import ANYTHING, Array, Function, Record, Value, is_closed

SEQUENTIAL = "typednn.layers.sequential.Sequential"
RESIDUAL = "typednn.layers.structure.Residual"
CONCAT = "typednn.layers.structure.Concat"
FROZEN = "typednn.layers.structure.Frozen"
BIDIRECTIONAL = "typednn.layers.directions.Bidirectional"
FLATTEN = "typednn.layers.reshaping.Flatten"
ACTS_LIKE = "<acts like>"  # in place of a structure's fields: one layer with the same shapes
STRUCTURES = {
    BIDIRECTIONAL: ("forwards", "backwards"),
    SEQUENTIAL: ("layers",),
    RESIDUAL: ("layer", "shortcut"),
    CONCAT: ("branches",),
    FROZEN: ("layer",),
}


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
    parts = _parts(layer) if kind in STRUCTURES else None
    if parts is None:
        method = calls.attribute(layer, "forward", host)
        if not isinstance(method, Function):
            return ANYTHING
        result = calls.call(Function(where, method.signature, method.owner), [x], {}, host)
        return result[0] if is_closed(result) and result else ANYTHING
    if kind not in (SEQUENTIAL, FROZEN) and isinstance(x, Array):
        x = Array(_first_that_fits(x.shape, _needs(layer, host)), x.is_integer)
    outputs = []
    for index, (step, part) in enumerate(parts):
        try:
            outputs.append(x if part is None else output(part, x, path + step, host))
        except Mistake as mistake:
            located = MistakeAt(*mistake.args)
            located.index = index
            raise located from None
        if kind in (SEQUENTIAL, FROZEN):
            x = outputs[-1]
    if kind in (SEQUENTIAL, FROZEN):
        return x
    shapes = [part.shape if isinstance(part, Array) else dims.UNKNOWN for part in outputs]
    if kind != RESIDUAL:
        return Array(_joined(shapes, where))
    try:
        return Array(same_shape(*shapes))
    except Mistake as why:
        other = "its input" if parts[1][1] is None else "the shortcut's output"
        raise Mistake(
            f"{where}: the layer's output, {dims.show(shapes[0])}, "
            f"cannot be added to {other}, {dims.show(shapes[1])}: {why}"
        ) from None


def _parts(layer: Record) -> list[tuple[str, Value]] | None:
    """Each inner layer with the text that reaches it, if they are known."""
    names = STRUCTURES[layer.info.fullname]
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
    if layer.info.fullname not in STRUCTURES:
        if patterns := _patterns(layer, host):
            yield dims.resolve(patterns[0], declared.bindings_of(layer.entries))
        return
    for _, part in _parts(layer) or ():
        yield from _needs(part, host)
        if layer.info.fullname == SEQUENTIAL and not _keeps_shape(part, host):
            return


def _keeps_shape(layer: Value, host: Host) -> bool:
    if not isinstance(layer, Record):
        return False
    if layer.info.fullname in STRUCTURES:
        parts = _parts(layer)
        if parts is None or layer.info.fullname in (CONCAT, BIDIRECTIONAL):
            return False
        keeps = [part is None or _keeps_shape(part, host) for _, part in parts]
        return any(keeps) if layer.info.fullname == RESIDUAL else all(keeps)
    takes, gives = _patterns(layer, host) or (None, None)
    return (
        takes is not None
        and takes == gives
        and all(axis.kind == "named" and not axis.broadcasts for axis in takes)
    )


def _patterns(layer: Record, host: Host) -> tuple[dims.Pattern, dims.Pattern | None] | None:
    """The annotations of the input and the output."""
    method = calls.attribute(layer, "forward", host)
    if not (isinstance(method, Function) and method.signature.arg_types):
        return None
    results = declared.tuple_items(method.signature.ret_type)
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


def _joined(shapes: list[PartialShape], where: str) -> PartialShape:
    ended = [(*shape, None) if shape == dims.UNKNOWN else shape for shape in shapes]
    try:
        leading = [with_size(shape, locate(shape, -1)) for shape in ended]
        return (*functools.reduce(same_shape, leading), total(tuple(s[-1] for s in ended)))
    except Unsure:
        return dims.UNKNOWN
    except Mistake as why:
        raise Mistake(
            f"{where}: the outputs must agree on all axes but the last, "
            f"but are {' and '.join(map(dims.show, shapes))}: {why}"
        ) from None
