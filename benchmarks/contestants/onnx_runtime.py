import io
import os
import warnings

import onnxruntime
import torch

from benchmarks.contestants import Problem, pytorch


def predict(problem: Problem):
    x, file = problem.x[0], io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        model = pytorch.build(problem).eval()
        torch.onnx.export(model, (torch.from_numpy(x),), file, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = os.cpu_count()
    session, feed = onnxruntime.InferenceSession(file.getvalue(), options), {"x": x}
    return lambda: session.run(None, feed)[0]
