"""The engine for a dense network's short run, which could not repay compiling its whole step.

Products go to NumPy's BLAS. Only chains of element-wise operations are compiled, and for arrays of
any size, so that all the layers share a few small functions.
"""

from typednn.engines.blas.loop import BlasLoop as start_loop
from typednn.engines.blas.step import compile_function

__all__ = ["compile_function", "start_loop"]
