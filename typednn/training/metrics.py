"""Scores of the user's own, each given all the outputs at once."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, SupportsFloat, TypeAlias

import numpy as np

from typednn.core.annotations import Array
from typednn.core.hints import signature_of
from typednn.core.tree import leaves, map_leaves

Metric: TypeAlias = Callable[..., SupportsFloat]
Metrics: TypeAlias = Mapping[str, Metric] | Iterable[Metric]

_TARGETS = re.compile("true|truth|target|label|actual", re.IGNORECASE)
_OUTPUTS = re.compile("pred|hat$|y_score|y_prob|output|logit", re.IGNORECASE)


def by_name(metrics: Metrics | None) -> dict[str, Metric]:
    pairs: list[tuple[str, Any]]
    if isinstance(metrics, Mapping):
        pairs = list(metrics.items())
    else:
        listed = [metrics] if callable(metrics) else metrics or ()
        pairs = [(getattr(metric, "__name__", ""), metric) for metric in listed]
    for _, metric in pairs:
        if not callable(metric):
            raise TypeError(f"a metric is a function of (outputs, targets), not {metric!r}")
    names = [name for name, _ in pairs]
    if {"", "loss", "<lambda>"} & set(names) or len(set(names)) < len(names):
        raise ValueError(
            f"each metric needs a name of its own other than 'loss', but they are {names}: "
            "pass metrics={'name': function}"
        )
    return dict(pairs)


class Gathered:
    """The outputs and targets of every piece, less the positions that have no weight."""

    def __init__(self) -> None:
        self._pieces: list[tuple[Any, Any, Array | None]] = []

    def add(self, outputs: Any, targets: Any, weight: Array | None) -> None:
        piece = outputs, targets, weight
        if weight is not None:
            counts = weight != 0
            if all(x.shape[: counts.ndim] == counts.shape for x in leaves(piece).values()):
                piece = map_leaves(lambda x: x[counts], piece)
        # Copied, as a source may fill one buffer again and again.
        self._pieces.append(map_leaves(np.array, piece))

    def scores(self, metrics: Mapping[str, Metric]) -> dict[str, float]:
        joined = map_leaves(lambda *parts: np.concatenate(parts), *self._pieces)
        for array in leaves(joined).values():
            array.flags.writeable = False  # one metric must not change what the next is given
        return {name: _score(name, metric, *joined) for name, metric in metrics.items()}


def _parameters(metric: Metric) -> list[str]:
    try:
        return list(signature_of(metric).parameters)
    except ValueError:  # one that is written in C
        return []


def _takes_targets_first(names: list[str]) -> bool:
    """As scikit-learn's do, with `(y_true, y_pred)`."""
    first, second = (
        bool(_TARGETS.search(name)) - 2 * bool(_OUTPUTS.search(name))
        for name in [*names, "", ""][:2]
    )
    return (first > 0 >= second) or (first >= 0 > second)


def _score(name: str, metric: Metric, outputs: Any, targets: Any, weight: Array | None) -> float:
    names = _parameters(metric)
    pair = (targets, outputs) if _takes_targets_first(names) else (outputs, targets)
    if weight is not None and "sample_weight" in names:
        value = metric(*pair, sample_weight=weight)
    else:
        value = metric(*pair)
    if np.ndim(value) or not isinstance(value, SupportsFloat):  # type: ignore[arg-type]
        raise TypeError(f"the metric {name!r} must return one number, not {value!r:.80}")
    return float(value)
