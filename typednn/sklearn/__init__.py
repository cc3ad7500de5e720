"""scikit-learn's multi-layer perceptrons, trained by typednn. Needs the extra `sklearn`."""

try:
    import sklearn as _sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "typednn.sklearn needs scikit-learn: pip install scikit-learn", name=error.name
    ) from error

from typednn.sklearn.classifier import MLPClassifier
from typednn.sklearn.regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
