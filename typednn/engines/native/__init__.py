"""The engine that compiles a graph to machine code for this processor, through LLVM."""

from typednn.engines.native.function import compile_function
from typednn.engines.native.loop import NativeLoop as start_loop
from typednn.engines.protocol import Placement as placement

__all__ = ["compile_function", "placement", "start_loop"]
