"""Export to ONNX. Needs the extra `onnx`."""

try:
    import onnx as _onnx  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "typednn.onnx needs ONNX: pip install onnx", name=error.name
    ) from error

from typednn.onnx.model import export

__all__ = ["export"]
