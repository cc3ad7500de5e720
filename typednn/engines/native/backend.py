"""What `Backend` asks of an engine."""

from typednn.engines.native.function import compile_function
from typednn.engines.native.loop import NativeLoop as start_loop

__all__ = ["compile_function", "start_loop"]
