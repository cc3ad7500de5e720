"""A bounded table of results that are cheap to work out again."""

from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Memo(dict[K, V]):
    """Starts afresh when full, so that a look-up stays a plain dictionary read."""

    def __init__(self, limit: int = 1024) -> None:
        self.limit = limit

    def remember(self, key: K, value: V) -> V:
        if len(self) >= self.limit:
            self.clear()
        self[key] = value
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle copies closures, and the keys mean nothing in another process.
        return Memo, (self.limit,)
