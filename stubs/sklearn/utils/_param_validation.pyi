from typing import Any

Interval: Any
StrOptions: Any
