"""A guard for settings that layers, losses and optimizers all divide by."""

import math
import numbers


def require_positive(name: str, value: object) -> None:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
        raise ValueError(f"{name} must be above 0 and finite, not {value!r}")
