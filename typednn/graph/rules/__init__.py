"""What each NumPy function does to symbolic arrays. Importing this registers them all."""

from typednn.graph.rules import (  # noqa: F401
    contraction,
    elementwise,
    indexing,
    matrices,
    ops,
    ordering,
    reductions,
    shapes,
)
