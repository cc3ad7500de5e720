"""Which dtypes a model and a loss want their data in.

Their own shape checks decide, on one row of zeros: so a user's layers count as built-in ones do,
and so do layers in front that take anything, such as `Flatten`.
"""

import inspect
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from typednn.core.annotations import Array, DType
from typednn.core.errors import ShapeError, TypeCheckError
from typednn.core.hints import alternatives, hint_of, is_array_hint, signature_of
from typednn.core.memo import Memo
from typednn.core.signature import signature
from typednn.core.structure import Leaf, structure_of
from typednn.core.switch import checks
from typednn.graph.code import users_code
from typednn.layers.context import Context
from typednn.layers.protocol import forward

DTypes: TypeAlias = tuple[DType, ...]

_LABELS = np.dtype(np.int64)
_MOST_TRIES = 256
_known: Memo[Hashable, DTypes] = Memo(256)


def outputs_of(model: Any, batch: Any) -> Any:
    return forward(model, batch.x, None if batch.mask is None else Context(mask=batch.mask))[0]


def wanted_dtypes(
    model: Any,
    loss: Any,
    leaves: Sequence[Leaf],
    build: Callable[[list[Array]], Any],
    of_this_call: dict[Hashable, DTypes],
) -> DTypes:
    """One for each of a batch's `leaves`; `build` makes a batch of such arrays."""
    key = signature(model), signature(loss), *[(x.path, x.shape[1:], x.dtype) for x in leaves]
    dtypes = _known.get(key) or of_this_call.get(key)
    if dtypes is None:
        dtypes = of_this_call[key] = _find(model, loss, leaves, build)
        # Users' code may count its runs, so each call must make as many as the last.
        if not users_code(outputs_of, structure_of((model, loss))):
            _known.remember(key, dtypes)
    return dtypes


def _find(
    model: Any, loss: Any, leaves: Sequence[Leaf], build: Callable[[list[Array]], Any]
) -> DTypes:
    precision = structure_of(model).precision
    floats = np.dtype(np.float32) if precision is None else precision

    def sample(dtypes: DTypes) -> Any:
        makers = [np.ones if leaf.path == "mask" else np.zeros for leaf in leaves]
        return build([make((1, *x.shape[1:]), d) for make, x, d in zip(makers, leaves, dtypes)])

    def run_model(dtypes: DTypes) -> None:
        outputs_of(model, sample(dtypes))

    def run_loss(dtypes: DTypes) -> None:
        batch = sample(dtypes)
        loss.forward(outputs_of(model, batch), batch.y)

    dtypes = tuple(_as_held(leaf, precision) for leaf in leaves)
    inputs = [[floats] * (x.path[0] == "x" and x.dtype.kind != "f") for x in leaves]
    dtypes = _first_accepted(run_model, TypeCheckError, dtypes, inputs)
    if loss is None or _takes_any_numbers(loss):
        return dtypes
    targets = [_other_readings(x, floats) if x.path[0] == "y" else [] for x in leaves]
    return _first_accepted(run_loss, ShapeError, dtypes, targets)


def _as_held(leaf: Leaf, precision: DType | None) -> DType:
    if leaf.dtype.kind != "f":
        return leaf.dtype.newbyteorder("=")
    if precision is not None and leaf.path[0] == "x":
        return precision
    return np.dtype(np.float32 if leaf.dtype.itemsize <= 4 else np.float64)


def _other_readings(targets: Leaf, floats: DType) -> list[DType]:
    """Floats and booleans may be labels; integers and booleans may be one-hot rows."""
    kind = targets.dtype.kind
    return [_LABELS] * (kind in "fb") + [floats] * (kind != "f" and len(targets.shape) > 1)


def _takes_any_numbers(loss: Any) -> bool:
    """Whether the annotation of the targets leaves nothing to try, as for regression."""
    function = inspect.unwrap(type(loss).forward)
    try:
        hint = hint_of(function, list(signature_of(function).parameters)[2], [loss])
    except (NameError, IndexError):
        return False
    taken = [set(member.dtypes) for member in alternatives(hint) if _lists_dtypes(member)]
    return any({"int64", "float32"} <= names for names in taken)


def _lists_dtypes(hint: Any) -> bool:
    return is_array_hint(hint) and isinstance(hint.dtypes, tuple | list)


def _first_accepted(
    run: Callable[[DTypes], None],
    refusal: type[Exception],
    given: DTypes,
    others: list[list[DType]],
) -> DTypes:
    """If all are refused, the data stays as it is, and the real run says what is wrong."""
    unrefused = []
    for dtypes in _fewest_changes_first(given, others) if any(others) else ():
        try:
            with checks(True), np.errstate(all="ignore"):
                run(dtypes)
        except refusal:
            continue
        except Exception:  # it may be the zeros that are disliked, and not their dtype
            unrefused.append(dtypes)
        else:
            return dtypes
    return unrefused[0] if unrefused else given


def _fewest_changes_first(given: DTypes, others: list[list[DType]]) -> Iterator[DTypes]:
    changes = [(index, dtype) for index, options in enumerate(others) for dtype in options]
    some = (c for count in range(len(changes)) for c in itertools.combinations(changes, count))
    for chosen in map(dict, [*itertools.islice(some, _MOST_TRIES), tuple(changes)]):
        yield tuple(chosen.get(index, dtype) for index, dtype in enumerate(given))
