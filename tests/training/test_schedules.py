import pytest
import torch

from tutorial_lib.training.schedules import warmup_cosine


@pytest.mark.parametrize(("steps", "warmup"), [(1, 0), (20, 20), (5, 100), (2, 1), (50, 0)])
def test_every_rate_is_positive_and_at_most_the_peak(steps, warmup):
    assert all(0 < warmup_cosine(step, steps, warmup) <= 1 for step in range(steps))


def test_warm_up_is_a_straight_line_to_the_peak():
    assert [warmup_cosine(step, 100, 4) for step in range(5)] == [0.25, 0.5, 0.75, 1, 1]


@pytest.mark.parametrize("floor", [0.0, 0.1, 0.5])
def test_the_decay_matches_pytorch(floor):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
    theirs = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=24, eta_min=floor)
    for step in range(5, 30):
        assert warmup_cosine(step, 30, 5, floor) == pytest.approx(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()


@pytest.mark.parametrize("step", [29, 30, 45, 1000])
def test_the_rate_stays_at_the_floor_from_the_last_step_on(step):
    assert warmup_cosine(step, 30, 5) == pytest.approx(0.1)
