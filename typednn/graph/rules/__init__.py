"""What each NumPy function does to symbolic arrays. Importing this registers them all."""

from typednn.graph.rules import (
    contraction,
    elementwise,
    indexing,
    primitives,
    reductions,
    shapes,
)

__all__ = ["contraction", "elementwise", "indexing", "primitives", "reductions", "shapes"]
