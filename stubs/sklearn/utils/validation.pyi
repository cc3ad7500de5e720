from typing import Any

import numpy as np

def _check_sample_weight(
    sample_weight: Any,
    X: Any,
    *,
    dtype: Any = None,
    force_float_dtype: bool = True,
    ensure_non_negative: bool = False,
    ensure_same_device: bool = True,
    copy: bool = False,
    allow_all_zero_weights: bool = False,
) -> np.ndarray: ...
def check_is_fitted(
    estimator: object, attributes: Any = None, *, msg: str | None = None, all_or_any: Any = ...
) -> None: ...
def check_random_state(seed: Any) -> np.random.RandomState: ...
def column_or_1d(
    y: Any, *, dtype: Any = None, input_name: str = "y", warn: bool = False, device: Any = None
) -> np.ndarray: ...
def validate_data(
    _estimator: object,
    /,
    X: Any = "no_validation",
    y: Any = "no_validation",
    reset: bool = True,
    validate_separately: Any = False,
    skip_check_array: bool = False,
    **check_params: Any,
) -> Any: ...
