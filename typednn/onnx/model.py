"""From a model and an example to an ONNX file."""

import itertools
import json
import os
from pathlib import Path

import onnx
from onnx import helper

import typednn
from typednn.core.errors import ShapeError, TraceError
from typednn.core.structure import Structure, structure_of
from typednn.core.tree import leaves
from typednn.graph.capture import Captured, capture_repeatable
from typednn.graph.node import Graph
from typednn.graph.open import leave_open
from typednn.graph.simplify import drop_dead
from typednn.layers.protocol import Layer, require_layer
from typednn.onnx.agreement import require_agreement
from typednn.onnx.builder import Builder, described
from typednn.onnx.inference import Inference
from typednn.onnx.translate import translate
from typednn.training.checkpoint import replace_file

OPSET = 18


def export(
    model: Layer, example: object, path: str | os.PathLike[str], *, mask: object = None
) -> None:
    """Write the model, in evaluation mode, as an ONNX file that takes batches of any size.

    `example` is a batch as `predict` takes it, of which only the shapes and dtypes matter. The
    file's input is named "input" and its output "output"; with an example of a `mask`, it takes
    that too. Raises `TraceError`, and writes nothing, if the model does what ONNX cannot.
    """
    require_layer("model", model)
    target, inference = Path(path).resolve(), Inference(model, example, mask)
    captured = inference.capture(inference.rows)
    if not captured.results.leaves:
        raise TraceError("cannot export a model that returns no array")
    graphs = _traces(inference, captured)
    graph = leave_open(graphs, "batch")

    builder, parameters, batch = Builder(), leaves(model), inference.batch(1)
    inputs = _names("input", structure_of(batch.x)) + _names("mask", structure_of(batch.mask))
    outputs = _names("output", captured.results)
    builder.read_length("batch", inputs[0], 0)
    stored = [builder.constant(array, f"model.{name}") for name, array in parameters.items()]
    results = translate(builder, graph, stored + inputs)
    for result, name in zip(results, outputs):
        builder.op("Identity", builder.after_checks(result), output=name)

    proto = helper.make_model_gen_version(
        builder.graph(
            type(model).__name__,
            list(map(described, inputs, graph.inputs[len(stored) :])),
            list(map(described, outputs, graph.outputs)),
        ),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="typednn",
        producer_version=typednn.__version__,
    )
    if inference.columns:
        helper.set_model_props(proto, {"columns": json.dumps(inference.columns)})
    content = proto.SerializeToString()
    onnx.checker.check_model(content, full_check=True)
    require_agreement(inference, graphs, proto)
    replace_file(target, content)


def _names(root: str, layout: Structure) -> list[str]:
    """Such as "input" for an array, "input[0]" in a tuple and "input.image" in a record."""
    paths = [leaf.path for leaf in layout.leaves]
    return [root + (path if path[:1] in "[" else f".{path}") for path in paths]


def _traces(inference: Inference, captured: Captured) -> dict[int, Graph]:
    """At sizes that no other axis has: a trace leaves out what changes no shape."""
    taken = {n for node in captured.graph.inputs + captured.graph.nodes for n in node.shape}
    *small, largest = itertools.islice(itertools.filterfalse(taken.__contains__, range(3, 999)), 4)
    large = next(n for n in itertools.count(max(inference.rows, largest, 64)) if n not in taken)
    graphs = {}
    for size in [*small, large]:
        try:
            if size == large:  # refuses a model that draws random numbers by itself
                traced = capture_repeatable(*inference.call(size)).captured
            else:
                traced = inference.capture(size)
        except (ValueError, IndexError) as error:
            raise ShapeError(
                f"cannot export a model that takes {inference.rows} rows but not {size}: the first "
                f"axis of the example must be a batch, of any size.\n{error}"
            ) from error
        graphs[size] = drop_dead(traced.graph)
    return graphs
