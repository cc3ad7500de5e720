import numpy as np

def load_digits(
    *, n_class: int = 10, return_X_y: bool = False, as_frame: bool = False
) -> tuple[np.ndarray, np.ndarray]: ...  # as it is with return_X_y=True
