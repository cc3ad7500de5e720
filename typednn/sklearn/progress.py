"""What scikit-learn does between epochs: record the loss, change the rate, or stop."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from typednn.core.record import replace
from typednn.sklearn.network import Network
from typednn.training.state import TrainState

if TYPE_CHECKING:
    from typednn.sklearn.base import BaseMLP

_SMALLEST_RATE = 1e-6


class Progress:
    """The callback for `fit`. It keeps its counts on `mlp`, as a warm start goes on from them."""

    def __init__(
        self, mlp: "BaseMLP", rows: int, validate: Callable[[Network], float] | None
    ) -> None:
        self._mlp, self._rows, self.validate = mlp, rows, validate
        self.best: Network | None = None  # by validation score
        self.has_converged = False

    def __call__(self, state: TrainState[Network], scores: dict[str, float]) -> object:
        mlp, solver = self._mlp, state.optimizer
        mlp.n_iter_ += 1
        mlp.t_ += self._rows
        mlp.loss_ = scores["loss"]
        mlp.loss_curve_.append(mlp.loss_)
        self._say(f"Iteration {mlp.n_iter_}, loss = {mlp.loss_:.8f}")
        mlp._stalled_epochs = 0 if self._has_improved(state.model) else mlp._stalled_epochs + 1

        schedule = mlp.learning_rate if mlp.solver == "sgd" else "constant"
        rate = None
        if schedule == "invscaling":
            rate = mlp.learning_rate_init / (mlp.t_ + 1) ** mlp.power_t
        if mlp._stalled_epochs > mlp.n_iter_no_change:
            what = "Validation score" if self.validate else "Training loss"
            reason = (
                f"{what} did not improve more than tol={mlp.tol:f} "
                f"for {mlp.n_iter_no_change} consecutive epochs."
            )
            present = float(vars(solver)["lr"])
            if schedule != "adaptive" or present <= _SMALLEST_RATE:
                self._say(f"{reason} Stopping.")
                self.has_converged = True
                return True
            rate, mlp._stalled_epochs = present / 5, 0
            self._say(f"{reason} Setting learning rate to {rate:f}")
        if rate is None:
            return None
        return replace(state, optimizer=replace(solver, lr=np.asarray(rate, np.float64)))

    def note_divergence(self) -> None:
        """As scikit-learn records such an epoch. No later one could do better."""
        mlp = self._mlp
        mlp.n_iter_, mlp.loss_, self.has_converged = mlp.n_iter_ + 1, np.nan, True
        mlp.loss_curve_.append(mlp.loss_)
        if mlp.validation_scores_ is None:
            mlp.validation_scores_, mlp.best_validation_score_ = [], -np.inf
        mlp.validation_scores_.append(np.nan)

    def _has_improved(self, model: Network) -> bool:
        mlp: Any = self._mlp
        if self.validate is None:
            best = np.inf if mlp.best_loss_ is None else mlp.best_loss_
            mlp.best_loss_ = min(best, mlp.loss_)
            return bool(mlp.loss_ <= best - mlp.tol)
        if mlp.validation_scores_ is None:
            mlp.validation_scores_, mlp.best_validation_score_ = [], -np.inf
        score, best = self.validate(model), mlp.best_validation_score_
        mlp.validation_scores_.append(score)
        self._say(f"Validation score: {score:f}")
        if score > best:
            mlp.best_validation_score_, self.best = score, model
        return bool(score >= best + mlp.tol)

    def _say(self, text: str) -> None:
        if self._mlp.verbose:
            print(text)
