from typing import Any

MLPClassifier: Any
