import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tutorial_lib.training.linear_decay import hold_then_decay


def test_it_rises_holds_and_falls_in_a_straight_line():
    rates = [hold_then_decay(step, 8, warmup_steps=2, decay_share=0.5) for step in range(8)]
    assert rates == [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25]


def test_by_default_it_falls_over_the_last_seven_tenths():
    rates = [hold_then_decay(step, 10, 0) for step in range(10)]
    assert rates == pytest.approx([1, 1, 1, *(left / 7 for left in range(7, 0, -1))])


@given(st.integers(1, 300), st.integers(0, 400), st.floats(0.01, 1))
@example(1, 0, 0.7)
@example(20, 20, 0.7)
@example(5, 100, 0.7)
def test_every_rate_is_finite_and_positive(steps, warmup_steps, decay_share):
    for step in range(steps):
        assert 0 < hold_then_decay(step, steps, warmup_steps, decay_share) <= 1


@pytest.mark.parametrize("step", [-1, 10, 15])
def test_a_step_outside_the_schedule_is_refused(step):
    with pytest.raises(ValueError, match=f"step {step} .* 10 steps"):
        hold_then_decay(step, 10, 0)
