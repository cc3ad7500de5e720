"""The JAX engine against the same models written by hand in JAX."""

from benchmarks.cases import TRAINING
from benchmarks.race import race
from benchmarks.report import microseconds, ratio, row, table
from benchmarks.speed import chosen, peer_times

TARGET = 0.9


def jax_engine(options) -> None:
    """Training steps with engine="jax", against hand-written JAX."""
    table("The JAX engine", "model", "typednn, µs", "by hand, µs", "speed (target)", "compile, s")
    for case in chosen(TRAINING, options):
        results = race(case, ["ours.jax_epoch", "jax_.scan", "jax_.jit_step"], options.rounds)
        own, (fastest, by_hand) = results["ours.jax_epoch"], peer_times(results)
        speed = ratio(fastest / own.seconds, TARGET)
        row(case, microseconds(own.seconds), by_hand, speed, f"{own.warm_up:.2f}")
