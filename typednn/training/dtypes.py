"""Which dtypes a model and a loss want their data in.

An annotation of the input or the targets settles that if it can. Otherwise the model is traced, and
an array that some annotation inside it refuses is traced back to the data that it came from.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from typednn.core.annotations import DType
from typednn.core.errors import ShapeError, TypeCheckError
from typednn.core.hints import alternatives, forward_hints, is_array_hint
from typednn.core.memo import Memo
from typednn.core.signature import signature
from typednn.core.structure import Leaf, structure_of
from typednn.core.switch import checks
from typednn.core.verify import takes_dtype
from typednn.graph.capture import capture
from typednn.graph.code import users_code
from typednn.graph.tracer import Tracer
from typednn.layers.calls import keeping_caches
from typednn.layers.container import Container
from typednn.layers.context import Context
from typednn.layers.protocol import forward
from typednn.training.traces import possible_effects

DTypes: TypeAlias = tuple[DType, ...]
Readings: TypeAlias = list[list[DType]]  # for each array, the dtypes left to try, in order

_LABELS = np.dtype(np.int64)
_known: Memo[Hashable, DTypes] = Memo(256)


def outputs_of(model: Any, batch: Any) -> Any:
    with keeping_caches(False):
        return forward(model, batch.x, None if batch.mask is None else Context(mask=batch.mask))[0]


def wanted_dtypes(
    model: Any,
    loss: Any,
    leaves: Sequence[Leaf],
    first_row: Callable[[DTypes], Any],
    of_this_call: dict[Hashable, DTypes],
) -> DTypes:
    """One for each of a batch's `leaves`; `first_row` reads a batch of one row in given dtypes."""
    key = signature(model), signature(loss), *[(x.path, x.shape[1:], x.dtype) for x in leaves]
    dtypes = _known.get(key) or of_this_call.get(key)
    if dtypes is None:
        dtypes = of_this_call[key] = _find(model, loss, leaves, first_row)
        # Users' code may count its runs, so each call must make as many as the last.
        if not users_code(outputs_of, structure_of((model, loss))):
            _known.remember(key, dtypes)
    return dtypes


def _find(
    model: Any, loss: Any, leaves: Sequence[Leaf], first_row: Callable[[DTypes], Any]
) -> DTypes:
    precision = structure_of(model).precision
    floats = np.dtype(np.float32) if precision is None else precision
    readings = [[_as_held(leaf, precision)] for leaf in leaves]
    for options, leaf in zip(readings, leaves):
        if leaf.path[0] == "x" and leaf.dtype.kind != "f":
            options.append(floats)
            options[:] = _allowed(options, _input_hint(model) if leaf.path == "x" else Any)
    readings = _settled(readings, (model, None), first_row)
    for options, leaf in zip(readings, leaves):
        if leaf.path[0] == "y" and loss is not None:
            # Floats and booleans may be labels; integers and booleans may be one-hot rows.
            kind = leaf.dtype.kind
            options += [_LABELS] * (kind in "fb") + [floats] * (kind != "f" and len(leaf.shape) > 1)
            hint = forward_hints(loss, 1)[1] if leaf.path == "y" else Any
            options[:] = _allowed(options, hint)
            members = filter(is_array_hint, alternatives(hint))
            if any(all(takes_dtype(x, dtype) for dtype in options) for x in members):
                del options[1:]  # as for regression, where any numbers will do
    return tuple(options[0] for options in _settled(readings, (model, loss), first_row))


def _as_held(leaf: Leaf, precision: DType | None) -> DType:
    if leaf.dtype.kind != "f":
        return leaf.dtype.newbyteorder("=")
    if precision is not None and leaf.path[0] == "x":
        return precision
    return np.dtype(np.float32 if leaf.dtype.itemsize <= 4 else np.float64)


def _allowed(options: list[DType], hint: Any) -> list[DType]:
    return [dtype for dtype in options if takes_dtype(hint, dtype)] or options[:1]


def _input_hint(layer: Any) -> Any:
    if isinstance(layer, Container) and layer.placed_parts():
        return _input_hint(layer.placed_parts()[0][1])
    return forward_hints(layer)[1] if hasattr(type(layer), "forward") else Any


def _settled(
    readings: Readings, judges: tuple[Any, Any], first_row: Callable[[DTypes], Any]
) -> Readings:
    """Each failure moves the arrays behind it on to their next dtype, for a few tries an array.

    If none works, the real run says what is wrong.
    """
    open_ones = [i for i, options in enumerate(readings) if len(options) > 1]
    chosen: DTypes | None = tuple(options[0] for options in readings)
    failures: dict[DTypes, _Failure] = {}

    def moved(dtypes: DTypes, places: list[int]) -> DTypes:
        pairs = enumerate(zip(readings, dtypes))
        return tuple(xs[(xs.index(x) + (i in places)) % len(xs)] for i, (xs, x) in pairs)

    while open_ones and chosen and len(failures) <= 3 * len(open_ones):
        with checks(True), np.errstate(all="ignore"):
            failure = _failure(*judges, partial(first_row, chosen))
        if failure is None:
            return [[dtype] for dtype in chosen]
        failures[chosen], blamed = failure, failure.sources or open_ones
        changes = [moved(chosen, places) for places in (blamed, *([i] for i in blamed))]
        chosen = next((dtypes for dtypes in changes if dtypes not in failures), None)
    # It may dislike the one row, and not the dtypes.
    unrefused = [[[x] for x in dtypes] for dtypes, why in failures.items() if not why.is_refusal]
    return unrefused[0] if unrefused else [options[:1] for options in readings]


class _Failure(NamedTuple):
    sources: list[int]  # among the batch's arrays, if they are known
    is_refusal: bool  # by an annotation


def _failure(model: Any, loss: Any, first_row: Callable[[], Any]) -> _Failure | None:
    arrays: list[Any] = []
    refusal = TypeCheckError if loss is None else ShapeError  # the dtype of targets says their form

    def run(model: Any, loss: Any, batch: Any) -> None:
        arrays[:] = structure_of(batch).flatten(batch)
        outputs = outputs_of(model, batch)
        if loss is not None:
            with keeping_caches(False):
                loss.forward(outputs, batch.y)

    # A trace might leave symbolic arrays in Python's state, and some code needs real ones.
    ways: list[Callable[..., object]] = [partial(capture, run), run]
    for way in ways[bool(possible_effects(outputs_of, model, loss)) :]:
        try:
            way(model, loss, first_row())
        except refusal as error:
            return _Failure(_sources(error.culprit, arrays, through_floats=loss is not None), True)
        except Exception:
            continue
        return None
    return _Failure([], False)


def _sources(culprit: Any, arrays: list[Any], *, through_floats: bool) -> list[int]:
    if type(culprit) is not Tracer:  # values are all that there is to go by
        return [i for i, x in enumerate(arrays) if _holds_the_same(x, culprit)]
    reached, pending = set(), [culprit.node]
    while pending:
        node = pending.pop()
        if node not in reached and (through_floats or node.dtype.kind != "f"):
            reached.add(node)
            pending += node.args
    return [index for index, array in enumerate(arrays) if array.node in reached]


def _holds_the_same(a: Any, b: Any) -> bool:
    are_real = type(a) is type(b) is np.ndarray
    return are_real and a.dtype == b.dtype and a.tobytes() == b.tobytes()
