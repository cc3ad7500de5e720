"""The tables of derived gradients."""

from dataclasses import replace

from benchmarks.cases import TRAINING, Case
from benchmarks.race import race
from benchmarks.report import microseconds, ratio, row, table
from benchmarks.speed import chosen

PHYSICS = Case("physics", "mlp", 256, (1, 64, 64, 64, 1), 512, 2)


def _step_and_call(case: Case, options) -> list[tuple[float, float, float]]:
    """For the module and the kit: a step, a call's fixed cost, which is tracing, and memory."""
    names, steps = ["modules.train_epoch", "ours.train_epoch"], case.steps * 8
    short, long = (race(replace(case, steps=n), names, options.rounds) for n in (2, steps))
    found = []
    for name in names:
        step = (long[name].seconds * steps - short[name].seconds * 2) / (steps - 2)
        found.append((step, (short[name].seconds - step) * 2, long[name].megabytes))
    return found


def derived(options) -> None:
    """Modules against the kit; second derivatives and each sample's gradient against JAX."""
    columns = "module, µs", "kit, µs", "time", "memory", "each call, ms"
    table("Modules in plain NumPy", "model", *columns)
    for case in chosen(TRAINING, options):
        (own, call, memory), (kit, _, kit_memory) = _step_and_call(case, options)
        shares = ratio(own / kit), ratio(memory / kit_memory)
        row(case, microseconds(own), microseconds(kit), *shares, f"{call * 1e3:.1f}")

    table("Against JAX", "work", "model", "typednn, µs", "JAX, µs", "speed (target)")
    samples = [replace(case, steps=1, target=1) for case in TRAINING if case.name != "large"]
    for case in chosen([PHYSICS, *samples], options):
        work = "physics" if case is PHYSICS else "per_sample"
        names = [f"modules.{work}", f"jax_.{work}"]
        own, peer = race(case, names, options.rounds, trains=case is PHYSICS).values()
        times = microseconds(own.seconds), microseconds(peer.seconds)
        row(work, case, *times, ratio(peer.seconds / own.seconds, case.target))
