class Interval:
    def __init__(
        self, type: type, left: float | None, right: float | None, *, closed: str
    ) -> None: ...

class StrOptions:
    def __init__(self, options: set[str], *, deprecated: set[str] | None = None) -> None: ...
