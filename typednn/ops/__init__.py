"""The few primitives that NumPy lacks, written in NumPy. Every engine knows them by name."""

from typednn.ops.heap import keep_freed_memory
from typednn.ops.random import random_bits
from typednn.ops.require import require
from typednn.ops.scan import scan
from typednn.ops.scatter import scatter_add
from typednn.ops.special import erf

__all__ = ["erf", "random_bits", "require", "scan", "scatter_add"]

keep_freed_memory()
