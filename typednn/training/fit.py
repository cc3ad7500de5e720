"""Many epochs, with a record of how they went."""

from typing import TypeAlias

from typednn.core.settings import require_count
from typednn.core.structure import structure_of
from typednn.engines.protocol import Engine
from typednn.training.data import Batch, Data
from typednn.training.epoch import run_epoch
from typednn.training.evaluate import engine_for, evaluate_data
from typednn.training.runner import Runner, StepFunction
from typednn.training.state import Model, TrainState

History: TypeAlias = dict[str, list[float]]


def fit(
    state: TrainState[Model],
    x: object,
    y: object,
    *,
    epochs: int = 1,
    batch_size: int = 32,
    shuffle: bool = True,
    validation: tuple[object, ...] | None = None,
    mask: object = None,
    sample_weight: object = None,
    step: StepFunction[Model] | None = None,
    engine: Engine = "native",
) -> tuple[TrainState[Model], History]:
    """Train for `epochs` further epochs.

    `validation` is `(x, y)`, perhaps followed by a mask and sample weights. The history has one
    value an epoch under "loss", and under "val_" and each name that `evaluate` gives.
    """
    require_count("epochs", epochs, minimum=0)
    precision = structure_of(state.model).precision
    data = Data(Batch(x, y, mask, sample_weight), precision)
    if validation is not None and not 2 <= len(validation) <= 4:
        raise ValueError("validation must be (x, y), (x, y, mask) or (x, y, mask, sample_weight)")
    held_out = validation and Data(Batch(*validation), precision)
    runner = Runner(state, step, engine)
    history: History = {"loss": []}
    for _ in range(epochs):
        state, loss = run_epoch(runner, state, data, batch_size, shuffle)
        history["loss"].append(loss)
        if held_out:
            chosen = runner.engine
            if chosen == "native":
                chosen = engine_for(state.model, held_out, epochs)
            for name, value in evaluate_data(state.model, state.loss, held_out, chosen).items():
                history.setdefault(f"val_{name}", []).append(value)
    return state, history
