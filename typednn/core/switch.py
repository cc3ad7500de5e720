"""Whether annotations are checked."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from jaxtyping import config

_override: ContextVar[bool | None] = ContextVar("typednn.checks", default=None)


def checks_enabled() -> bool:
    override = _override.get()
    return not config.jaxtyping_disable if override is None else override


@contextmanager
def checks(enabled: bool) -> Iterator[None]:
    """Turn annotation checks off or on in this thread. Guards against wrong results stay on."""
    token = _override.set(enabled)
    try:
        yield
    finally:
        _override.reset(token)
