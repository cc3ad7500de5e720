"""What an engine is: a module with the functions of `Backend`."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol, TypeAlias, get_args

from typednn.core.annotations import Array
from typednn.core.collector import without_collecting
from typednn.core.fork import no_fork
from typednn.graph.capture import Captured

Engine: TypeAlias = Literal["native", "numpy", "jax"]


class Placement(NamedTuple):
    """Where an engine runs."""

    rank: int = 0  # of this process, among those that share a run
    processes: int = 1
    # A device stands idle between calls, gains nothing from this processor's cache, and must get
    # the same calls from every process.
    wants_long_calls: bool = False


class Loop(Protocol):
    """Holds a state in the engine's own memory, and steps it."""

    def run(self, step: Captured, batches: Sequence[Array]) -> list[Array]:
        """Apply `step` once for each index along the first axis of `batches`.

        The step's inputs are the state's arrays and then one batch's; its outputs are the new
        state's and then its reports. Returns the reports, stacked.
        """

    def assign(self, index: int, value: Array) -> None:
        """Replace one of the state's arrays."""

    def arrays(self) -> list[Array]:
        """Frozen copies of the state's arrays."""


class Backend(Protocol):
    def compile_function(self, captured: Captured) -> Callable[[list[Array]], Sequence[Array]]:
        """From the leaves of the arguments to those of the results, ready for `Structure.build`."""

    def start_loop(self, state: Sequence[Array]) -> Loop: ...

    def placement(self) -> Placement: ...


def require_engine(engine: object) -> None:
    if engine not in get_args(Engine):
        raise ValueError(f"engine must be one of {get_args(Engine)}, not {engine!r}")


@functools.cache
def backend(engine: Engine) -> Backend:
    """Engines load on first use, as their libraries are slow to import."""
    with no_fork, without_collecting():
        module: Backend = importlib.import_module(f"typednn.engines.{engine}")
    return module


def placement(engine: Engine) -> Placement:
    require_engine(engine)
    return Placement() if engine == "numpy" else backend(engine).placement()
