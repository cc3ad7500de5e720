"""Neural networks in plain NumPy, in which shape mistakes cannot hide."""

import lazy_loader as _lazy_loader

from typednn.core.fork import no_fork as _no_fork

__version__ = "0.1.0"

# The names in `__init__.pyi` load when first used, so a program waits only for what it needs.
_load, _, __all__ = _lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'typednn' has no attribute {name!r}")
    with _no_fork:
        return globals().setdefault(name, _load(name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
