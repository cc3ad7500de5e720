"""All that a run needs to go on."""

import functools
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from typednn.core.annotations import Array, Bool, Float, Int, UInt32
from typednn.core.errors import ShapeError
from typednn.core.freeze import freeze, freeze_array
from typednn.core.record import assemble, record, replace
from typednn.core.structure import Structure, structure_of
from typednn.core.tree import leaves
from typednn.layers.context import Context
from typednn.layers.protocol import Layer, refuse_shared_parameters, require_layer
from typednn.losses.protocol import Loss
from typednn.ops.random import Seed, make_key
from typednn.optimizers.protocol import Optimizer, Parameters, Step

Model = TypeVar("Model", bound=Layer)
Model_co = TypeVar("Model_co", bound=Layer, covariant=True)


@record
class TrainState(Generic[Model_co]):
    """A model in training. `step` and `epoch` count those that are done."""

    model: Model_co
    loss: Loss
    optimizer: Optimizer
    optimizer_state: object
    step: Int[Array, ""]
    epoch: Int[Array, ""]
    key: UInt32[Array, "2"]

    @staticmethod
    def init(
        model: Model, loss: Loss, optimizer: Optimizer, *, seed: Seed = 0
    ) -> "TrainState[Model]":
        """`seed` settles every later random choice: the order of the data, and layers' draws."""
        require_layer("model", model)
        for name, part in {"loss": loss, "optimizer": optimizer}.items():
            if isinstance(part, type):
                raise TypeError(f"{name} is a class: did you mean {part.__name__}(...)?")
            if not isinstance(part, Loss if name == "loss" else Optimizer):
                raise TypeError(
                    f"{name} is of type {type(part).__name__}: "
                    "the arguments are a model, a loss and an optimizer, in that order"
                )
        refuse_shared_parameters(model)
        zero = np.zeros((), np.int64)
        first_state = optimizer.init(trainable(model))
        return assemble(
            TrainState, [model, loss, optimizer, first_state, zero, zero, make_key(seed)]
        )

    def __post_init__(self) -> None:
        """`dataclasses.replace` comes through here, with a new model or optimizer."""
        refuse_shared_parameters(self.model)
        needed = self.optimizer.init(trainable(self.model))
        if problem := _first_difference(needed, self.optimizer_state):
            raise ShapeError(
                f"the optimizer's state does not fit this model and optimizer: {problem}. "
                "Start afresh with tn.TrainState.init(model, loss, optimizer)."
            )

    def context(self, mask: Bool[Array, "..."] | None = None) -> Context:
        """The context for this step: training mode, and random numbers of its own."""
        return assemble(Context, (True, self.key, mask, self.step, ""))


def require_state(state: object) -> None:
    if not isinstance(state, TrainState):
        raise TypeError(
            f"state is of type {type(state).__name__}: "
            "pass tn.TrainState.init(model, loss, optimizer)"
        )


class _Roles(NamedTuple):
    """Where each kind of array lies among a model's leaves."""

    trained: dict[str, int]
    decayed: frozenset[str]
    state: list[int]


@functools.lru_cache(maxsize=512)
def _roles(layout: Structure) -> _Roles:
    found = list(enumerate(layout.leaves))
    trained = {leaf.path: i for i, leaf in found if leaf.role != "state" and leaf.dtype.kind == "f"}
    decayed = frozenset(path for path, i in trained.items() if layout.leaves[i].role == "weight")
    return _Roles(trained, decayed, [i for i, leaf in found if leaf.role == "state"])


def trainable(model: object) -> Parameters:
    layout = structure_of(model)
    arrays = layout.flatten(model)
    return {path: arrays[index] for path, index in _roles(layout).trained.items()}


def apply_gradients(
    state: TrainState[Model], grads: Model, *, weight: Float[Array, ""] | None = None
) -> TrainState[Model]:
    """The state one optimizer step later. Fields whose role is "state" are copied from `grads`.

    `weight` is the batch's total weight, for optimizers that combine several batches.
    """
    layout = structure_of(state.model)
    roles, arrays = _roles(layout), layout.flatten(state.model)
    gradients = (
        layout.flatten(grads) if structure_of(grads) is layout else _conformed(grads, state.model)
    )
    params, param_grads = {}, {}
    for path, index in roles.trained.items():
        params[path], param_grads[path] = arrays[index], gradients[index]

    step = Step(state.step, weight, roles.decayed)
    updated, slots = state.optimizer.update(params, param_grads, state.optimizer_state, step)

    for path, index in roles.trained.items():
        new, old = updated[path], arrays[index]
        if new.shape != old.shape:
            raise ShapeError(f"the optimizer turned {path} from {old.shape} into {new.shape}")
        new = new if new.dtype is old.dtype else new.astype(old.dtype)
        arrays[index] = freeze_array(new) if type(new) is np.ndarray else freeze(new)
    for index in roles.state:
        arrays[index] = freeze(gradients[index])
    count = state.step[()] + 1  # a scalar adds faster than a 0-d array
    return replace(state, model=layout.build(arrays), optimizer_state=slots, step=count)


def _conformed(grads: object, model: object) -> list[Array]:
    """The arrays of `grads`, in the model's order and dtypes."""
    if problem := _first_difference(model, grads):
        raise ShapeError(f"the gradients do not fit the model: {problem}")
    found = leaves(grads)
    return [found[path].astype(param.dtype, copy=False) for path, param in leaves(model).items()]


def _first_difference(expected: object, found: object) -> str | None:
    wanted, held = (
        {leaf.path: leaf.shape for leaf in structure_of(tree).leaves} for tree in (expected, found)
    )
    for path in wanted | held:
        if wanted.get(path) != held.get(path):
            return (
                f"{path} should be {wanted.get(path, 'absent')}, but is {held.get(path, 'absent')}"
            )
    return None
