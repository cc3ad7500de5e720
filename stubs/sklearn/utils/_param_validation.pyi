from abc import ABC

class _Constraint(ABC): ...

class Interval(_Constraint):
    def __init__(
        self, type: type, left: float | None, right: float | None, *, closed: str
    ) -> None: ...

class StrOptions(_Constraint):
    def __init__(self, options: set[str], *, deprecated: set[str] | None = None) -> None: ...
