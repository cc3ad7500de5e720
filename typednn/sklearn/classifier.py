"""The classifier: from labels to targets, and from outputs to labels."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight
from sklearn.utils.multiclass import type_of_target, unique_labels

from typednn.core.annotations import Array
from typednn.ops.logistic import sigmoid, softmax
from typednn.sklearn.base import BaseMLP
from typednn.sklearn.epochs import Samples
from typednn.sklearn.private import StrOptions, is_first_partial_fit, validates_parameters


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, BaseMLP):
    """`sklearn.neural_network.MLPClassifier`, for the solvers "adam" and "sgd".

    It also takes `dropout`, `batch_norm` and `class_weight`, and has the typednn model as `model_`.
    """

    class_weight: dict[Any, float] | list[dict[int, float]] | str | None = field(
        default=None, kw_only=True
    )

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseMLP._parameter_constraints,
        "class_weight": [dict, list, StrOptions({"balanced"}), None],
    }

    @validates_parameters
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on labels, or on a matrix of 0 and 1 with a column for each label."""
        if not (self.warm_start and hasattr(self, "classes_")):
            self._binarizer: LabelBinarizer | None = None
        return self._fit(X, y, sample_weight, is_partial=False)

    @validates_parameters
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch. The first call must list all the `classes`."""
        if self.class_weight == "balanced":
            raise ValueError(
                "partial_fit does not support class_weight='balanced', as it sees only part of y: "
                "give a dictionary, such as from sklearn.utils.compute_class_weight"
            )
        if is_first_partial_fit(self, classes):
            is_multilabel = type_of_target(y).startswith("multilabel")
            self._binarizer = LabelBinarizer().fit(y if is_multilabel else classes)
        return self._fit(X, y, sample_weight, is_partial=True)

    def predict(self, X: Any) -> Any:
        scores = self._outputs(X)
        assert self._binarizer is not None
        return self._binarizer.inverse_transform(scores, threshold=0)

    def predict_proba(self, X: Any) -> Array:
        """A column for each of `classes_`."""
        scores = self._outputs(X)
        if self.out_activation_ == "softmax":
            return softmax(scores)
        return sigmoid(np.hstack([-scores, scores]) if self.n_outputs_ == 1 else scores)

    def predict_log_proba(self, X: Any) -> Array:
        logarithms: Array = np.log(self.predict_proba(X))
        return logarithms

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _samples(self, x: Any, y: Any, weight: Array) -> Samples:
        is_known = self._binarizer is not None
        if self._binarizer is None:
            self._binarizer = LabelBinarizer().fit(y)
            self.classes_ = self._binarizer.classes_
        kind = self._binarizer.y_type_
        if is_known:
            self._require_classes(np.unique(y) if y.ndim == 1 else unique_labels(y))
        if (y.ndim == 2) != (kind == "multilabel-indicator"):
            raise ValueError(f"y has shape {y.shape}, but the earlier targets were {kind}")
        # A column for each label, or one of class numbers.
        if y.ndim == 1:
            marks = np.searchsorted(self.classes_, y)[:, None]
        elif is_known:
            marks = self._binarizer.transform(y)
        else:  # fitting has checked it, which is slow
            marks = y if isinstance(y, np.ndarray) else y.toarray()
        if kind == "multiclass":
            self.out_activation_, self.n_outputs_ = "softmax", len(self.classes_)
            targets = marks[:, 0]
        else:
            self.out_activation_, self.n_outputs_ = "logistic", marks.shape[1]
            targets = marks.astype(bool)
        if self.class_weight is not None:
            weight = weight * self._class_weights(y, marks, weight).astype(weight.dtype)
        return Samples(x, targets, weight)

    def _require_classes(self, found: Array) -> None:
        if self.warm_start and set(found) != set(self.classes_):
            raise ValueError(
                "warm_start can only be used where `y` has the same classes as in the previous "
                f"call to fit. Previously got {self.classes_}, `y` has {found}"
            )
        if not set(found) <= set(self.classes_):
            raise ValueError(
                f"`y` has classes not in `self.classes_`. `self.classes_` has {self.classes_}. "
                f"'y' has {found}."
            )

    def _class_weights(self, y: Any, marks: Array, weight: Array) -> Array:
        """Each sample's weight by its class, or the product of those by its labels."""
        if y.ndim == 2:
            return compute_sample_weight(self.class_weight, marks)
        if isinstance(self.class_weight, list):
            raise ValueError("class_weight may be a list only for multi-label targets")
        with np.errstate(divide="ignore"):
            weights = compute_class_weight(
                self.class_weight, classes=self.classes_, y=y, sample_weight=weight
            )
        if self.class_weight == "balanced":  # a class whose samples all weigh nothing
            weights[np.isinf(weights)] = 0
        return weights.take(marks[:, 0])

    def _scorer(self, held_out: Samples) -> Callable[[Array], float]:
        _, y, weight = held_out

        def accuracy(outputs: Array) -> float:
            right = outputs.argmax(axis=1) == y if y.ndim == 1 else ((outputs > 0) == y).all(axis=1)
            return float(np.average(right, weights=weight))

        return accuracy
