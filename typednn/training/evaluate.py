"""Running a model on data without changing it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from typednn.core.annotations import Array
from typednn.core.dispatch import is_tracing
from typednn.core.nodes import offers
from typednn.core.settings import require_count
from typednn.core.structure import structure_of
from typednn.core.tree import map_arrays, with_arrays
from typednn.derive.loss import as_loss
from typednn.engines.protocol import Engine, require_engine
from typednn.graph.code import users_code
from typednn.graph.tape import refuse
from typednn.layers.calls import keeping_caches
from typednn.layers.protocol import HasForward, Layer
from typednn.losses.mean import per_weight, weighted
from typednn.losses.protocol import HasAccuracy, Loss, LossFunction
from typednn.ops.scan import scan
from typednn.training.columns import as_one_row
from typednn.training.data import Batch, Data, Reader
from typednn.training.dtypes import outputs_of
from typednn.training.feeds import FROM_SOURCE, source_of
from typednn.training.metrics import Gathered, Metric, Metrics, by_name
from typednn.training.pieces import Job, Pieces
from typednn.training.soundness import require_logits
from typednn.training.step import position_weight, score
from typednn.training.traces import Traces, warn

Output = TypeVar("Output")
Scores: TypeAlias = dict[str, tuple[Array, Array]]  # each a mean, and the weight that it is over

NO_WEIGHT = "no row has any weight, as all are masked, ignored or weigh 0"


def predict(
    model: HasForward[Output, object],
    x: object,
    *,
    mask: object = None,
    batch_size: int | None = None,
    engine: Engine | None = None,
) -> Output:
    """The outputs of `forward` in evaluation mode: on all of `x`, or on each `batch_size` rows.

    Works in pieces if the model treats each row by itself, and by default compiles when there is
    enough data for that to pay.
    """
    if is_tracing():
        if batch_size is not None:
            refuse("predict with a batch_size", "leave it out")
        result: Output = outputs_of(model, Batch(x, mask=mask))
        return result
    _require_options(engine, batch_size)
    reader = Reader(model)
    data = Data(Batch(as_one_row(x, reader.columns), mask=mask), reader)
    if data.is_one_vector:
        result = outputs_of(model, data.batch(data.read(slice(None))))
    else:
        result = _joined(
            Pieces(engine).run(Job(outputs_of, model, (), batch_size), data), data.rows
        )
    return result


def _require_options(engine: Engine | None, batch_size: int | None) -> None:
    require_engine(engine or "native")
    if batch_size is not None:
        require_count("batch_size", batch_size)


def _joined(pieces: Iterator[tuple[slice, Batch, Any]], rows: int) -> Any:
    whole: list[Array] = []
    for span, _, piece in pieces:
        if span.stop - span.start == rows:
            return piece
        arrays = structure_of(piece).flatten(piece)
        whole = whole or [np.empty((rows, *array.shape[1:]), array.dtype) for array in arrays]
        for target, array in zip(whole, arrays):
            if array.shape != target[span].shape:
                raise ValueError(
                    "to work in batches, the model must give one row of output for each of input"
                )
            target[span] = array
    return with_arrays(piece, whole)


def evaluate(
    model: Layer,
    loss: Loss | LossFunction,
    x: object,
    y: object = FROM_SOURCE,
    *,
    mask: object = None,
    sample_weight: object = None,
    metrics: Metrics | None = None,
    batch_size: int | None = None,
    engine: Engine | None = None,
) -> dict[str, float]:
    """The mean "loss" in evaluation mode, and the "accuracy" if the loss has a notion of it.

    The data counts as one batch, unless `batch_size` is given; that matters only where the model or
    the loss lets rows interact. Each of `metrics` is called once, with all the outputs and all the
    targets. Without `y`, `x` is a source of batches, as for `fit`.
    """
    _require_options(engine, batch_size)
    if isinstance(loss, type):
        raise TypeError(f"loss is a class: did you mean {loss.__name__}()?")
    loss = cast(Loss, as_loss(loss))
    require_logits(model, loss)
    batch, named = Batch(x, y, mask, sample_weight), by_name(metrics)
    if is_tracing():
        if named or batch_size:
            refuse("evaluate with metrics or a batch_size", "work from the outputs of predict")
        means: dict[str, Any] = {
            name: mean for name, (mean, _) in _scores(model, loss, False, None, batch)[0].items()
        }
        return means
    traces, reader = Traces(), Reader(model, loss)
    if y is FROM_SOURCE:
        parts = source_of(batch, reader, passes=1).parts(0, traces)
    else:
        parts = iter([Data(batch, reader)])
    scores = evaluate_parts(model, loss, parts, named, Pieces(engine, traces), batch_size)
    if scores is None:
        warn(f"the scores mean nothing: {NO_WEIGHT}")
    return scores or dict.fromkeys(named, math.nan) | dict.fromkeys(score_names(loss, ()), 0.0)


def score_names(loss: Loss, metrics: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(["loss", *["accuracy"] * offers(loss, HasAccuracy), *metrics]))


def try_out(model: Layer, loss: Loss, data: Data, rows: int) -> None:
    """Raise now, and not after an epoch, if the shapes of `data` do not fit."""
    with np.errstate(all="ignore"):
        _scores(model, loss, False, None, data.batch(data.read(slice(rows))))


def may_couple_rows(loss: Loss) -> bool:
    """The kit's losses are all means over rows."""
    return bool(users_code(score, structure_of(loss)))


def evaluate_parts(
    model: Layer,
    loss: Loss,
    parts: Iterable[Data],
    metrics: Mapping[str, Metric],
    pieces: Pieces,
    batch_size: int | None,
) -> dict[str, float] | None:
    """None if nothing has any weight."""
    totals: dict[str, tuple[float, float]] = {}
    gathered = Gathered()
    for data in parts:
        for batch, scores, outputs in _scored(model, loss, data, bool(metrics), pieces, batch_size):
            if metrics:
                weight = position_weight(model, batch.mask, batch.sample_weight)
                gathered.add(outputs, batch.y, weight)
            for name, (mean, weight) in scores.items():
                total, seen = totals.get(name, (0.0, 0.0))
                part = float(mean) * float(weight) if weight else 0.0
                totals[name] = total + part, seen + float(weight)
    if not totals["loss"][1]:
        return None
    means = {name: total / weight if weight else 0.0 for name, (total, weight) in totals.items()}
    return means | gathered.scores(metrics) if metrics else means


def _scored(
    model: Layer, loss: Loss, data: Data, keep_outputs: bool, pieces: Pieces, batch_size: int | None
) -> Iterator[tuple[Batch, Scores, Any]]:
    if not may_couple_rows(loss):
        job = Job(_scores, model, (loss, keep_outputs, None), batch_size)
    elif batch_size:
        job = Job(_scores, model, (loss, keep_outputs, batch_size), batch_size, True)
    else:
        outputs = _joined(pieces.run(Job(outputs_of, model), data), data.rows)
        batch = data.without_inputs(slice(None))
        yield batch, _scores_of(model, loss, outputs, batch), outputs
        return
    for _, batch, (scores, outputs) in pieces.run(job, data):
        yield batch, scores, outputs


def _scores(
    model: Layer, loss: Loss, keep_outputs: bool, batch_size: int | None, batch: Batch
) -> tuple[Scores, Any]:
    outputs, rows = outputs_of(model, batch), structure_of(batch).leaves[0].shape[0]
    if batch_size is None or rows <= batch_size:
        scores = _scores_of(model, loss, outputs, batch)
    else:
        scores = _scores_by_batch(model, loss, (outputs, batch._replace(x=None)), rows, batch_size)
    return scores, outputs if keep_outputs else None


def _scores_of(model: Layer, loss: Loss, outputs: Any, batch: Batch) -> Scores:
    with keeping_caches(False):
        mean, cache = score(model, loss, outputs, batch.y, batch.mask, batch.sample_weight)
    scores = {"loss": (mean, cache.total_weight)}
    if offers(loss, HasAccuracy):
        weight = position_weight(model, batch.mask, batch.sample_weight)
        scores["accuracy"] = loss.accuracy(outputs, batch.y, weight)
    return scores


def _scores_by_batch(
    model: Layer, loss: Loss, given: tuple[Any, Batch], rows: int, size: int
) -> Scores:
    def add(totals: Any, part: tuple[Any, Batch]) -> Any:
        found = _scores_of(model, loss, *part)
        return {
            name: (total + weighted(*found[name]), weight + found[name][1])
            for name, (total, weight) in totals.items()
        }

    whole = rows - rows % size
    arrays = structure_of(given).flatten(given)
    totals, _ = scan(
        lambda totals, batch: (add(totals, with_arrays(given, batch)), None),
        dict.fromkeys(score_names(loss, ()), (np.zeros(()), np.zeros(()))),
        tuple(x[:whole].reshape(whole // size, size, *x.shape[1:]) for x in arrays),
    )
    if whole < rows:
        totals = add(totals, map_arrays(lambda x: x[whole:], given))
    return {name: (per_weight(total, weight), weight) for name, (total, weight) in totals.items()}
