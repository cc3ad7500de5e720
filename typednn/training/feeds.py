"""Where an epoch's batches come from: data that is at hand, or a source that yields them."""

import functools
import math
from collections.abc import Iterable, Iterator, Sized
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from typednn.core.annotations import Array
from typednn.core.hints import signature_of
from typednn.core.nodes import offers
from typednn.core.settings import require_count
from typednn.core.structure import Structure, structure_of
from typednn.engines.protocol import Engine, placement
from typednn.layers.protocol import HasMinBatchSize
from typednn.training import tables
from typednn.training.data import Batch, Data, Reader
from typednn.training.order import Order
from typednn.training.state import TrainState, require_state
from typednn.training.traces import Traces

T = TypeVar("T")

FROM_SOURCE: Any = ...  # the default of `y`, as None is for steps that take no targets

_PIECE_WORK = 1 << 32  # rows times parameters: a bar moves, and a bad loss shows, between pieces
_KEPT_BYTES = 2 << 20


class Piece(NamedTuple):
    """Batches of one size."""

    data: Data
    arrays: list[Array]  # of shape (steps, batch, ...)
    done: float  # the share of the epoch that ends with it, or 0 if that is unknown
    # What a batch's mean weight is set against: all of `data`, or all of a source so far.
    mean_over: Literal["whole", "source"] | None = None

    @property
    def length(self) -> int:
        return len(self.arrays[0])

    def steps(self, span: slice) -> "Piece":
        return self._replace(arrays=[array[span] for array in self.arrays])


def skipping(pieces: Iterable[Piece], steps: int) -> Iterator[Piece]:
    for piece in pieces:
        if steps < piece.length:
            yield piece.steps(slice(steps, None)) if steps else piece
        steps = max(0, steps - piece.length)


class AtHand:
    """Cuts `data` into batches, in an order that depends only on the key and the epoch."""

    runs_users_code = False

    def __init__(
        self, data: Data, reader: Reader, batch_size: int, shuffle: bool, piece_bytes: int
    ) -> None:
        require_count("batch_size", batch_size)
        self.reader, self.batch_size = reader, int(batch_size)
        self.plan = data.rows, self.batch_size, bool(shuffle)  # settles the batches, with the key
        self._data, self._shuffle = data, shuffle
        self._cuts = list(_cuts(data, reader.model, self.batch_size, piece_bytes))

    def sketch(self) -> int | None:
        return self._data.sketch()

    def parts(self, epoch: int, traces: Traces) -> Iterable[Data]:
        return [self._data]

    def pieces(self, key: Array, epoch: int) -> Iterator[Piece]:
        data = self._data
        order = Order(key, epoch, data.rows, self.batch_size) if self._shuffle else None
        for span, leading in self._cuts:
            arrays = data.read(span if order is None else order.take(span.stop - span.start))
            batches = [x.reshape(leading + x.shape[1:]) for x in arrays]
            yield Piece(data, batches, span.stop / data.rows, "whole")

    replay = pieces


class Source:
    """The user's own batches: an iterable, or a function that returns one for each epoch."""

    def __init__(self, source: Any, reader: Reader, *, passes: int) -> None:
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
        self._source, self.reader = source, reader
        self.runs_users_code = type(source) not in (list, tuple)
        self.batch_size: int | None = None  # of the first batch
        self.plan: object = None  # tells whether an epoch under way can go on from its batches
        self._count = 0  # of batches in the last epoch
        self._kept: list[Piece] | None = None

    def parts(self, epoch: int, traces: Traces) -> Iterator[Data]:
        return (data for data, _ in watched(self, self._batches(epoch), traces))

    def pieces(self, key: Array, epoch: int) -> Iterator[Piece]:
        self._kept, room = [], _KEPT_BYTES
        for data, done in self._batches(epoch):
            piece = Piece(data, [x[None] for x in data.read(slice(None))], done, "source")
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
                data = Data(Batch(*item), self.reader)
            except (ValueError, TypeError) as error:
                raise type(error)(f"in batch {count - 1} of the source, {error}") from None
            self.batch_size = self.batch_size or data.rows
            if count == 1:  # an iterator may be the very one whose first batches are gone
                self.plan = data.sketch() if isinstance(self._source, Iterator) else data.rows
            yield data, min(count / expected, 1) if expected else 0
        if not count:
            raise ValueError(f"the source gave no batches: it is empty or spent. {_ADVICE}")
        self._count = count


Feed: TypeAlias = AtHand | Source

BATCH_FORMS = "(x, y), (x, y, mask) or (x, y, mask, sample_weight)"
_ADVICE = "Pass a list of batches, or a function that starts a new iterator for each epoch."


def watched(feed: Feed, items: Iterable[T], traces: Traces) -> Iterator[T]:
    """A source may change a setting of users' code: as it starts, with a batch, or as it ends."""
    if not feed.runs_users_code:
        yield from items
        return
    traces.is_watched = True
    for index, item in enumerate(items):
        traces.recheck() if index else traces.forget()
        yield item
    traces.forget()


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
    reader = Reader(state.model, state.loss)
    if batch.y is FROM_SOURCE:
        return source_of(batch, reader, passes=passes)
    piece_bytes = tables.PIECE_BYTES * (16 if placement(engine).wants_long_calls else 1)
    return AtHand(Data(batch, reader), reader, batch_size, shuffle, piece_bytes)


def source_of(batch: Batch, reader: Reader, *, passes: int) -> Source:
    if batch.mask is not None or batch.sample_weight is not None:
        raise TypeError(f"with a source, masks and weights belong in each batch: {BATCH_FORMS}")
    return Source(batch.x, reader, passes=passes)


def _needs_argument(function: Any) -> bool:
    """Whether a source wants the epoch's number: it has a required parameter, or one so named."""
    first = next(iter(signature_of(function).parameters.values()), None)
    if first is None or first.kind not in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD):
        return False
    return first.default is first.empty or first.name == "epoch"


def _length(batches: object) -> int:
    try:
        return len(batches) if isinstance(batches, Sized) else 0
    except TypeError:  # a loader over a stream has the method, but no length
        return 0


@functools.lru_cache(maxsize=64)
def _min_batch_size(layout: Structure) -> int:
    classes: set[Any] = layout.classes
    return max((x.min_batch_size for x in classes if offers(x, HasMinBatchSize)), default=1)


def _cuts(
    data: Data, model: object, batch_size: int, piece_bytes: int
) -> Iterator[tuple[slice, tuple[int, int]]]:
    """For each run of equal batches, its rows, and the number and size of its batches."""
    layout = structure_of(model)
    full, rest = divmod(data.rows, batch_size)
    if full and 0 < rest < _min_batch_size(layout):  # these join the batch before them
        full, rest = full - 1, rest + batch_size
    parameters = sum(math.prod(leaf.shape) for leaf in layout.leaves)
    rows = min(piece_bytes // max(1, data.row_bytes), _PIECE_WORK // max(1, parameters))
    most = max(1, rows // batch_size)
    for first in range(0, full, most):
        steps = min(most, full - first)
        yield slice(first * batch_size, (first + steps) * batch_size), (steps, batch_size)
    if rest:
        yield slice(data.rows - rest, data.rows), (1, rest)
