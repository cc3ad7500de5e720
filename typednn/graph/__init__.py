"""Symbolic arrays, and the graph of primitives that running NumPy code on them yields."""
