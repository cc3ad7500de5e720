"""Refusing a model and a loss that cannot train rightly, before they start."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from typednn.core.calls import parts_of
from typednn.core.hints import signature_of
from typednn.core.memo import Memo
from typednn.core.nodes import children, is_layer, walk
from typednn.core.structure import Structure, structure_of
from typednn.core.tree import leaves
from typednn.layers.activations import Sigmoid
from typednn.layers.container import Container
from typednn.layers.directions import IN_DOUBT, Bidirectional, LastStep
from typednn.layers.dropout import Dropout
from typednn.layers.pooling import GlobalAvgPool
from typednn.layers.reshaping import Flatten, Reshape
from typednn.layers.sequential import Sequential
from typednn.layers.softmax import Softmax
from typednn.layers.structure import Concat, Frozen
from typednn.layers.wiring import wired
from typednn.losses.binary import BinaryCrossEntropy
from typednn.losses.cross_entropy import CrossEntropy

_sound: Memo[tuple[Structure, type], bool] = Memo(512)
_declared: Memo[Structure, str | None] = Memo(512)


def require_trainable(model: object, loss: object) -> None:
    key = structure_of(model), type(loss)
    if key not in _sound:
        _require_full_precision(key[0])
        require_logits(model, loss)
        _require_known_directions(model)
        _sound.remember(key, True)


def _require_full_precision(layout: Structure) -> None:
    for leaf in layout.leaves:
        is_frozen = leaf.role == "state" and leaf.dtype == np.float16 and layout.trained
        if "float" in leaf.dtype.name and leaf.dtype.itemsize not in (4, 8) and not is_frozen:
            raise TypeError(
                f"model.{leaf.path} is {leaf.dtype}, but training needs float32 or float64. "
                "Convert it: model = tn.map_leaves(lambda x: x.astype(np.float32) "
                f'if x.dtype.name == "{leaf.dtype.name}" else x, model)'
            )


def require_logits(model: object, loss: object) -> None:
    if not isinstance(loss, CrossEntropy | BinaryCrossEntropy):
        return
    path, layer = _last_layer(model, "model") or ("", None)
    if isinstance(layer, Sigmoid | Softmax):
        raise ValueError(
            f"{path} ({type(layer).__name__}) gives probabilities, but {type(loss).__name__} takes "
            "logits and would squash them again. Leave that layer out, and apply it to what "
            "predict returns."
        )


def _last_layer(layer: object, path: str) -> tuple[str, object] | None:
    """The last that does more than drop, average or rearrange its input."""
    if isinstance(layer, Sequential | Frozen | Concat):
        ends = list(
            filter(None, (_last_layer(x, f"{path}.{step}") for step, x in layer.placed_parts()))
        )
        if isinstance(layer, Concat):
            return next((x for x in ends if isinstance(x[1], Sigmoid | Softmax)), (path, layer))
        return ends[-1] if ends else None
    return (
        None
        if isinstance(layer, Dropout | Flatten | Reshape | LastStep | GlobalAvgPool)
        else (path, layer)
    )


def _require_known_directions(model: object) -> None:
    """What a user's container gives to a `LastStep` in it is anybody's guess."""
    if not any(issubclass(cls, Bidirectional) for cls in structure_of(model).classes):
        return
    for path, holder in walk(model, "model"):
        if is_layer(holder) and not isinstance(holder, Container):
            told = [wired(part, None)[0] for _, part in parts_of(holder)]
            if any(isinstance(x, LastStep) and x.is_in_doubt for _, x in walk(told)):
                raise ValueError(f"a LastStep in {path} ({type(holder).__name__}) {IN_DOUBT}")


def declared_weight(loss: object) -> str | None:
    """The first field of a loss that asks in so many words to be trained."""
    layout = structure_of(loss)
    if layout not in _declared:
        _declared.remember(layout, next(_declared_weights(loss, "loss"), None))
    return _declared.get(layout)


def _declared_weights(node: Any, path: str) -> Iterator[str]:
    if path != "loss" and _is_network(node):  # a fixed one, such as a teacher
        return
    for field in dataclasses.fields(node) if dataclasses.is_dataclass(node) else ():
        if field.metadata.get("role", "state") != "state" and leaves(getattr(node, field.name)):
            yield f"{path}.{field.name}"
    for step, part in children(node) or ():
        yield from _declared_weights(part, path + step)


def _is_network(node: Any) -> bool:
    """A loss has `forward` and `backward` too, but its `backward` takes no gradient."""
    backward = getattr(node, "backward", None)
    return is_layer(node) and (backward is None or len(signature_of(backward).parameters) != 1)


def untrained_loss(field: str) -> TypeError:
    return TypeError(
        f"{field} has a role that asks for training, but only the model is trained. Move it into "
        'the last layer of the model; or, if it is a constant, give it role="state".'
    )
