"""All that a run needs to go on."""

import dataclasses
import functools
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from typednn.core.annotations import Array, Bool, Float, Int, UInt32
from typednn.core.calls import announced
from typednn.core.errors import ShapeError
from typednn.core.freeze import freeze, freeze_array
from typednn.core.nodes import is_same_class, walk
from typednn.core.record import assemble, field, label, record, replace
from typednn.core.structure import Structure, structure_of
from typednn.core.tree import all_marked, leaves
from typednn.derive.loss import as_loss
from typednn.layers.context import Context, as_mask
from typednn.layers.protocol import Layer, refuse_shared_parameters, require_layer
from typednn.losses.protocol import Loss, LossFunction
from typednn.ops.random import Seed, make_key
from typednn.optimizers.protocol import Optimizer, Parameters, Step
from typednn.training.soundness import require_trainable

Model = TypeVar("Model", bound=Layer)
Model_co = TypeVar("Model_co", bound=Layer, covariant=True)


@record
class BatchWeight:
    """What `fit` tells `apply_gradients` of a weighted batch."""

    mean: Float[Array, ""]
    count: Float[Array, ""]  # what the total weight would be if every weight were 1
    scale: Float[Array, ""]  # the mean over that of all the data


@record
class TrainState(Generic[Model_co]):
    """A model in training. `step` and `epoch` count those that are done.

    `weights_seen` sums up the weights that a source of batches has lately given. In a state from
    the middle of an epoch, `partway` says how far that had come.
    """

    model: Model_co
    loss: Loss
    optimizer: Optimizer
    optimizer_state: object
    step: Int[Array, ""]
    epoch: Int[Array, ""]
    key: UInt32[Array, "2"]
    weights_seen: Float[Array, "2 4"] | None = field(default=None, kw_only=True)
    partway: object = label()
    batch_weight: BatchWeight | None = label()  # only within a step
    # `dataclasses.replace` reads this from the state that it copies, and so hands that state over.
    _earlier: dataclasses.InitVar[object] = field(default=property(lambda x: x), kw_only=True)

    @staticmethod
    def init(
        model: Model, loss: Loss | LossFunction, optimizer: Optimizer, *, seed: Seed = 0
    ) -> "TrainState[Model]":
        """`seed` settles every later random choice: the order of the data, and layers' draws."""
        require_layer("model", model)
        loss = as_loss(loss)
        for name, part in {"loss": loss, "optimizer": optimizer}.items():
            if isinstance(part, type):
                raise TypeError(f"{name} is a class: did you mean {part.__name__}(...)?")
            if not isinstance(part, Loss if name == "loss" else Optimizer):
                raise TypeError(
                    f"{name} is of type {type(part).__name__}: "
                    "the arguments are a model, a loss and an optimizer, in that order"
                )
        refuse_shared_parameters(model)
        require_trainable(model, loss)
        model = all_marked(model, 0)
        zero = np.zeros((), np.int64)
        first_state = optimizer.init(trainable(model))
        return assemble(
            TrainState, [model, loss, optimizer, first_state, zero, zero, make_key(seed)]
        )

    def __post_init__(self, _earlier: object) -> None:
        """`dataclasses.replace` comes through here, with a new model or optimizer."""
        refuse_shared_parameters(self.model)
        object.__setattr__(self, "model", all_marked(self.model, 0))
        object.__setattr__(self, "loss", as_loss(self.loss))
        needed = self.optimizer.init(trainable(self.model))
        problem = _first_difference(needed, self.optimizer_state)
        if isinstance(_earlier, TrainState) and _earlier.optimizer_state is self.optimizer_state:
            problem = problem or _other_rule(_earlier, self.optimizer)
        if problem:
            raise ShapeError(
                f"the optimizer's state does not fit this model and optimizer: {problem}. "
                "Start afresh with tn.TrainState.init(model, loss, optimizer)."
            )

    def context(self, mask: Bool[Array, "..."] | None = None) -> Context:
        """The context for this step: training mode, and random numbers of its own."""
        return assemble(Context, (True, self.key, as_mask(mask), self.step, ""))


def _other_rule(earlier: TrainState[Layer], optimizer: Optimizer) -> str | None:
    """Bare arrays of the right shapes may mean something else: a velocity is no sum of squares."""
    kinds, params = [type(x) for x in _innermost(earlier.optimizer)], trainable(earlier.model)
    for inner in _innermost(optimizer):
        new = type(inner)
        if not (
            any(
                issubclass(old, new) or issubclass(new, old) or is_same_class(old, new)
                for old in kinds
            )
            or all(leaf.in_record for leaf in structure_of(inner.init(params)).leaves)
        ):
            return f"it is that of {kinds[0].__name__}, not of {new.__name__}"
    return None


def _innermost(optimizer: object) -> list[Optimizer]:
    found = {path: node for path, node in walk(optimizer) if isinstance(node, Optimizer)}
    return [
        node for path, node in found.items() if not any(x.startswith(f"{path}.") for x in found)
    ]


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
    new_state: TrainState[Model] = _updated(state, grads, weight)
    return new_state


@functools.partial(announced, method="apply_gradients")  # for a trace to tell this phase
def _updated(state: TrainState[Model], grads: Model, weight: Array | None) -> TrainState[Model]:
    layout = structure_of(state.model)
    roles, arrays = _roles(layout), layout.flatten(state.model)
    found = structure_of(grads)
    fits = found is layout or found.leaves == layout.leaves
    gradients = found.flatten(grads) if fits else _conformed(grads, state.model)
    params, param_grads = {}, {}
    for path, index in roles.trained.items():
        params[path], param_grads[path] = arrays[index], gradients[index]
    if batch := state.batch_weight:
        param_grads = {path: g * batch.scale.astype(g.dtype) for path, g in param_grads.items()}
        if weight is not None:  # the gradients now carry the weights, which must count only once
            weight = np.where(
                batch.mean > 0, weight / (batch.mean + (batch.mean == 0)), batch.count
            )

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
