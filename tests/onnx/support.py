"""Exporting a model, and running the file in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime

import typednn as tn
from typednn.onnx import export


@tn.record
class Apply:
    """A layer that calls `function` on its input and then on `arrays`."""

    function: object
    arrays: tuple = ()

    def forward(self, x, ctx):
        return self.function(x, *self.arrays), None

    def backward(self, cache, grad):
        raise NotImplementedError


def exported(model, example, folder, **options):
    """A function from the file's inputs to its outputs, and the file's graph."""
    path = folder / "model.onnx"
    export(model, example, path, **options)
    onnx.checker.check_model(path, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, settings)
    names = [value.name for value in session.get_inputs()]
    return lambda *xs: session.run(None, dict(zip(names, xs, strict=True))), onnx.load(path).graph


def assert_runs_alike(run, model, x, tolerance=1e-4):
    with np.errstate(all="ignore"):
        expected = tn.leaves(tn.forward(model, x)[0]).values()
    for found, array in zip(run(*tn.leaves(x).values()), expected, strict=True):
        allowed = tolerance if array.dtype.kind == "f" else 0
        np.testing.assert_allclose(found, array, allowed, allowed, strict=True)


def with_rows(x, rows):
    """Other values of the kind that `x` holds."""
    return np.random.default_rng(rows).choice(x.ravel(), (rows, *x.shape[1:]))
