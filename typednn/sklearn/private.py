"""The private names of scikit-learn that its own estimators are built from.

They are why the extra has an upper bound on its version.
"""

from typing import Any

from sklearn import neural_network
from sklearn.base import _fit_context
from sklearn.utils._param_validation import Interval as Interval, StrOptions as StrOptions
from sklearn.utils.multiclass import _check_partial_fit_first_call
from sklearn.utils.validation import _check_sample_weight

MLP_CONSTRAINTS: dict[str, list[Any]] = neural_network.MLPClassifier._parameter_constraints
check_sample_weight = _check_sample_weight
is_first_partial_fit = _check_partial_fit_first_call
validates_parameters = _fit_context(prefer_skip_nested_validation=True)
