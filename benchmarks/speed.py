"""The tables that race typednn against its peers."""

import statistics

import numpy as np

from benchmarks.cases import LARGE, PREDICTION, TRAINING, Case
from benchmarks.peak import peak_flops, step_flops
from benchmarks.race import Result, race
from benchmarks.report import microseconds, ratio, row, table

NAMES = {
    "jax_.scan": "JAX scan",
    "jax_.jit_step": "jax.jit",
    "jax_.predict": "jax.jit",
    "pytorch.eager": "PyTorch",
    "pytorch.predict": "PyTorch",
    "pytorch.compiled": "torch.compile",
    "pytorch.compiled_predict": "torch.compile",
    "scikit_learn.partial_fit": "scikit-learn",
    "onnx_runtime.predict": "ONNX Runtime",
}


def chosen(cases: list[Case], options) -> list[Case]:
    return [case for case in cases if not options.only or case.name in options.only]


def peer_times(results: dict[str, Result]) -> tuple[float, str]:
    """The fastest peer's time, and all their times from the fastest on."""
    peers = sorted(
        (result.seconds, NAMES[name]) for name, result in results.items() if name in NAMES
    )
    return peers[0][0], "; ".join(f"{name} {microseconds(seconds)}" for seconds, name in peers)


def reference(options) -> None:
    """The smallest step through each way in."""
    pairs = {
        "`train_epoch`": ("ours.train_epoch", "jax_.scan", 5),
        "one call of `tn.jit(tn.train_step)`": ("ours.jit_step", "jax_.jit_step", 3),
        "plain `train_step`, checks on": ("ours.plain_step", "pytorch.eager", 1.5),
    }
    results = race(
        TRAINING[0], [name for pair in pairs.values() for name in pair[:2]], options.rounds
    )
    table(f"One step of {TRAINING[0]}", "way in", "typednn, µs", "peer, µs", "speed (target)")
    for way, (own, peer, target) in pairs.items():
        mine, theirs = results[own].seconds, results[peer].seconds
        row(
            way,
            microseconds(mine),
            f"{NAMES[peer]} {microseconds(theirs)}",
            ratio(theirs / mine, target),
        )
    print(f"\nFirst compile: {results['ours.train_epoch'].warm_up:.2f} s.")


def _train(title: str, cases: list[Case], options, extra: list[str]) -> list[dict[str, Result]]:
    peak, ratios, races = peak_flops(), [], []
    table(title, "model", "typednn, µs", "peers, µs", "speed (target)", "of peak", "compile, s")
    for case in cases:
        peers = ["jax_.scan", "jax_.jit_step", "pytorch.eager", "pytorch.compiled"]
        peers += ["scikit_learn.partial_fit"] * (case.kind == "mlp")
        races.append(race(case, ["ours.train_epoch", *extra, *peers], options.rounds))
        own, (fastest, all_peers) = races[-1]["ours.train_epoch"], peer_times(races[-1])
        ratios.append(fastest / own.seconds)
        share = f"{step_flops(case) / own.seconds / peak:.0%}"
        row(
            case,
            microseconds(own.seconds),
            all_peers,
            ratio(ratios[-1], case.target),
            share,
            f"{own.warm_up:.2f}",
        )
    row("**geometric mean**", "", "", ratio(statistics.geometric_mean(ratios)), "", "")
    print(f"\nMeasured peak: {peak / 1e9:.0f} GFLOP/s.")
    return races


def training(options) -> None:
    """A training step of each kind of model; its memory; and the NumPy engine."""
    cases = chosen(TRAINING, options)
    races = _train("Training steps", cases, options, ["ours.numpy_epoch"])
    columns = "peak memory, MB", "PyTorch's, MB", "NumPy engine, µs", "times PyTorch's time"
    table("Memory, and the NumPy engine", "model", *columns)
    for case, results in zip(cases, races):
        own, plain, peer = (
            results[name] for name in ("ours.train_epoch", "ours.numpy_epoch", "pytorch.eager")
        )
        memory = f"{own.megabytes:.0f}", f"{peer.megabytes:.0f}"
        row(case, *memory, microseconds(plain.seconds), ratio(plain.seconds / peer.seconds))


def odd(options) -> None:
    """Training steps at odd sizes near those, drawn from --seed."""
    rng = np.random.default_rng(options.seed)
    cases = chosen([case.nearby(rng) for case in TRAINING], options)
    _train(f"Odd sizes, seed {options.seed}", cases, options, [])


def large(options) -> None:
    """Training steps of much larger models."""
    _train("Larger models", chosen(LARGE, options), options, [])


def prediction(options) -> None:
    """One row, large batches and ResNet-18."""
    columns = "typednn, µs", "peers, µs", "speed (target)", "under `jit`"
    table("Prediction", "model", *columns)
    own = ["ours.predict", "ours.jit_predict"]
    peers = ["jax_.predict", "pytorch.predict", "pytorch.compiled_predict", "onnx_runtime.predict"]
    for case in chosen(PREDICTION, options):
        results = race(case, own + peers, options.rounds, trains=False)
        fastest, all_peers = peer_times(results)
        plain, jitted = (results[name].seconds for name in own)
        speeds = ratio(fastest / plain, case.target), ratio(fastest / jitted)
        row(case, microseconds(plain), all_peers, *speeds)
