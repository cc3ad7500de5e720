"""Each module has the same models in one library.

A contestant is a function of a `Problem`. It returns a function that does the work once: for
training, one pass over the batches, giving their losses or the mean; for prediction,
the outputs.
"""

from typing import NamedTuple

import numpy as np

from benchmarks.cases import Case


class Problem(NamedTuple):
    case: Case
    weights: list[np.ndarray]  # in the order and layout of `tn.leaves`
    x: np.ndarray  # "steps batch ..."
    y: np.ndarray
