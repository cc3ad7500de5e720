"""Running a model on data without changing it."""

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from typednn.core.annotations import Array
from typednn.core.dispatch import is_tracing
from typednn.core.errors import TraceError
from typednn.core.memo import Memo
from typednn.core.signature import signature
from typednn.core.structure import structure_of
from typednn.engines.jit import jit
from typednn.engines.protocol import Engine, require_engine
from typednn.graph.capture import capture_pure
from typednn.graph.cost import seconds_saved
from typednn.graph.tape import refuse
from typednn.layers.protocol import HasForward, Layer
from typednn.losses.protocol import Loss
from typednn.training.data import Batch, Data, with_arrays
from typednn.training.dtypes import outputs_of
from typednn.training.feeds import FROM_SOURCE, source_of
from typednn.training.metrics import Gathered, Metric, Metrics, by_name
from typednn.training.runner import warn_of_numpy
from typednn.training.step import position_weight, score

Output = TypeVar("Output")

_PIECE_BYTES = 16 << 20  # of activations
_FEW_ROWS = 16  # that are one piece whatever the model
_plans: Memo[Hashable, "_Plan"] = Memo(256)


def predict(
    model: HasForward[Output, object],
    x: object,
    *,
    mask: object = None,
    engine: Engine | None = None,
) -> Output:
    """The model's outputs in evaluation mode.

    Works in pieces, and by default compiles when there is enough data for that to pay.
    """
    if is_tracing():
        result: Output = outputs_of(model, Batch(x, mask=mask))
        return result
    require_engine(engine or "native")
    data = Data(Batch(x, mask=mask), model)
    if data.is_one_vector:
        result = outputs_of(model, data.batch(data.read(slice(None))))
        return result
    whole: list[Array] = []
    for span, _, piece in _in_pieces(outputs_of, model, data, engine):
        if span.stop - span.start == data.rows:
            result = piece
            return result
        arrays = structure_of(piece).flatten(piece)
        whole = whole or [np.empty((data.rows, *array.shape[1:]), array.dtype) for array in arrays]
        for target, array in zip(whole, arrays):
            if array.shape[:1] != (span.stop - span.start,):
                raise ValueError(
                    "predict needs a model that gives one row of output for each of input"
                )
            target[span] = array
    result = with_arrays(piece, whole)
    return result


def evaluate(
    model: Layer,
    loss: Loss,
    x: object,
    y: object = FROM_SOURCE,
    *,
    mask: object = None,
    sample_weight: object = None,
    metrics: Metrics | None = None,
    engine: Engine | None = None,
) -> dict[str, float]:
    """The mean "loss" in evaluation mode, and the "accuracy" if the loss has a notion of it.

    Each of `metrics` is called once, with all the outputs and all the targets. Without `y`, `x` is
    a source of batches, as for `fit`.
    """
    require_engine(engine or "native")
    if isinstance(loss, type):
        raise TypeError(f"loss is a class: did you mean {loss.__name__}()?")
    batch, named = Batch(x, y, mask, sample_weight), by_name(metrics)
    if is_tracing():
        if named:
            refuse("evaluate with metrics", "call them on the outputs of predict")
        means: dict[str, Any] = {
            name: mean for name, (mean, _) in _scores(model, loss, False, batch)[0].items()
        }
        return means
    if y is FROM_SOURCE:
        parts: Iterable[Data] = source_of(batch, model, loss, passes=1).parts(0)
    else:
        parts = [Data(batch, model, loss)]
    return evaluate_parts(model, loss, parts, named, engine)


def score_names(loss: Loss, metrics: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(["loss", *["accuracy"] * hasattr(loss, "accuracy"), *metrics]))


def try_out(model: Layer, loss: Loss, data: Data) -> None:
    """Raise now, and not after an epoch, if the shapes of `data` do not fit."""
    with np.errstate(all="ignore"):
        _scores(model, loss, False, data.batch(data.read(slice(2))))


def evaluate_parts(
    model: Layer,
    loss: Loss,
    parts: Iterable[Data],
    metrics: Mapping[str, Metric],
    engine: Engine | None,
) -> dict[str, float]:
    totals: dict[str, tuple[float, float]] = {}
    gathered, settings = Gathered(), (loss, bool(metrics))
    pieces = (x for data in parts for x in _in_pieces(_scores, model, data, engine, *settings))
    for _, batch, (scores, outputs) in pieces:
        if metrics:
            gathered.add(outputs, batch.y, position_weight(model, batch.mask, batch.sample_weight))
        for name, (mean, weight) in scores.items():
            total, seen = totals.get(name, (0.0, 0.0))
            part = float(mean) * float(weight) if weight else 0.0
            totals[name] = total + part, seen + float(weight)
    means = {name: total / weight if weight else 0.0 for name, (total, weight) in totals.items()}
    return means | gathered.scores(metrics) if metrics else means


def engine_for(model: Layer, data: Data, repeats: int) -> Engine:
    """The quicker engine for evaluating this many times."""
    return "native" if data.rows * repeats >= _plan(model, data).rows_to_compile else "numpy"


def _scores(
    model: Layer, loss: Loss, keep_outputs: bool, batch: Batch
) -> tuple[dict[str, tuple[Array, Array]], Any]:
    """Each score's mean over the batch and the weight that it is a mean over; and the outputs."""
    outputs = outputs_of(model, batch)
    mean, cache = score(model, loss, outputs, batch.y, batch.mask, batch.sample_weight)
    scores = {"loss": (mean, cache.total_weight)}
    if hasattr(loss, "accuracy"):
        weight = position_weight(model, batch.mask, batch.sample_weight)
        scores["accuracy"] = loss.accuracy(outputs, batch.y, weight)
    return scores, outputs if keep_outputs else None


class _Plan(NamedTuple):
    rows: int  # in a piece
    rows_to_compile: float  # from which on compiling takes less time than it saves


def _plan(model: Any, data: Data) -> _Plan:
    """From a trace, not from timings: the same call must always give the same bits."""
    if data.rows <= _FEW_ROWS:
        return _Plan(_FEW_ROWS, math.inf)
    sample = data.batch(data.read(slice(_FEW_ROWS)))._replace(y=None, sample_weight=None)
    key = signature(model), signature(sample)
    if key in _plans:
        return _plans[key]
    try:
        nodes = capture_pure(outputs_of, model, sample).graph.nodes
    except Exception:  # if the fault is in the model, running it will show that
        return _plans.remember(key, _Plan(256, math.inf))
    row_bytes = sum(node.size * node.dtype.itemsize for node in nodes) / _FEW_ROWS
    rows = 2 ** int(math.log2(min(max(_PIECE_BYTES / max(row_bytes, 1), _FEW_ROWS), 4096)))
    saved = sum(map(seconds_saved, nodes)) / _FEW_ROWS
    return _plans.remember(key, _Plan(rows, (0.05 + 5e-4 * len(nodes)) / max(saved, 1e-12)))


@functools.cache
def _compiled(function: Callable[..., Any], engine: Engine) -> Callable[..., Any]:
    return jit(function, engine=engine)


def _in_pieces(
    function: Callable[..., Any], model: Any, data: Data, engine: Engine | None, *settings: object
) -> Iterator[tuple[slice, Batch, Any]]:
    plan = _plan(model, data)
    chosen: Engine = engine or ("native" if data.rows >= plan.rows_to_compile else "numpy")
    for start in range(0, data.rows, plan.rows):
        span = slice(start, min(start + plan.rows, data.rows))
        batch = data.batch(data.read(span))
        if engine is None and start and span.stop - start < plan.rows:
            chosen = "numpy"  # the short last piece is not worth compiling
        try:
            result = _compiled(function, chosen)(model, *settings, batch)
        except TraceError as refusal:
            if chosen == "numpy":
                raise
            chosen, result = "numpy", function(model, *settings, batch)
            warn_of_numpy(refusal)
        yield span, batch, result
