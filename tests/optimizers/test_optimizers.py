"""One table of optimizers, each run for 25 steps beside PyTorch's or Optax's."""

import numpy as np
import pytest

import typednn as tn
from tests.layers.support import COMPILED, ENGINES, assert_close, lengths_mask, normal
from typednn.core.signature import signature

PARAMS = {"tall": normal(5, 3), "wide": normal(2, 6, seed=1)}
TARGETS = [
    {path: normal(*p.shape, seed=step + 2) for path, p in PARAMS.items()} for step in range(25)
]

# Ours, the class of that name in torch.optim, and the settings that both take.
LIKE_PYTORCH = {
    "sgd": (tn.SGD, "SGD", {"lr": 0.1}),
    "momentum": (tn.SGD, "SGD", {"lr": 0.05, "momentum": 0.9, "weight_decay": 0.1}),
    "nesterov": (tn.SGD, "SGD", {"lr": 0.05, "momentum": 0.8, "nesterov": True}),
    "adam": (tn.Adam, "Adam", {}),
    "adam tuned": (
        tn.Adam,
        "Adam",
        {"lr": 0.1, "betas": (0.8, 0.9), "eps": 0.1, "weight_decay": 0.1},
    ),
    "adamw": (tn.AdamW, "AdamW", {}),
    "adamw tuned": (tn.AdamW, "AdamW", {"lr": 0.1, "weight_decay": 0.3}),
    "rmsprop": (tn.RMSProp, "RMSprop", {}),
    "rmsprop tuned": (
        tn.RMSProp,
        "RMSprop",
        {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1},
    ),
    "adagrad": (tn.Adagrad, "Adagrad", {}),
    "adagrad tuned": (
        tn.Adagrad,
        "Adagrad",
        {"lr": 0.3, "lr_decay": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1},
    ),
    "muon": (tn.Muon, "Muon", {}),
    "muon tuned": (
        tn.Muon,
        "Muon",
        {"lr": 0.05, "nesterov": False, "adjust_lr_fn": "match_rms_adamw"},
    ),
}
LIKE_OPTAX = {
    "lion": (tn.Lion(0.01, weight_decay=0.2), lambda o: o.lion(0.01, weight_decay=0.2)),
    "clip": (
        tn.ClipByGlobalNorm(tn.SGD(0.1), 6),
        lambda o: o.chain(o.clip_by_global_norm(6), o.sgd(0.1)),
    ),
    "accumulate": (
        tn.Accumulate(tn.Adam(tn.CosineDecay(0.1, 8)), 3),
        lambda o: o.MultiSteps(o.adam(o.cosine_decay_schedule(0.1, 8)), 3),
    ),
    "nested": (
        tn.Accumulate(tn.ClipByGlobalNorm(tn.SGD(0.1, momentum=0.5), 4), 2),
        lambda o: o.MultiSteps(o.chain(o.clip_by_global_norm(4), o.sgd(0.1, 0.5)), 2),
    ),
}
OPTIMIZERS = {name: kind(**options) for name, (kind, _, options) in LIKE_PYTORCH.items()} | {
    name: optimizer for name, (optimizer, _) in LIKE_OPTAX.items()
}
every_optimizer = pytest.mark.parametrize("optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)
on_every_engine = pytest.mark.parametrize("engine", ENGINES)


def _update(optimizer, params, grads, state, index):
    return optimizer.update(params, grads, state, tn.Step(index, None, frozenset(params)))


def descend(optimizer, engine="numpy", params=PARAMS):
    """Towards a target that moves at every step."""
    update, state = tn.jit(_update, engine=engine), optimizer.init(params)
    for index, target in enumerate(TARGETS):
        grads = tn.map_leaves(np.subtract, params, target)
        params, state = update(optimizer, params, grads, state, np.array(index))
    return params, state


def assert_moved_alike(found, expected):
    moves = [tn.map_leaves(np.subtract, params, PARAMS) for params in (found, expected)]
    size = max(np.abs(move).max() for move in moves[1].values())
    assert_close(*(tn.map_leaves(lambda x: x / size, move) for move in moves))


def with_gradient(optimizer, model, value, steps=1, engine="numpy"):
    state = tn.TrainState.init(model, tn.MSE(), optimizer)
    apply = tn.jit(tn.apply_gradients, engine=engine)
    for _ in range(steps):
        state = apply(state, tn.map_leaves(lambda p: np.full_like(p, value), model))
    return state


@pytest.mark.peers
@pytest.mark.parametrize("name", LIKE_PYTORCH)
def test_equals_pytorch(name, monkeypatch):
    import torch

    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)  # Muon, at full precision
    _, theirs, options = LIKE_PYTORCH[name]
    tensors = {path: torch.tensor(param.T) for path, param in PARAMS.items()}
    peer = getattr(torch.optim, theirs)(tensors.values(), **options)
    for target in TARGETS:
        for path, tensor in tensors.items():
            tensor.grad = tensor - torch.tensor(target[path].T)
        peer.step()
    assert_moved_alike(descend(OPTIMIZERS[name])[0], {p: t.numpy().T for p, t in tensors.items()})


@pytest.mark.peers
@pytest.mark.parametrize("name", LIKE_OPTAX)
def test_equals_optax(name):
    import optax

    optimizer, build = LIKE_OPTAX[name]
    peer, params = build(optax), PARAMS
    state = peer.init(params)
    for target in TARGETS:
        changes, state = peer.update(tn.map_leaves(np.subtract, params, target), state, params)
        params = {path: params[path] + np.asarray(change) for path, change in changes.items()}
    assert_moved_alike(descend(optimizer)[0], params)


@every_optimizer
@pytest.mark.parametrize("engine", COMPILED)
def test_compiled_equals_numpy(optimizer, engine):
    assert_close(descend(optimizer, engine), descend(optimizer))


@every_optimizer
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dtypes_are_kept_and_inputs_untouched(optimizer, dtype):
    params = {path: param.astype(dtype) for path, param in PARAMS.items()}
    new_params, state = descend(optimizer, params=params)
    assert {x.dtype for x in tn.leaves((new_params, state)).values() if x.ndim} == {np.dtype(dtype)}
    assert_close(params, PARAMS, 0)


@every_optimizer
@on_every_engine
def test_trains_parameters_of_every_rank(optimizer, engine):
    model = tn.sequential(
        tn.Conv1d.init(2, 3, 2, rng=0),
        tn.BatchNorm.init(3),
        tn.LastStep(),
        tn.Linear.init(3, 1, rng=0),
    )
    state = tn.TrainState.init(model, tn.MSE(), optimizer)
    _, history = tn.fit(state, normal(8, 3, 2), normal(8, 1, seed=1), epochs=12, engine=engine)
    assert history["loss"][-1] < history["loss"][0]


@every_optimizer
@pytest.mark.parametrize("value", [0, 1e-30, 1e18])
def test_extreme_gradients_leave_everything_finite(optimizer, value):
    state = with_gradient(optimizer, tn.Linear.init(2, 2, rng=0), value, steps=3)
    assert all(np.isfinite(x).all() for x in tn.leaves(state).values())


@on_every_engine
@pytest.mark.parametrize("value", [1e30, np.inf])
def test_clipping_tames_any_gradient(engine, value):
    model = tn.LinearWithoutBias(np.zeros((2, 2), np.float32))
    state = with_gradient(tn.ClipByGlobalNorm(tn.SGD(1), 1), model, value, engine=engine)
    assert_close(state.model.weight, np.full((2, 2), -0.5))


@on_every_engine
@pytest.mark.parametrize("kind", [tn.AdamW, tn.Lion, tn.Muon])
def test_decay_spares_biases_and_gains(engine, kind):
    ones = tn.map_leaves(np.ones_like, tn.transformer_block(2, 1, 3, rng=0))
    model = with_gradient(kind(0.1, weight_decay=0.1), ones, 0, engine=engine).model
    for path, array in tn.leaves(model).items():
        decays = path.endswith("weight") and array.ndim == 2
        assert_close(array, np.full(array.shape, 0.99 if decays else 1), 1e-6)


def test_muon_gives_vectors_the_step_of_adamw():
    model = tn.Linear.init(3, 1, rng=0)
    muon, adamw = (
        with_gradient(k(0.1, weight_decay=0.2), model, 0.3, 3) for k in (tn.Muon, tn.AdamW)
    )
    assert muon.model == adamw.model


@pytest.mark.parametrize("name", ["adam", "rmsprop tuned", "momentum", "lion", "muon"])
def test_fading_moments_never_turn_subnormal(name):
    optimizer, params = OPTIMIZERS[name], {"weight": np.zeros((2, 2), np.float32)}
    state = tn.map_leaves(lambda x: x + np.float32(1e-36), optimizer.init(params))
    for index in range(500):
        _, state = _update(optimizer, params, params, state, np.array(index))
        sizes = np.abs(list(tn.leaves(state).values()))
        assert ((sizes == 0) | (sizes >= np.finfo(np.float32).tiny)).all()
    assert not sizes.all()


@on_every_engine
def test_accumulating_equals_one_large_batch(engine):
    x, y = normal(6, 4, 2), np.arange(24).reshape(6, 4) % 3
    options = {"mask": lengths_mask([4, 1, 0, 0, 2, 3], 4), "sample_weight": np.arange(1.0, 7)}
    models = []
    for optimizer, size in ((tn.Accumulate(tn.SGD(0.5), 3), 2), (tn.SGD(0.5), 6)):
        state = tn.TrainState.init(tn.mlp([2, 5, 3], rng=0), tn.CrossEntropy(), optimizer)
        state, _ = tn.fit(
            state, x, y, epochs=2, batch_size=size, shuffle=False, engine=engine, **options
        )
        models.append(state.model)
    assert_close(*models, 1e-5)


def test_swept_settings_share_compiled_code():
    first, second = (
        tn.ClipByGlobalNorm(
            tn.AdamW(tn.Warmup(tn.CosineDecay(n / 10, 10 * n), n), weight_decay=n / 100), n
        )
        for n in (1, 2)
    )
    assert signature(first) == signature(second)


def test_accumulate_takes_a_plain_number_as_a_weight():
    model = tn.mlp([1, 1], rng=0)
    state = tn.TrainState.init(model, tn.MSE(), tn.Accumulate(tn.SGD(1.0), 2))
    for fill, weight in (np.ones_like, 3), (np.zeros_like, 1):
        state = tn.apply_gradients(state, tn.map_leaves(fill, model), weight=weight)
    assert state.model.layers[0].bias == -0.75
