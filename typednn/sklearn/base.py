"""What the classifier and the regressor share: their settings, and the course of a fit."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split  # type: ignore[import-untyped]
from sklearn.utils.validation import (
    check_is_fitted,
    check_random_state,
    column_or_1d,
    validate_data,
)

from typednn.core.annotations import Array
from typednn.core.freeze import LARGE_BYTES, hand_over
from typednn.core.record import replace
from typednn.core.switch import checks
from typednn.engines.cache import traced
from typednn.engines.choice import Payoff
from typednn.engines.protocol import Engine
from typednn.layers.normalization import BatchNorm
from typednn.sklearn.epochs import Epochs, Order, Samples
from typednn.sklearn.network import (
    Network,
    draw_weights,
    network,
    outputs,
    outputs_between_epochs,
    parts_of,
)
from typednn.sklearn.objective import Objective, penalized_step
from typednn.sklearn.private import MLP_CONSTRAINTS, Interval, check_sample_weight
from typednn.sklearn.progress import Progress
from typednn.sklearn.solvers import AdamSolver, SGDSolver
from typednn.sklearn.sparse import for_entries, is_thin
from typednn.training.errors import DivergedError
from typednn.training.fitting import Fitting
from typednn.training.state import TrainState
from typednn.training.traces import Traces
from typednn.training.validation import Scorer

_SPARSE = ["csr", "csc"]


@dataclass(eq=False, repr=False)
class BaseMLP(BaseEstimator):
    """`coefs_` and `intercepts_` hold the weights: what is assigned to them is what is used."""

    hidden_layer_sizes: int | Iterable[int] = (100,)
    activation: str = "relu"
    _: KW_ONLY
    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: int | np.random.RandomState | None = None
    tol: float = 0.0001
    verbose: int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000  # only lbfgs would read it
    dropout: float = 0.0
    batch_norm: bool = False

    if TYPE_CHECKING:  # not fields
        coefs_: list[Array] = field(init=False)
        n_outputs_: int = field(init=False)
        out_activation_: str = field(init=False)
        loss_: float = field(init=False)

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **MLP_CONSTRAINTS,
        "dropout": [Interval(Real, 0, 1, closed="left")],
        "batch_norm": ["boolean"],
    }

    @property
    def model_(self) -> Network:
        """The fitted network, up to but not including `out_activation_`."""
        check_is_fitted(self)
        return self._network(self.coefs_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coefs_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _samples(self, x: Any, y: Any, weight: Array) -> Samples:
        """Encodes the targets; also sets `n_outputs_` and `out_activation_`."""
        raise NotImplementedError

    def _scorer(self, held_out: Samples) -> Callable[[Array], float]:
        """From the network's outputs for `held_out`, to their score."""
        raise NotImplementedError

    def _network(self, weights: list[Array], *, to_train: bool = False) -> Network:
        parts = weights, self.intercepts_, self._norms
        return network(*parts, self.activation, self.dropout, to_train=to_train)

    def _outputs(self, x: Any) -> Array:
        check_is_fitted(self)
        x = validate_data(self, x, accept_sparse=_SPARSE, reset=False)
        # This model ends with the call, so it can lie over the weights where `model_` copies them.
        lent = [hand_over(w) if w.nbytes >= LARGE_BYTES else w for w in self.coefs_]
        return outputs(self._network(lent), x)

    def _fit(self, x: Any, y: Any, weight: Any, *, is_partial: bool) -> Self:
        if self.solver == "lbfgs":
            raise ValueError("typednn does not offer solver='lbfgs': use 'adam' or 'sgd'")
        if is_partial and self.early_stopping:
            raise ValueError("partial_fit does not support early_stopping=True")
        is_first = not (hasattr(self, "coefs_") and (self.warm_start or is_partial))
        samples = self._samples(*self._validated(x, y, weight, is_first))
        random = check_random_state(self.random_state)
        sizes = [samples.x.shape[1], *self._hidden_sizes(), self.n_outputs_]
        if is_first:
            self._start(sizes, random, samples.x.dtype)
        self._require_sizes(sizes)
        try:
            held_out = None
            if self.early_stopping:
                samples, held_out = self._split(samples, random)
            self._train(samples, held_out, random, is_partial)
        finally:
            if is_first:  # they were drawn frozen, and are still so if training failed
                self.coefs_ = [np.require(matrix, requirements="W") for matrix in self.coefs_]
        return self

    def _validated(self, x: Any, y: Any, weight: Any, reset: bool) -> tuple[Any, Any, Array]:
        options = {"multi_output": True, "y_numeric": is_regressor(self)}
        x, y = validate_data(
            self, x, y, reset, accept_sparse=_SPARSE, dtype=(np.float64, np.float32), **options
        )
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(y, warn=True)
        if weight is not None:
            weight = check_sample_weight(weight, x, ensure_non_negative=True)
        rows = x if isinstance(x, np.ndarray) else x.tocsr()
        return rows, y, np.ones(x.shape[0], x.dtype) if weight is None else weight

    def _hidden_sizes(self) -> list[int]:
        given = self.hidden_layer_sizes
        sizes = list(given) if isinstance(given, Iterable) else [given]
        if not all(isinstance(size, int | np.integer) and size > 0 for size in sizes):
            raise ValueError(f"hidden_layer_sizes must be > 0 and whole, got {sizes}.")
        return list(map(int, sizes))

    def _start(self, sizes: list[int], random: np.random.RandomState, dtype: Any) -> None:
        self.coefs_, self.intercepts_ = draw_weights(sizes, self.activation, random, dtype)
        self._norms = [BatchNorm.init(n, dtype=dtype) for n in sizes[1:-1] if self.batch_norm]
        self.n_layers_ = len(sizes)
        self.n_iter_ = self.t_ = self._stalled_epochs = 0
        self.loss_curve_: list[float] = []
        self.best_loss_ = None if self.early_stopping else math.inf
        self.validation_scores_: list[float] | None = None
        self.best_validation_score_: float | None = None
        self._solver_state: TrainState[Network] | None = None
        self._steps_by_rows: dict[int, int] = {}

    def _require_sizes(self, sizes: list[int]) -> None:
        fitted = [np.shape(weight) for weight in self.coefs_], bool(self._norms)
        wanted = list(itertools.pairwise(sizes)), bool(self.batch_norm and sizes[1:-1])
        if fitted != wanted:
            raise ValueError(
                f"cannot go on from weights of shapes {fitted[0]} and batch_norm={fitted[1]}: "
                f"these settings and data call for {wanted[0]} and batch_norm={wanted[1]}"
            )

    def _split(self, samples: Samples, random: np.random.RandomState) -> tuple[Samples, Samples]:
        is_binary = self.out_activation_ == "logistic" and self.n_outputs_ == 1
        train, held_out = train_test_split(
            np.arange(len(samples.y)),
            test_size=self.validation_fraction,
            random_state=random,
            stratify=samples.y if is_binary else None,
        )
        if len(held_out) < 2:
            raise ValueError(
                "The validation set is too small. Increase 'validation_fraction' "
                "or the size of your dataset."
            )
        if not samples.weight[held_out].any():
            raise ValueError("Every sample in the validation set has a weight of zero.")
        return samples.take(train), samples.take(held_out)

    def _train(
        self,
        samples: Samples,
        held_out: Samples | None,
        random: np.random.RandomState,
        is_partial: bool,
    ) -> None:
        rows, count = len(samples.y), 1 if is_partial else int(self.max_iter)
        model = self._network(self.coefs_, to_train=True)
        state = self._state(model, random, is_partial)
        order = Order(np.arange(rows), self._batch_size(rows), random if self.shuffle else None)
        engine = self._engine(state, samples, order.batch_size, count)
        progress = Progress(self, rows, held_out and self._validator(held_out, engine))
        self.n_iter_ = 0
        try:
            epochs, traces = Epochs(samples, model, order, engine), Traces()
            scorer = Scorer(state, epochs, None, {}, count, traces)
            # Every shape in the step is of our own making, so checking would only take time.
            with checks(False):
                fitting = Fitting(state, epochs, penalized_step, engine, traces, scorer, progress)
                state, _ = fitting.train(count)
        except KeyboardInterrupt as interruption:
            state = getattr(interruption, "state", state)
            warnings.warn("Training interrupted by user.", stacklevel=2)
        except DivergedError as error:
            if not held_out:
                advice = ", or learning_rate_init may be too high" * error.follows_update
                raise ValueError(
                    "Solver produced non-finite parameter weights. The input data may contain "
                    f"large values and need to be preprocessed{advice}."
                ) from error
            state = error.state
            progress.note_divergence()
            warnings.warn(
                f"Training diverged in iteration {self.n_iter_}. The best weights so far are kept.",
                ConvergenceWarning,
                stacklevel=2,
            )
        self._solver_state = state
        kept = (progress.best or model) if held_out else state.model
        self.coefs_, self.intercepts_, self._norms = parts_of(kept)
        if not is_partial and self.n_iter_ == count and not progress.has_converged:
            warnings.warn(
                f"Stochastic Optimizer: Maximum iterations ({count}) reached and the "
                "optimization hasn't converged yet.",
                ConvergenceWarning,
                stacklevel=2,
            )

    def _engine(
        self, state: TrainState[Network], samples: Samples, batch_size: int, epochs: int
    ) -> Engine:
        """Calls on so many rows share their code, so the earlier ones count towards it."""
        rows, taken = len(samples.y), vars(self).setdefault("_steps_by_rows", {})
        taken[rows] = taken.get(rows, 0) + epochs * math.ceil(rows / batch_size)
        x = np.broadcast_to(self.coefs_[0].dtype.type(0), (batch_size, samples.x.shape[1]))
        with checks(False):
            step = traced(penalized_step, state, x, samples.y[:batch_size]).captured.graph
        payoff = Payoff.of(step)
        if is_thin(samples.x, "native"):
            payoff = for_entries(step, samples.x, batch_size, self.coefs_[0].shape[1])
        return payoff.engine(taken[rows])

    def _validator(self, held_out: Samples, engine: Engine) -> Callable[[Network], float]:
        score = self._scorer(held_out)

        def validate(model: Network) -> float:
            found = outputs_between_epochs(model, held_out.x, engine)
            return score(found) if np.isfinite(found).all() else math.nan

        return validate

    def _batch_size(self, rows: int) -> int:
        if isinstance(self.batch_size, str):
            return min(200, rows)
        if self.batch_size > rows:
            warnings.warn(
                "Got `batch_size` larger than sample size. It is going to be clipped", stacklevel=2
            )
        return min(int(self.batch_size), rows)

    def _state(
        self, model: Network, random: np.random.RandomState, is_partial: bool
    ) -> TrainState[Network]:
        """Only `partial_fit` goes on with the solver as the last call left it."""
        objective = Objective.of(self.out_activation_, self.n_outputs_, self.alpha)
        if is_partial and self._solver_state is not None:
            return replace(self._solver_state, model=model, loss=objective)
        rate = float(self.learning_rate_init)
        solver = (
            SGDSolver(rate, self.momentum, bool(self.nesterovs_momentum))
            if self.solver == "sgd"
            else AdamSolver(rate, betas=(self.beta_1, self.beta_2), eps=float(self.epsilon))
        )
        # Without dropout nothing is drawn here, so the shuffles stay scikit-learn's. With `t_` in
        # the seed, each warm start from one `random_state` drops other units.
        seed = int(random.randint(2**31)) + (self.t_ << 31) if self.dropout else 0
        return TrainState.init(model, objective, solver, seed=seed)
