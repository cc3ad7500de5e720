"""One table of losses, and values that are known."""

from typing import NamedTuple

import numpy as np
import pytest

import typednn as tn
from tests.layers.support import COMPILED, ENGINES, assert_close, lengths_mask, normal

RNG = np.random.default_rng(0)
OUTPUTS, NUMBERS = 2 * normal(3, 5, 4), normal(3, 5, 4, seed=1)
LABELS = RNG.integers(4, size=(3, 5))
PROBABILITIES = RNG.dirichlet(np.ones(4), (3, 5)).astype(np.float32)
CLASS_WEIGHT = [1.0, 3.0, 0.5, 2.0]
INF = np.inf


class Case(NamedTuple):
    loss: object
    targets: np.ndarray
    reference: str  # in torch.nn.functional
    outputs: np.ndarray = OUTPUTS


CASES = {
    "labels": Case(tn.CrossEntropy(), LABELS, "cross_entropy"),
    "class weights": Case(tn.CrossEntropy(class_weight=CLASS_WEIGHT), LABELS, "cross_entropy"),
    "ignored": Case(tn.CrossEntropy(ignore_index=2), LABELS, "cross_entropy"),
    "smoothed": Case(tn.CrossEntropy(label_smoothing=0.2), LABELS, "cross_entropy"),
    "all options": Case(
        tn.CrossEntropy(class_weight=CLASS_WEIGHT, ignore_index=0, label_smoothing=0.1),
        LABELS,
        "cross_entropy",
    ),
    "probabilities": Case(tn.CrossEntropy(), PROBABILITIES, "cross_entropy"),
    "weighted probabilities": Case(
        tn.CrossEntropy(class_weight=CLASS_WEIGHT, label_smoothing=0.1),
        PROBABILITIES,
        "cross_entropy",
    ),
    "binary": Case(tn.BinaryCrossEntropy(), NUMBERS > 0, "binary_cross_entropy_with_logits"),
    "binary by label": Case(
        tn.BinaryCrossEntropy(pos_weight=CLASS_WEIGHT),
        PROBABILITIES,
        "binary_cross_entropy_with_logits",
    ),
    "binary weighted": Case(
        tn.BinaryCrossEntropy(pos_weight=3),
        (NUMBERS > 0).astype(int),
        "binary_cross_entropy_with_logits",
    ),
    "mse": Case(tn.MSE(), NUMBERS, "mse_loss"),
    "mae": Case(tn.MAE(), NUMBERS, "l1_loss"),
    "huber": Case(tn.Huber(1.5), NUMBERS.astype(np.float64), "huber_loss"),
}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
on_every_engine = pytest.mark.parametrize("engine", ENGINES)


def _there_and_back(loss, outputs, targets, weight):
    value, cache = loss.forward(outputs, targets, weight)
    return value, loss.backward(cache), cache.total_weight


def run(engine, loss, outputs, targets, weight=None):
    outputs = outputs if isinstance(outputs, np.ndarray) else np.array(outputs, np.float32)
    return tn.jit(_there_and_back, engine=engine)(loss, outputs, np.asarray(targets), weight)


@every_case
def test_gradients(case):
    for mask in (None, lengths_mask([5, 2, 0], 5)):
        tn.check_gradients(case.loss, case.outputs, targets=case.targets, mask=mask)


@every_case
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("weight", [None, np.arange(3), np.ones((3, 5), bool), np.ones(3)])
def test_dtype_is_kept_and_inputs_are_untouched(case, dtype, weight):
    given = case.outputs.astype(dtype), case.targets.copy()
    assert {x.dtype for x in run("numpy", case.loss, *given, weight)} == {np.dtype(dtype)}
    assert np.array_equal(given[0], case.outputs) and np.array_equal(given[1], case.targets)


@every_case
@pytest.mark.parametrize("checks", [True, False])
def test_nothing_is_broadcast(case, checks):
    with tn.checks(checks):
        for wrong in (case.targets[:1], case.targets[..., None]):
            with pytest.raises(tn.ShapeError):
                case.loss.forward(case.outputs, wrong)
        with pytest.raises(tn.ShapeError, match="weight"):
            case.loss.forward(case.outputs, case.targets, np.ones(5))


@every_case
@pytest.mark.parametrize("engine", COMPILED)
@pytest.mark.parametrize("weight", [None, np.arange(3.0)], ids=["plain", "weighted"])
def test_compiled_equals_numpy(case, engine, weight):
    arguments = case.loss, case.outputs, case.targets, weight
    assert_close(run(engine, *arguments), run("numpy", *arguments), 1e-5)


@every_case
@on_every_engine
def test_padding_may_hold_anything(case, engine):
    mask = lengths_mask([5, 2, 0], 5)
    outputs, targets = case.outputs.copy(), case.targets.copy()
    outputs[~mask], targets[~mask] = np.nan, np.nan if targets.dtype.kind == "f" else 99
    value, grad, weight = run(engine, case.loss, outputs, targets, mask)
    assert_close((value, grad[mask], weight), run("numpy", case.loss, outputs[mask], targets[mask]))
    assert not grad[~mask].any()


@every_case
def test_a_whole_weight_counts_as_repeats(case):
    repeats = np.array([2, 0, 3])
    repeated = (np.repeat(x, repeats, axis=0) for x in (case.outputs, case.targets))
    weighted = run("numpy", case.loss, case.outputs, case.targets, repeats)
    assert_close(weighted[::2], run("numpy", case.loss, *repeated)[::2])


@every_case
@pytest.mark.peers
def test_equals_pytorch(case):
    import torch

    outputs = torch.tensor(case.outputs, requires_grad=True)
    targets = torch.tensor(case.targets).flatten(0, 1)
    options = {
        field.replace("class_", ""): torch.tensor(value).float()
        if isinstance(value, np.ndarray)
        else value
        for field in case.loss._field_names
        if (value := getattr(case.loss, field)) is not None
    }
    expected = getattr(torch.nn.functional, case.reference)(
        outputs.flatten(0, 1), targets if targets.ndim == 1 else targets.float(), **options
    )
    expected.backward()
    found = run("numpy", case.loss, case.outputs, case.targets)[:2]
    assert_close(found, (expected.detach().numpy(), outputs.grad.numpy()), 1e-5)


@on_every_engine
@pytest.mark.parametrize(
    ("loss", "outputs", "targets", "value", "grad"),
    [
        (tn.CrossEntropy(), [[1000, 0]], [1], 1000, [[1, -1]]),
        (tn.CrossEntropy(), [[1e7, 1e7]], [1], np.log(2), [[0.5, -0.5]]),
        (tn.CrossEntropy(), [[-INF, 0]], [1], 0, [[0, 0]]),
        (tn.CrossEntropy(), [[-INF, 0]], [[0.0, 1.0]], 0, [[0, 0]]),
        (tn.CrossEntropy(), [[-INF, 0]], [0], INF, [[-1, 1]]),
        (tn.CrossEntropy(), [[1, 2], [3, 4]], [-100, -100], 0, [[0, 0], [0, 0]]),
        (tn.BinaryCrossEntropy(), [0], [0], 0.693147, [0.5]),
        (tn.BinaryCrossEntropy(), [1000, -1000], [0, 1], 1000, [0.5, -0.5]),
        (tn.BinaryCrossEntropy(), [INF, -INF], [1, 0], 0, [0, 0]),
        (tn.BinaryCrossEntropy(), [INF], [0], INF, [1]),
        (tn.MSE(), [0], np.array([16], np.uint8), 256, [-32]),
        (tn.MAE(), [3e38, 3e38, 0], [0, 0, 0], 2e38, [1 / 3, 1 / 3, 0]),
        (tn.Huber(), [1e30], [0], 1e30, [1]),
        (tn.Huber(), [-INF], [0], INF, [-1]),
    ],
)
def test_known_values(engine, loss, outputs, targets, value, grad):
    assert_close(run(engine, loss, outputs, targets)[:2], (np.array(value), np.array(grad)), 1e-6)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "weight", [None, np.full(1_000_000, 0.1, np.float32)], ids=["plain", "weighted"]
)
def test_a_long_mean_stays_accurate(engine, weight):
    outputs = np.full((1_000_000, 2), 0.1, np.float32)
    assert run(engine, tn.MAE(), outputs, 0 * outputs, weight)[0] == pytest.approx(0.1, rel=1e-5)
    value = run(engine, tn.CrossEntropy(), outputs, np.zeros(len(outputs), int), weight)[0]
    assert value == pytest.approx(np.log(2), rel=1e-5)


@on_every_engine
@pytest.mark.parametrize("batch_size", [1, 2])
def test_an_epoch_goes_by_total_weight(engine, batch_size):
    logits = np.array([[0, np.log(3)]] * 4, np.float32)
    state = tn.TrainState.init(tn.ReLU(), tn.CrossEntropy(class_weight=[1, 3]), tn.SGD(0))
    labels = np.array([0, 1, -100, -100])
    _, loss = tn.train_epoch(
        state, logits, labels, batch_size=batch_size, shuffle=False, engine=engine
    )
    assert loss == pytest.approx(0.562335, abs=1e-6)


@on_every_engine
def test_a_binary_target_outside_0_to_1_is_refused(engine):
    with pytest.raises(ValueError, match=r"target -1\.0 is not between 0 and 1"):
        run(engine, tn.BinaryCrossEntropy(), [0, 0], [1, -1])


@on_every_engine
def test_binary_accuracy_goes_by_weight(engine):
    logits, targets = np.array([[2], [-1], [3]], np.float32), np.array([[1], [0], [0]])
    arguments = tn.sequential(), tn.BinaryCrossEntropy(), logits, targets
    assert tn.evaluate(*arguments, engine=engine)["accuracy"] == pytest.approx(2 / 3)
    assert tn.evaluate(*arguments, sample_weight=[1, 1, 6], engine=engine)["accuracy"] == 0.25


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("logits", "label", "loss", "grad"),
    [
        ([INF, 0], 0, 0, [0, 0]),
        ([INF, -INF], 0, 0, [0, 0]),
        ([INF, -INF], 1, INF, [1, -1]),
        ([INF, INF], 1, np.log(2), [0.5, -0.5]),
        ([-INF, -INF], 1, INF, [0, -1]),
        ([INF, 0], -100, 0, [0, 0]),
        ([-INF, -INF], -100, 0, [0, 0]),
    ],
)
def test_cross_entropy_of_infinite_logits(engine, dtype, logits, label, loss, grad):
    found = tn.jit(cross_entropy, engine=engine)(np.array([logits], dtype), np.array([label]))
    assert_close(found, (np.array(loss), np.array([grad])))


def cross_entropy(logits, targets):
    loss, cache = tn.CrossEntropy().forward(logits, targets)
    return loss, tn.CrossEntropy().backward(cache)


@pytest.mark.parametrize("engine", ENGINES)
def test_cross_entropy_hides_no_nan_and_takes_no_negative_probability(engine):
    compiled = tn.jit(cross_entropy, engine=engine)
    assert np.isnan(compiled(np.array([[np.nan, 0]]), np.array([1]))[0])
    with pytest.raises(ValueError, match=r"probabilities, so cannot hold -1\.0"):
        compiled(np.zeros((1, 2)), np.array([[1.0, -1.0]]))


def test_the_advice_to_reshape_suits_the_whole_data_and_not_just_a_batch():
    state = tn.TrainState.init(tn.mlp([2, 1], rng=0), tn.MSE(), tn.SGD(0.1))
    with pytest.raises(tn.ShapeError, match=r"any number of rows: reshape\(-1, 1\)"):
        tn.fit(state, normal(100, 2), normal(100))


@pytest.mark.parametrize(
    ("targets", "advice"),
    [
        (np.zeros(4), r'Integer\[Array, "\*batch"\]\? It is float64'),
        (np.eye(4, 3, dtype=np.int64), r'Float\[Array, "\*batch classes"\]\? It is int64'),
    ],
)
def test_targets_of_the_right_shape_for_another_dtype_are_told_so(targets, advice):
    with pytest.raises(tn.ShapeError, match=f"Did you mean targets to be {advice}"):
        cross_entropy(normal(4, 3), targets)
