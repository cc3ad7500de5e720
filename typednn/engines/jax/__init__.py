"""The engine that translates a graph to JAX, which owns devices, sharding and communication."""

try:
    import jax as _jax  # noqa: F401
except ImportError as error:
    raise ImportError('engine="jax" needs JAX: pip install jax') from error

from typednn.engines.jax.devices import placement
from typednn.engines.jax.function import compile_function
from typednn.engines.jax.loop import JaxLoop as start_loop

__all__ = ["compile_function", "placement", "start_loop"]
