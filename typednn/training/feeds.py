"""Where an epoch's batches come from: data that is at hand, or a source that yields them."""

import inspect
import math
from collections.abc import Iterable, Iterator, Sized
from typing import Any, NamedTuple, TypeAlias

from typednn.core.annotations import Array
from typednn.core.settings import require_count
from typednn.core.structure import structure_of
from typednn.engines.protocol import Engine
from typednn.training import tables
from typednn.training.data import Batch, Data
from typednn.training.order import Order
from typednn.training.state import TrainState, require_state

FROM_SOURCE: Any = ...  # the default of `y`, as None is for steps that take no targets

_PIECE_WORK = 1 << 32  # rows times parameters: a bar moves, and a bad loss shows, between pieces
_KEPT_BYTES = 2 << 20


class Piece(NamedTuple):
    """Batches of one size."""

    data: Data
    arrays: list[Array]  # of shape (steps, batch, ...)
    done: float  # the share of the epoch that ends with it, or 0 if that is unknown

    def steps(self, span: slice) -> "Piece":
        return self._replace(arrays=[array[span] for array in self.arrays])


class AtHand:
    """Cuts `data` into batches, in an order that depends only on the key and the epoch."""

    def __init__(
        self, data: Data, model: object, batch_size: int, shuffle: bool, piece_bytes: int
    ) -> None:
        require_count("batch_size", batch_size)
        self.columns = data.columns
        self._data, self._batch_size, self._shuffle = data, int(batch_size), shuffle
        self._cuts = list(_cuts(data, model, self._batch_size, piece_bytes))

    def parts(self, epoch: int) -> Iterable[Data]:
        return [self._data]

    def pieces(self, key: Array, epoch: int) -> Iterator[Piece]:
        data = self._data
        order = Order(key, epoch, data.rows, self._batch_size) if self._shuffle else None
        for span, leading in self._cuts:
            arrays = data.read(span if order is None else order.take(span.stop - span.start))
            batches = [x.reshape(leading + x.shape[1:]) for x in arrays]
            yield Piece(data, batches, span.stop / data.rows)

    replay = pieces


class Source:
    """The user's own batches: an iterable, or a function that returns one for each epoch."""

    def __init__(self, source: Any, model: object, loss: object, *, passes: int) -> None:
        is_data = hasattr(source, "shape") or isinstance(source, str | dict)
        if is_data or not (callable(source) or isinstance(source, Iterable)):
            raise TypeError(
                f"y is missing, so x must be a source of (x, y) batches, "
                f"but is of type {type(source).__name__}"
            )
        if isinstance(source, Iterator) and passes > 1:
            raise ValueError(
                f"an iterator is spent after one pass, and this run needs {passes}. {_ADVICE}"
            )
        self._source, self._model, self._loss = source, model, loss
        self._count = 0  # of batches in the last epoch
        self._kept: list[Piece] | None = None

    def parts(self, epoch: int) -> Iterator[Data]:
        return (data for data, _ in self._batches(epoch))

    def pieces(self, key: Array, epoch: int) -> Iterator[Piece]:
        self._kept, room = [], _KEPT_BYTES
        for data, done in self._batches(epoch):
            piece = Piece(data, [x[None] for x in data.read(slice(None))], done)
            room -= data.rows * data.row_bytes + 4096
            if room < 0:
                self._kept = None
            elif self._kept is not None:  # copied, as a source may fill one buffer again and again
                self._kept.append(piece._replace(arrays=[x.copy() for x in piece.arrays]))
            yield piece

    def replay(self, key: Array, epoch: int) -> Iterable[Piece]:
        """The latest epoch again: exactly if it was short, else as the source now gives it."""
        return self._kept or self.pieces(key, epoch)

    def _batches(self, epoch: int) -> Iterator[tuple[Data, float]]:
        batches = self._source
        if not isinstance(batches, Iterable):
            batches = batches(epoch) if _needs_argument(batches) else batches()
        count, expected = 0, self._count or _length(batches)
        for count, item in enumerate(batches, 1):
            if not (isinstance(item, tuple | list) and 2 <= len(item) <= 4):
                raise TypeError(
                    f"y is missing, so x must be a source of batches, each {BATCH_FORMS}; "
                    f"but batch {count - 1} is of type {type(item).__name__}"
                )
            try:
                data = Data(Batch(*item), self._model, self._loss)
            except (ValueError, TypeError) as error:
                raise type(error)(f"in batch {count - 1} of the source, {error}") from None
            yield data, min(count / expected, 1) if expected else 0
        if not count:
            raise ValueError(f"the source gave no batches: it is empty or spent. {_ADVICE}")
        self._count = count


Feed: TypeAlias = AtHand | Source

BATCH_FORMS = "(x, y), (x, y, mask) or (x, y, mask, sample_weight)"
_ADVICE = "Pass a list of batches, or a function that starts a new iterator for each epoch."


def feed_for(
    state: TrainState[Any],
    batch: Batch,
    batch_size: int,
    shuffle: bool,
    engine: Engine,
    *,
    passes: int,
) -> Feed:
    require_state(state)
    if isinstance(batch.x, AtHand):  # the scikit-learn estimators order their own batches
        return batch.x
    if batch.y is FROM_SOURCE:
        return source_of(batch, state.model, state.loss, passes=passes)
    # A device stands idle between pieces, and gains nothing from this processor's cache.
    piece_bytes = tables.PIECE_BYTES * (16 if engine == "jax" else 1)
    data = Data(batch, state.model, state.loss)
    return AtHand(data, state.model, batch_size, shuffle, piece_bytes)


def source_of(batch: Batch, model: object, loss: object, *, passes: int) -> Source:
    if batch.mask is not None or batch.sample_weight is not None:
        raise TypeError(f"with a source, masks and weights belong in each batch: {BATCH_FORMS}")
    return Source(batch.x, model, loss, passes=passes)


def _needs_argument(function: Any) -> bool:
    """Whether a source wants the epoch's number: it has a required parameter, or one so named."""
    first = next(iter(inspect.signature(function).parameters.values()), None)
    if first is None or first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD):
        return False
    return first.default is first.empty or first.name == "epoch"


def _length(batches: object) -> int:
    try:
        return len(batches) if isinstance(batches, Sized) else 0
    except TypeError:  # a loader over a stream has the method, but no length
        return 0


def _cuts(
    data: Data, model: object, batch_size: int, piece_bytes: int
) -> Iterator[tuple[slice, tuple[int, int]]]:
    """For each run of equal batches, its rows, and the number and size of its batches."""
    layout = structure_of(model)
    # A layer that needs several rows at once says so with a class attribute.
    smallest = max(getattr(cls, "min_batch_size", 1) for cls in layout.classes)
    full, rest = divmod(data.rows, batch_size)
    if full and 0 < rest < smallest:  # too few rows to stand alone join the batch before them
        full, rest = full - 1, rest + batch_size
    parameters = sum(math.prod(leaf.shape) for leaf in layout.leaves)
    rows = min(piece_bytes // max(1, data.row_bytes), _PIECE_WORK // max(1, parameters))
    most = max(1, rows // batch_size)
    for first in range(0, full, most):
        steps = min(most, full - first)
        yield slice(first * batch_size, (first + steps) * batch_size), (steps, batch_size)
    if rest:
        yield slice(data.rows - rest, data.rows), (1, rest)
