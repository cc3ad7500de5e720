"""Gradients and batched versions of NumPy code, derived from its graph."""
