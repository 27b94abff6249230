# Exported from notebooks/12_training_faster.ipynb (digest 4b0de077). Edit the notebook.
"""A schedule that holds the peak rate, then falls in a straight line to the end of the run."""


def hold_then_decay(step: int, steps: int, warmup_steps: int, decay_share: float = 0.7) -> float:
    """The fraction of the peak rate. It would reach 0 one step after the last."""
    if not 0 <= step < steps:  # past the end the rate would be negative, and training go uphill
        raise ValueError(f"step {step} is outside a schedule of {steps} steps")
    rising = (step + 1) / max(1, warmup_steps)
    falling = (steps - step) / (decay_share * steps)
    return min(rising, 1.0, falling)
