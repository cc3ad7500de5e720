"""What must hold for every layer in the table."""

import numpy as np
import pytest

import typednn as tn
from tests.layers.cases import CASES
from tests.layers.support import COMPILED, ENGINES, assert_close, lengths_mask, normal, run
from typednn.core.nodes import is_layer, walk
from typednn.training.state import trainable


def cases(condition=lambda case: True):
    chosen = {name: case for name, case in CASES.items() if condition(case)}
    return pytest.mark.parametrize("case", chosen.values(), ids=chosen)


def is_sequence(case):
    return case.x.shape[1] >= 7 and not case.random and not case.fixed_length


def upstream(layer, x):
    return normal(*tn.forward(layer, x)[0].shape, seed=1)


def ragged(case):
    """A mask of rows of several lengths, or else of whole rows."""
    rows, time = case.x.shape[:2]
    return lengths_mask([time - 2, time, 4][:rows], time) if time >= 7 else np.arange(rows) != 1


def with_garbage(x, mask):
    garbage = np.nan if x.dtype.kind == "f" else np.int8(-1)
    return np.where(mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim)), x, garbage)


def test_the_table_has_every_layer():
    exported = {getattr(tn, name) for name in tn.__all__}
    layers = {
        kind
        for kind in exported
        if hasattr(kind, "_field_names")
        and "ctx" in getattr(getattr(kind, "forward", None), "__annotations__", ())
    }
    covered = {type(n) for case in CASES.values() for _, n in walk(case.layer) if is_layer(n)}
    assert layers - {tn.Module} == covered


@cases()
def test_gradients(case):
    tn.check_gradients(case.layer, case.x, samples=6)
    tn.check_gradients(case.layer, case.x, samples=6, mask=ragged(case))
    tn.check_gradients(case.layer, case.x, samples=2, mask=ragged(case), training=False)


@cases()
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dtype_is_kept(case, dtype):
    layer, x = tn.map_leaves(lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, case[:2])
    for mask in (None, ragged(case)):
        results = run("numpy", layer, x, mask=mask)
        assert {array.dtype for array in tn.leaves(results).values()} == {np.dtype(dtype)}
        assert type(results[2]) is type(layer)


@cases()
@pytest.mark.parametrize("engine", ENGINES)
def test_inputs_are_untouched(case, engine):
    given = case.x.copy(), upstream(case.layer, case.x)
    before = tn.map_leaves(np.copy, given)
    run(engine, case.layer, *given)
    assert_close(given, before, 0)


@cases(lambda case: case.wrong is not None)
@pytest.mark.parametrize("engine", ENGINES)
def test_a_wrong_input_is_refused(case, engine):
    with pytest.raises(tn.ShapeError):
        run(engine, case.layer, case.wrong)


@cases()
def test_a_wrong_gradient_is_refused(case):
    grad = upstream(case.layer, case.x)
    for wrong in (grad[:1], grad[..., :1], grad[None]):
        with pytest.raises(tn.ShapeError):
            run("numpy", case.layer, case.x, wrong)


@cases()
def test_backward_needs_a_cache(case):
    with pytest.raises(ValueError, match="forward must be called first"):
        case.layer.backward(None, upstream(case.layer, case.x))


@cases()
def test_the_output_shape_is_known_without_data(case):
    known = tn.Flow(case.x.shape).through(case.layer, "model").shape
    assert known == tn.forward(case.layer, case.x)[0].shape


@cases()
@pytest.mark.parametrize("engine", COMPILED)
@pytest.mark.parametrize("masked", [False, True], ids=["whole", "masked"])
def test_compiled_equals_numpy(case, engine, masked):
    arguments = case.layer, case.x, upstream(case.layer, case.x)
    mask = ragged(case) if masked else None
    assert_close(run(engine, *arguments, mask=mask), run("numpy", *arguments, mask=mask), 2e-5)


@cases(is_sequence)
def test_padding_changes_no_output_or_gradient(case):
    """In training, with rows of one length, and the last row all padding."""
    x, time = case.x[:, :5], case.x.shape[1]
    grad = upstream(case.layer, x)
    y, grad_x, grads = run("numpy", case.layer, x, grad)

    mask = lengths_mask([5] * len(x) + [0], time)
    padded = with_garbage(np.concatenate([case.x, case.x[:1]]), mask)
    real = tn.output_mask(case.layer, mask)
    padded_grad = np.zeros_like(tn.forward(case.layer, padded, tn.Context(mask=mask))[0])
    padded_grad[real] = grad.reshape(-1, *grad.shape[real.ndim :])
    found, found_grad_x, found_grads = run("numpy", case.layer, padded, padded_grad, mask=mask)

    assert np.isfinite(found).all()
    assert_close((found[real].reshape(y.shape), found_grads), (y, grads))
    assert_close(found_grad_x[:-1, :5], grad_x)
    assert not found_grad_x[~mask].any()


@cases(is_sequence)
@pytest.mark.parametrize("side", ["after", "before"])
def test_each_row_of_a_ragged_batch_is_as_if_alone(case, side):
    mask = ragged(case) if side == "after" else ragged(case)[:, ::-1]
    x = with_garbage(case.x, mask)
    windows = [node.window for _, node in walk(case.layer) if hasattr(node, "window")]
    axis = 0 if x.ndim == 4 else 1
    if side == "before" and any(window.stride[axis] > 1 for window in windows):
        with pytest.raises(ValueError, match="padding must come after the data"):
            tn.output_mask(case.layer, mask)
        return
    y, real = tn.predict(case.layer, x, mask=mask), tn.output_mask(case.layer, mask)
    for row in range(len(x)):
        alone = tn.predict(case.layer, case.x[row, mask[row]][None])[0]
        assert_close(y[row, real[row]] if real.ndim > 1 else y[row], alone)


@cases(lambda case: not case.random)
@pytest.mark.peers
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_equals_pytorch(case):
    import torch

    from tests.layers.references import apply

    grad = upstream(case.layer, case.x)
    x = torch.tensor(case.x, requires_grad=case.x.dtype.kind == "f")
    tensors = {
        path: torch.tensor(array, requires_grad=path in trainable(case.layer))
        for path, array in tn.leaves(case.layer).items()
    }
    expected = case.pytorch(torch, tensors, x) if case.pytorch else apply(case.layer, tensors, x)
    expected.backward(torch.tensor(grad))

    y, grad_x, grads = run("numpy", case.layer, case.x, grad)
    assert_close(y, expected.detach().numpy())
    assert_close(grad_x, x.grad.numpy() if x.requires_grad else np.zeros(x.shape))
    # State, which PyTorch updates in place, comes back among the gradients.
    theirs = {path: (t.grad if t.requires_grad else t).numpy() for path, t in tensors.items()}
    assert_close(tn.leaves(grads), theirs)
