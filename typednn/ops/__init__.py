"""What NumPy lacks, written in NumPy. All of it can be compiled and differentiated."""

from typednn.ops.heap import keep_freed_memory
from typednn.ops.images import conv2d
from typednn.ops.logistic import log_softmax, logsumexp, sigmoid, softmax
from typednn.ops.random import random_bits
from typednn.ops.require import require
from typednn.ops.scan import scan
from typednn.ops.scatter import scatter_add
from typednn.ops.selection import dynamic_slice, top_k
from typednn.ops.special import erf

__all__ = [
    "conv2d",
    "dynamic_slice",
    "erf",
    "log_softmax",
    "logsumexp",
    "random_bits",
    "require",
    "scan",
    "scatter_add",
    "sigmoid",
    "softmax",
    "top_k",
]

keep_freed_memory()
