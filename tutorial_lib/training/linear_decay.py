# Exported from notebooks/12_training_faster.ipynb (digest 00000000). Do not edit here.
"""A schedule that holds the peak rate, then falls in a straight line to the end of the run."""


def hold_then_decay(step: int, steps: int, warmup_steps: int, decay_share: float = 0.7) -> float:
    """The fraction of the peak rate. It would reach 0 one step after the last."""
    rising = (step + 1) / max(1, warmup_steps)
    falling = (steps - step) / (decay_share * steps)
    return min(rising, 1.0, falling)
