from typing import Any, ClassVar

class MLPClassifier:
    _parameter_constraints: ClassVar[dict[str, list[Any]]]
