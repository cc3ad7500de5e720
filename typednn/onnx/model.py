"""From a model and an example to an ONNX file."""

import itertools
import os
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

import typednn
from typednn.core.errors import ShapeError, TraceError
from typednn.core.structure import Structure, structure_of
from typednn.core.tree import leaves, map_leaves
from typednn.graph.capture import Captured, capture, capture_pure
from typednn.graph.node import Graph
from typednn.graph.simplify import drop_dead
from typednn.graph.tape import users_line
from typednn.layers.protocol import Layer, require_layer
from typednn.onnx.batch import generalize
from typednn.onnx.builder import Builder, described
from typednn.onnx.translate import translate
from typednn.training.checkpoint import replace_file
from typednn.training.data import Batch
from typednn.training.dtypes import outputs_of

OPSET = 18


def export(
    model: Layer, example: object, path: str | os.PathLike[str], *, mask: object = None
) -> None:
    """Write the model, in evaluation mode, as an ONNX file that takes batches of any size.

    Only the shapes and dtypes of `example` matter, and its first axis is the batch. The file's
    input is named "input" and its output "output"; with an example of a `mask`, it takes that too.
    Raises `TraceError`, and writes nothing, if the model does something that ONNX cannot.
    """
    require_layer("model", model)
    target, batch = Path(path).resolve(), Batch(example, mask=mask)
    _require_batch(batch)
    captured = capture(outputs_of, model, batch)
    if not captured.results.leaves:
        raise TraceError("cannot export a model that returns no array")
    graph = _for_any_batch(model, batch, captured)

    builder, parameters = Builder(), leaves(model)
    inputs = _names("input", structure_of(example)) + _names("mask", structure_of(mask))
    outputs = _names("output", captured.results)
    builder.batch_from(inputs[0])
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
    content = proto.SerializeToString()
    onnx.checker.check_model(content, full_check=True)
    replace_file(target, content)


def _names(root: str, layout: Structure) -> list[str]:
    """Such as "input" for an array, "input[0]" in a tuple and "input.image" in a record."""
    paths = [leaf.path for leaf in layout.leaves]
    return [root + (path if path[:1] in "[" else f".{path}") for path in paths]


def _require_batch(batch: Batch) -> None:
    for name, part in [("example", batch.x), ("mask", batch.mask)]:
        if not leaves(part) and (part is not None or name == "example"):
            raise TypeError(
                f"{name} must be a NumPy array, or a tuple, dictionary or record of them, "
                f"but is of type {type(part).__name__} and holds none"
            )
    shapes = [array.shape for array in leaves(batch).values()]
    if () in shapes or len({shape[0] for shape in shapes}) > 1:
        raise ShapeError(f"the example's arrays must share a first axis, the batch: {shapes}")


def _for_any_batch(model: Layer, batch: Batch, captured: Captured) -> Graph:
    """Trace at sizes that no other axis has: a trace leaves out what changes no shape."""
    taken = {n for node in captured.graph.inputs + captured.graph.nodes for n in node.shape}
    rows = captured.graph.inputs[-1].shape[0]
    *small, largest = itertools.islice(itertools.filterfalse(taken.__contains__, range(3, 999)), 4)
    large = next(n for n in itertools.count(max(rows, largest, 64)) if n not in taken)

    def resized(size: int) -> Batch:
        return map_leaves(
            lambda x: np.broadcast_to(np.zeros((), x.dtype), (size, *x.shape[1:])), batch
        )

    graphs = {}
    for size in [*small, large]:
        try:
            if size == large:  # refuses a model that draws random numbers by itself
                traced = capture_pure(outputs_of, model, resized(size))
            else:
                traced = capture(outputs_of, model, resized(size), note=users_line)
        except (ValueError, IndexError) as error:
            raise ShapeError(
                f"cannot export a model that takes {rows} rows but not {size}: the first axis of "
                f"the example must be a batch, of any size.\n{error}"
            ) from error
        graphs[size] = drop_dead(traced.graph)
    return generalize(graphs)
