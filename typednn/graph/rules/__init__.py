"""What each NumPy function does to symbolic arrays. Importing this registers them all."""

from typednn.graph.rules import contraction, elementwise, indexing, ops, reductions, shapes

__all__ = ["contraction", "elementwise", "indexing", "ops", "reductions", "shapes"]
