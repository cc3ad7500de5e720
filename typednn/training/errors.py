"""The two ways in which a run ends early. Both carry what it had achieved."""

from typing import Any, TypeAlias

from typednn.training.state import TrainState

History: TypeAlias = dict[str, list[float]]


class DivergedError(FloatingPointError):
    """A loss or a parameter has stopped being finite."""

    __module__ = "typednn"

    step: int  # the number of good steps before the bad one
    layer: str | None  # the first to go wrong, such as "model.layers[2]" or "loss"
    follows_update: bool = True  # or else the learning rate cannot be to blame
    state: TrainState[Any]  # the last good one
    best: TrainState[Any] | None = None  # if `fit` was monitoring a score
    history: History


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during `fit`."""

    __module__ = "typednn"

    state: TrainState[Any]  # after the last finished epoch
    latest: TrainState[Any]  # with the steps since then, as in the checkpoint
    best: TrainState[Any] | None = None  # if `fit` was monitoring a score
    history: History
