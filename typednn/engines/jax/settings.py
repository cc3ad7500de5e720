"""JAX's settings for as long as our code runs, in this thread only."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def numpy_semantics() -> Iterator[None]:
    """64-bit dtypes stay so, and products are exact to their dtype unless the user says not."""
    precision = jax.default_matmul_precision.value or "highest"
    with (
        jax.enable_x64(True),
        jax.default_matmul_precision(precision),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield
