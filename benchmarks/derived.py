"""The tables of derived gradients."""

import time
from dataclasses import replace

import typednn as tn
from benchmarks.cases import TRAINING, Case
from benchmarks.contestants import modules, ours
from benchmarks.race import race
from benchmarks.report import microseconds, ratio, row, table
from benchmarks.speed import chosen
from typednn.graph.capture import capture

PHYSICS = Case("physics", "mlp", 256, (1, 64, 64, 64, 1), 512, 2)


def _tracing_seconds(case: Case) -> float:
    state = ours.first_state(case, modules.network(case, tn.leaves(ours.build(case)).values()))
    batch, timings = [array[0] for array in replace(case, steps=1).data()], []
    for _ in range(3):
        start = time.perf_counter()
        capture(tn.train_step, state, *batch)
        timings.append(time.perf_counter() - start)
    return min(timings)


def derived(options) -> None:
    """Modules against the kit; second derivatives and each sample's gradient against JAX."""
    columns = "module, µs", "kit, µs", "time", "memory", "one trace, ms"
    table("Modules in plain NumPy", "model", *columns)
    for case in chosen(TRAINING, options):
        # Each call traces a module afresh, which more steps make a smaller share.
        case = replace(case, steps=case.steps * 8)
        own, kit = race(case, ["modules.train_epoch", "ours.train_epoch"], options.rounds).values()
        times = microseconds(own.seconds), microseconds(kit.seconds)
        shares = ratio(own.seconds / kit.seconds), ratio(own.megabytes / kit.megabytes)
        row(case, *times, *shares, f"{_tracing_seconds(case) * 1e3:.1f}")

    table("Against JAX", "work", "model", "typednn, µs", "JAX, µs", "speed (target)")
    samples = [replace(case, steps=1, target=1) for case in TRAINING if case.name != "large"]
    for case in chosen([PHYSICS, *samples], options):
        work = "physics" if case is PHYSICS else "per_sample"
        names = [f"modules.{work}", f"jax_.{work}"]
        own, peer = race(case, names, options.rounds, trains=case is PHYSICS).values()
        times = microseconds(own.seconds), microseconds(peer.seconds)
        row(work, case, *times, ratio(peer.seconds / own.seconds, case.target))
