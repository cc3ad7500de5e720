"""Many epochs, with a record of how they went."""

from typednn.core.settings import require_count
from typednn.engines.protocol import Engine, placement
from typednn.training.checkpoint import FilePath
from typednn.training.data import Batch
from typednn.training.errors import History
from typednn.training.feeds import FROM_SOURCE, feed_for
from typednn.training.fitting import Callback, Fitting
from typednn.training.metrics import Metrics, by_name
from typednn.training.progress import Bar, is_watched
from typednn.training.runner import StepFunction
from typednn.training.saver import Saver
from typednn.training.state import Model, TrainState
from typednn.training.stopping import EarlyStopping, Mode
from typednn.training.traces import Traces
from typednn.training.validation import Scorer


def fit(
    state: TrainState[Model],
    x: object,
    y: object = FROM_SOURCE,
    *,
    epochs: int = 1,
    batch_size: int = 32,
    shuffle: bool = True,
    validation: object = None,
    mask: object = None,
    sample_weight: object = None,
    metrics: Metrics | None = None,
    patience: int | None = None,
    monitor: str | None = None,
    mode: Mode | None = None,
    min_delta: float = 0.0,
    checkpoint: FilePath | None = None,
    checkpoint_every: int = 1,
    callback: Callback[Model] | None = None,
    progress: bool | None = None,
    step: StepFunction[Model] | None = None,
    engine: Engine = "native",
) -> tuple[TrainState[Model], History]:
    """Train for `epochs` further epochs. Returns the state, and each epoch's scores by name.

    Without `y`, `x` is a source of `(x, y)` batches: an iterable, or a function that returns one.
    `validation` is `(x, y)`, perhaps followed by a mask and sample weights, or such a source.
    `metrics` are functions of `(outputs, targets)`, given all of the validation data at once, or
    else of the training data.

    With `patience` or `monitor`, the state that comes back is the one with the best score, and
    training stops after `patience` epochs in a row that do not improve on it by `min_delta`.
    `checkpoint` is a file for the latest state; given the state in that file, the run is resumed.
    `callback(state, scores)` runs after each epoch; it may return True to stop, or a state to go on
    from.

    Raises `DivergedError` if a loss or parameter stops being finite, and `Interrupted` on Ctrl-C.
    Both have the last good `.state`.
    """
    require_count("epochs", epochs, minimum=0)
    require_count("checkpoint_every", checkpoint_every)
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of (state, scores), not {callback!r}")
    named = by_name(metrics)
    passes = epochs * (2 if named and validation is None else 1)
    feed = feed_for(
        state, Batch(x, y, mask, sample_weight), batch_size, shuffle, engine, passes=passes
    )
    traces = Traces()
    scorer = Scorer(state, feed, validation, named, epochs, traces)
    fitting = Fitting(state, feed, step, engine, traces, scorer, callback)
    if patience is not None or monitor is not None:
        fitting.stopping = EarlyStopping(scorer.names, monitor, mode, patience, min_delta)
    is_lead = placement(engine).rank == 0  # which writes checkpoints and draws the bar
    if checkpoint is not None:
        saver = Saver(checkpoint, checkpoint_every, scorer.names)
        if is_lead:
            saver.require_savable(state)
            fitting.saver = saver
        if standing := saver.resume(state):
            fitting.resume(standing)
    if is_lead and (progress or (progress is None and is_watched())):
        fitting.bar = Bar(int(state.epoch), epochs, at_once=bool(progress))
    return fitting.train(epochs)
