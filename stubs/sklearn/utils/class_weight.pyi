from typing import Any

import numpy as np

def compute_class_weight(
    class_weight: Any, *, classes: np.ndarray, y: Any, sample_weight: Any = None
) -> np.ndarray: ...
def compute_sample_weight(class_weight: Any, y: Any, *, indices: Any = None) -> np.ndarray: ...
