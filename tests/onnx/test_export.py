import numpy as np
import pytest

import typednn as tn
from tests.layers.cases import CASES
from tests.layers.support import assert_close, lengths_mask, normal
from tests.onnx.support import Apply, assert_runs_alike, exported, with_rows
from tests.reference import run_python
from typednn.onnx import export
from typednn.ops.pooling import sum_pool2d_grad
from typednn.ops.window import Window


def operators(graph):
    return [node.op_type for node in graph.node]


def dims(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_layer_matches_onnx_runtime(case, tmp_path):
    # The example has as many rows as its second axis is long.
    run, graph = exported(case.layer, with_rows(case.x, case.x.shape[1]), tmp_path)
    assert dims(graph.input[0]) == ["batch", *case.x.shape[1:]]
    assert dims(graph.output[0]) == ["batch", *tn.predict(case.layer, case.x).shape[1:]]
    for rows in (1, 2, 4, 19):
        assert_runs_alike(run, case.layer, with_rows(case.x, rows))


@pytest.mark.parametrize("name", ["conv2d", "transposed", "avg pool", "gelu", "lstm", "mlp"])
def test_float64_from_an_example_of_one_row(name, tmp_path):
    layer, x = tn.map_leaves(lambda a: a.astype(np.float64), CASES[name][:2])
    assert_runs_alike(exported(layer, x[:1], tmp_path)[0], layer, x)


@pytest.mark.parametrize("name", ["text classifier", "bidirectional lstm", "transformer block"])
def test_a_mask_is_a_second_input(name, tmp_path):
    layer, x = CASES[name][:2]
    run, graph = exported(layer, x, tmp_path, mask=np.ones((3, 7), bool))
    assert [value.name for value in graph.input] == ["input", "mask"]
    x, mask = with_rows(x, 4), lengths_mask([7, 2, 5, 4], 7)
    assert_close(run(x, mask)[0], tn.predict(layer, x, mask=mask))


@pytest.mark.parametrize(
    ("name", "operator"),
    [
        ("conv1d", "Conv"),
        ("conv2d depthwise", "Conv"),
        ("transposed", "ConvTranspose"),
        ("max pool", "MaxPool"),
        ("avg pool", "AveragePool"),
        ("lstm", "Scan"),
        ("gru", "Scan"),
    ],
)
def test_onnxs_own_operators_are_used(name, operator, tmp_path):
    assert operators(exported(*CASES[name][:2], tmp_path)[1]).count(operator) == 1


def test_a_recurrent_layer_is_not_unrolled(tmp_path):
    short, long = (exported(CASES["lstm"].layer, normal(2, n, 4), tmp_path)[1] for n in (2, 500))
    assert operators(short) == operators(long)
    (loop,) = [node for node in long.node if node.op_type == "Scan"]
    assert len(loop.output) == 3  # both states and the outputs, but not the gates


def test_the_reset_gate_scales_the_recurrent_bias(tmp_path):
    zeros = np.zeros((1, 3), np.float32)
    gru = tn.GRU(zeros, zeros, zeros[0], np.array([0, 0, 1], np.float32))
    x = np.zeros((1, 1, 1), np.float32)
    assert exported(gru, x, tmp_path)[0](x)[0].item() == pytest.approx(0.231059, abs=1e-6)


def test_trees_name_the_inputs_and_outputs(tmp_path):
    model = Apply(lambda x: {"sum": x[0] + x[1], "same": x[0], "again": x[0]})
    x = normal(3, 2), normal(3, 1)
    run, graph = exported(model, x, tmp_path)
    assert [value.name for value in graph.input] == ["input[0]", "input[1]"]
    assert [value.name for value in graph.output] == [f"output[{k!r}]" for k in model.function(x)]
    assert_runs_alike(run, model, x)


def test_the_file_takes_the_examples_dtype_and_repeats_its_bytes(tmp_path):
    model, x = CASES["mlp"].layer, normal(5, 4, dtype=np.float64)
    assert_runs_alike(exported(model, x, tmp_path)[0], model, x)
    export(model, x, str(tmp_path / "again.onnx"))
    assert (tmp_path / "again.onnx").read_bytes() == (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize("wrong", [-1, 6])
def test_an_id_out_of_range_fails_in_the_runtime(wrong, tmp_path):
    run, _ = exported(*CASES["embedding"][:2], tmp_path)
    with pytest.raises(Exception, match="Gather"):
        run(np.full((2, 7), wrong))


def test_a_check_in_a_loop_fails_with_its_message(tmp_path):
    def step(total, column):
        tn.require(column > 0, "must be positive")
        return total + column, None

    def checks_only(x):
        tn.ops.scan(step, x[:, 0], x.T)
        return x

    x = np.ones((2, 3), np.float32)
    run, _ = exported(Apply(checks_only), x, tmp_path)
    assert_close(run(x)[0], x)
    with pytest.raises(Exception, match="must be positive"):
        run(x * np.float32([1, -1, 1]))


BY_BATCH_SIZE = {
    "mean": lambda x: x - x.mean(axis=0) + x.mean(),
    "variance": lambda x: x.var(axis=0, ddof=-1),
    "scales": lambda x: (x * (1 / len(x)), x / np.sqrt(len(x) + 1), x * -(len(x) ** -0.5)),
    "count": lambda x: x.argmax(1) + 2 * len(x),
    "arange": lambda x: x[np.arange(len(x)), x.argmax(1)],
    "countdown": lambda x: x + np.arange(len(x), 0, -1)[:, None],
    "tiled": lambda x: x + np.tile(np.arange(4), (len(x), 1)),
    "zeros": lambda x: np.concatenate([x, np.zeros((len(x), 2), x.dtype)], axis=1),
    "pairs": lambda x: (x @ x.T).ravel(),
    "slices": lambda x: (x[::-1], x[1:], x[-1], x[:-1], np.roll(x, 1, axis=0)),
    "stacked": lambda x: np.split(np.tanh(np.concatenate([x, -x])), 2),
    "padded": lambda x: np.pad(x, ((len(x), 1), (0, 0))),
    "running": lambda x: np.cumsum(x, axis=0),
    "positions": lambda x: tn.Context(key=0).uniform(x.shape) + x,
    "scatter": lambda x: tn.ops.scatter_add(x.argmax(1), x, 4),
}


@pytest.mark.parametrize("function", BY_BATCH_SIZE.values(), ids=BY_BATCH_SIZE)
def test_what_depends_on_the_batch_size_follows_it(function, tmp_path):
    model = Apply(function)
    run, _ = exported(model, normal(4, 4), tmp_path)
    for rows in (1, 2, 4, 9, 300):
        assert_runs_alike(run, model, normal(rows, 4))


def test_a_batch_too_short_for_a_slice_fails(tmp_path):
    run, _ = exported(Apply(lambda x: x[:2].mean(0)), normal(4, 4), tmp_path)
    with pytest.raises(Exception, match="Reshape"):
        run(normal(1, 4))


def spread(x):
    return sum_pool2d_grad(x[:, None, None], window=Window((2, 2)), input_size=(2, 2))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (spread, r"(?s)cannot export sum_pool2d_grad to ONNX.*in spread"),
        (np.unwrap, "np.unwrap"),
        (lambda x: x + np.random.normal(size=4), "random numbers"),
        (lambda x: x[::2], "slice with a size that is"),
        (lambda x: np.eye(len(x)) @ x, "batch size open, for a constant of shape .* change"),
        (lambda x: x * np.log(len(x)), "batch size open, for a constant of shape .* change"),
        (lambda x: np.tanh(x) if len(x) > 150 else x, "operations that change .* from tanh on"),
        (lambda x: (x, -x)[:: 1 if len(x) > 150 else -1], "choice of outputs"),
        (lambda x: None, "returns no array"),
    ],
)
def test_what_cannot_be_exported_is_named_and_leaves_no_file(function, message, tmp_path):
    with pytest.raises(tn.TraceError, match=message):
        export(Apply(function), normal(200, 4), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_failed_export_keeps_the_older_file(tmp_path):
    (path := tmp_path / "model.onnx").write_text("older")
    with pytest.raises(tn.TraceError):
        export(Apply(spread), normal(2, 4), path)
    assert path.read_text() == "older"


@pytest.mark.parametrize(
    ("model", "example", "error", "message"),
    [
        (CASES["mlp"].layer, normal(4), tn.ShapeError, "first axis of the example"),
        (CASES["mlp"].layer, normal(2, 3), tn.ShapeError, 'axis "in"'),
        (CASES["mlp"].layer, "data.csv", TypeError, "x must be an array"),
        (tn.ReLU(), (normal(2), normal(3)), tn.ShapeError, "share a first axis"),
        (tn.ReLU, normal(2, 4), TypeError, "model is a class"),
    ],
)
def test_bad_arguments(model, example, error, message, tmp_path):
    with pytest.raises(error, match=message):
        export(model, example, tmp_path / "model.onnx")


def test_the_import_says_what_to_install():
    script = """
        import sys, typednn
        assert "onnx" not in sys.modules
        sys.modules["onnx"] = None
        try:
            import typednn.onnx
        except ImportError as error:
            print(error)
    """
    assert "pip install onnx" in run_python("-c", script)
