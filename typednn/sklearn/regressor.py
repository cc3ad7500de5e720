"""The regressor."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin

from typednn.core.annotations import Array
from typednn.sklearn.base import BaseMLP
from typednn.sklearn.epochs import Samples
from typednn.sklearn.private import StrOptions, validates_parameters


@dataclass(eq=False, repr=False)
class _LossFirst:
    """The fields of the last base come first, and scikit-learn's regressor starts with this."""

    loss: str = "squared_error"


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, BaseMLP, _LossFirst):
    """`sklearn.neural_network.MLPRegressor`, for the solvers "adam" and "sgd".

    It also takes `dropout` and `batch_norm`, and has the typednn model as `model_`.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseMLP._parameter_constraints,
        "loss": [StrOptions({"squared_error", "poisson"})],
    }

    @validates_parameters
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on a number for each sample, or on a row of several."""
        return self._fit(X, y, sample_weight, is_partial=False)

    @validates_parameters
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch."""
        return self._fit(X, y, sample_weight, is_partial=True)

    def predict(self, X: Any) -> Array:
        predictions = self._predictions(self._outputs(X))
        return predictions.ravel() if predictions.shape[1] == 1 else predictions

    def _predictions(self, raw: Array) -> Array:
        predictions: Array = np.exp(raw) if self.out_activation_ == "exp" else raw.copy()
        return predictions

    def _samples(self, x: Any, y: Any, weight: Array) -> Samples:
        targets = y if isinstance(y, np.ndarray) else y.toarray()
        targets = targets.reshape(len(targets), -1).astype(x.dtype, copy=False)
        if self.loss == "poisson" and targets.min() < 0:
            raise ValueError(f"loss='poisson' takes no negative target, but y has {targets.min()}")
        self.out_activation_ = "exp" if self.loss == "poisson" else "identity"
        self.n_outputs_ = targets.shape[1]
        return Samples(x, targets, weight)

    def _scorer(self, held_out: Samples) -> Callable[[Array], float]:
        """R², as from `r2_score`, whose checks take longer than a small epoch does."""
        _, y, weight = held_out

        def squared_error(predictions: Array) -> Array:
            # Not by BLAS, whose threads would then spin.
            total: Array = np.einsum("i,ij->j", weight, np.square(y - predictions), dtype=float)
            return total

        baseline = squared_error(np.average(y, axis=0, weights=weight))

        def score(outputs: Array) -> float:
            error = squared_error(self._predictions(outputs))
            unexplained = np.divide(error, baseline, out=np.sign(error), where=baseline != 0)
            return float(1 - unexplained.mean()) if np.isfinite(error).all() else math.nan

        return score
