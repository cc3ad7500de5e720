from typing import Any, Self

import numpy as np

class LabelBinarizer:
    classes_: np.ndarray
    y_type_: str
    def fit(self, y: Any) -> Self: ...
    def transform(self, y: Any) -> np.ndarray: ...
    def inverse_transform(self, Y: Any, threshold: float | None = None) -> Any: ...
