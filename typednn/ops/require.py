"""A check on values that every engine makes."""

import numpy as np
from numpy.typing import ArrayLike

from typednn.core.dispatch import primitive


@primitive
def require(ok: ArrayLike, message: str, value: ArrayLike | None = None) -> None:
    """Raise `ValueError(message)` unless all of `ok` is true.

    The element of `value` at the first failure replaces "{}" in the message, or else follows it.
    """
    ok = np.asarray(ok)
    if np.count_nonzero(ok) == ok.size:
        return
    if value is None:
        raise ValueError(message)
    ok, values = np.broadcast_arrays(ok, value)
    raise requirement_error(message, values[np.logical_not(ok)][0])


def requirement_error(message: str, value: object) -> ValueError:
    if value is None:
        return ValueError(message)
    return ValueError(
        message.replace("{}", str(value)) if "{}" in message else f"{message}: {value!s}"
    )
