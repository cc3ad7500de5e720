import numpy as np
import pytest

import typednn as tn
from tests.layers.support import ENGINES

SCHEDULES = {
    "step": (tn.StepDecay(0.5, 4, 0.3), lambda s, o: s.StepLR(o, 4, 0.3)),
    "exponential": (tn.ExponentialDecay(0.5, 0.9), lambda s, o: s.ExponentialLR(o, 0.9)),
    "cosine": (tn.CosineDecay(0.5, 24, eta_min=0.1), lambda s, o: s.CosineAnnealingLR(o, 24, 0.1)),
    "warm-up": (tn.Warmup(0.5, 5), lambda s, o: s.LinearLR(o, 1 / 5, total_iters=4)),
    "warm-up, then cosine": (
        tn.Warmup(tn.CosineDecay(0.5, 20), 5),
        lambda s, o: s.SequentialLR(
            o, [s.LinearLR(o, 1 / 5, total_iters=4), s.CosineAnnealingLR(o, 20)], [5]
        ),
    ),
    "one cycle": (tn.OneCycle(0.5, 25), lambda s, o: s.OneCycleLR(o, 0.5, 25)),
}


@pytest.mark.peers
@pytest.mark.parametrize(("schedule", "build"), SCHEDULES.values(), ids=SCHEDULES)
def test_equals_pytorch(schedule, build):
    import torch

    optimizer = torch.optim.SGD([torch.zeros(1)], 0.5)
    peer = build(torch.optim.lr_scheduler, optimizer)
    for step in range(25):
        assert schedule(step) == pytest.approx(peer.get_last_lr()[0], rel=1e-9)
        optimizer.step()
        peer.step()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", SCHEDULES)
def test_each_step_takes_its_own_rate(engine, name):
    """Under MAE, a weight far above its target falls by exactly the rate."""
    schedule, x = SCHEDULES[name][0], np.ones((30, 1))
    state = tn.TrainState.init(tn.LinearWithoutBias(np.zeros((1, 1))), tn.MAE(), tn.SGD(schedule))
    state, _ = tn.train_epoch(state, x, -100 * x, batch_size=1, engine=engine)
    assert state.model.weight.item() == pytest.approx(-sum(map(schedule, range(30))))


def test_a_finished_schedule_stays_at_its_end():
    assert tn.CosineDecay(0.5, 10, eta_min=0.1)(1000) == pytest.approx(0.1)
    assert tn.OneCycle(0.5, 10)(1000) == pytest.approx(0.5 / 25 / 1e4)


@pytest.mark.parametrize("steps", [1, 2, 3, 4])
@pytest.mark.parametrize("share", [0, 0.25, 0.5, 0.9])
def test_a_very_short_cycle_has_sensible_rates(steps, share):
    assert all(0 < tn.OneCycle(0.5, steps, pct_start=share)(step) <= 0.5 for step in range(6))
