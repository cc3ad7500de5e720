"""Guards for the settings that users pass to layers, losses and optimizers."""

import math
import numbers

import numpy as np
from numpy.typing import DTypeLike

from typednn.core.annotations import DType


def require_count(name: str, value: object, minimum: int = 1) -> None:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value!r}")


def require_range(
    name: str, value: object, low: float = 0, high: float = math.inf, *, high_allowed: bool = False
) -> None:
    """Require `low <= value < high`, or `<= high` if that is allowed."""
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value.item()
    if isinstance(value, numbers.Real) and (
        low <= float(value) < high or (high_allowed and value == high)
    ):
        return
    upper = "finite" if high == math.inf else f"{'at most' if high_allowed else 'below'} {high}"
    raise ValueError(f"{name} must be at least {low} and {upper}, not {value!r}")


def require_positive(name: str, value: object) -> None:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
        raise ValueError(f"{name} must be above 0 and finite, not {value!r}")


def parameter_dtype(dtype: DTypeLike) -> DType:
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
    return np.dtype(dtype)
