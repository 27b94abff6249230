import math
from itertools import pairwise

import pytest
import torch

from tutorial_lib.training.comparison import T_95, Summary, paired_difference, summarise, verdict
from tutorial_lib.training.studies import Result


def runs(variant, bits_by_seed):
    return [Result(variant, seed, 2 * bits, 5.0, bits) for seed, bits in bits_by_seed.items()]


BASELINE = runs("baseline", {0: 3.10, 1: 3.20, 2: 3.00})


@pytest.mark.parametrize(
    ("values", "mean", "spread", "margin"),
    [
        ((1.0, 3.0), 2.0, 1.41421, 12.706),
        ((0.04, 0.05, 0.03), 0.04, 0.01, 0.024843),
        ((2.0, 2.0, 2.0, 6.0), 3.0, 2.0, 3.182),
        ((7.0, 7.0, 7.0), 7.0, 0.0, 0.0),
    ],
)
def test_a_summary_against_hand_values(values, mean, spread, margin):
    summary = Summary(values)
    got = summary.mean, summary.spread, summary.margin
    assert got == pytest.approx((mean, spread, margin), rel=1e-4)


def test_one_seed_has_a_mean_but_no_spread_or_margin():
    summary = Summary((2.5,))
    assert summary.mean == 2.5
    assert math.isnan(summary.spread) and math.isnan(summary.margin)


@pytest.mark.parametrize(("seeds", "t"), T_95.items())
def test_each_t_holds_95_percent_of_students_distribution(seeds, t):
    freedom = seeds - 1
    x = torch.linspace(-t, t, 4001, dtype=torch.float64)
    height = math.gamma(seeds / 2) / math.gamma(freedom / 2) / math.sqrt(freedom * math.pi)
    density = height * (1 + x**2 / freedom) ** (-seeds / 2)
    assert torch.trapezoid(density, x).item() == pytest.approx(0.95, abs=5e-5)


@pytest.mark.parametrize(("seeds", "t"), [(7, 2.571), (19, 2.262), (50, 2.093)])
def test_between_entries_the_wider_interval_is_used(seeds, t):
    summary = Summary(tuple(range(seeds)))
    assert summary.margin == pytest.approx(t * summary.spread / math.sqrt(seeds))
    assert all(wider > narrower for wider, narrower in pairwise(T_95.values()))


def test_summarise_takes_one_measure_of_one_variant():
    results = runs("other", {0: 9.0}) + BASELINE
    assert summarise(results, "baseline").values == (3.10, 3.20, 3.00)
    assert summarise(results, "baseline", "loss").values == (6.20, 6.40, 6.00)
    with pytest.raises(ValueError, match="no run of 'typo'"):
        summarise(results, "typo")


def test_runs_are_paired_by_seed_and_not_by_order():
    results = runs("new", {2: 3.03, 7: 9.0, 0: 3.14}) + BASELINE
    assert paired_difference(results, "new").values == pytest.approx((0.03, 0.04))
    assert paired_difference(results, "baseline", "new").values == pytest.approx((-0.04, -0.03))


def test_pairing_finds_a_gap_far_smaller_than_the_spread():
    results = BASELINE + runs("new", {0: 3.14, 1: 3.25, 2: 3.03})
    gap = paired_difference(results, "new")
    assert gap.mean < summarise(results, "baseline").spread / 2
    assert verdict(gap) == "worse"


def test_variants_with_no_seed_in_common_are_refused():
    with pytest.raises(ValueError, match="seed in common"):
        paired_difference(BASELINE + runs("new", {5: 3.0}), "new")


@pytest.mark.parametrize(
    ("differences", "expected"),
    [
        # A spread of 1 gives three seeds a margin of 2.484.
        ((1.5, 2.5, 3.5), "worse"),
        ((1.4, 2.4, 3.4), "none detected"),
        ((-1.5, -2.5, -3.5), "better"),
        ((-1.4, -2.4, -3.4), "none detected"),
        ((0.0, 0.0, 0.0), "none detected"),
        ((-5.0,), "one seed cannot tell"),
        ((0.1, math.nan, 0.1), "diverged"),
        ((math.nan,), "diverged"),
    ],
)
def test_verdicts(differences, expected):
    assert verdict(Summary(differences)) == expected
