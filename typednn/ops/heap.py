"""Keeping the memory of NumPy's temporary arrays from one training step to the next."""

import numpy as np


def keep_freed_memory() -> None:
    """Allocate and free one large array, without touching it.

    glibc hands free memory back to the system once it exceeds twice the largest block freed so
    far, up to 32 MiB. Left low, that limit makes each step fault all its activations in again.
    """
    np.empty(30 << 20, np.uint8)
