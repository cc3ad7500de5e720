"""Pictures, drawn with matplotlib. Each function returns the axes that it drew on."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("typednn.plot needs matplotlib: pip install matplotlib") from error

from typednn.plot.boundary import decision_boundary
from typednn.plot.curves import learning_curves
from typednn.plot.diagram import data_flow

__all__ = ["data_flow", "decision_boundary", "learning_curves"]
