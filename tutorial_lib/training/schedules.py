# Exported from notebooks/09_training.ipynb (digest 5ba9a55a). Edit the notebook.
"""Learning-rate schedules. Each gives, for a step, the fraction of the peak rate to use."""

import math


def warmup_cosine(step: int, steps: int, warmup_steps: int, floor: float = 0.1) -> float:
    """Climb to 1 in a straight line, then fall to `floor` along half a cosine.

    Steps count from 0. The last, `steps - 1`, gets the floor, if the warm-up leaves time to fall.
    """
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    progress = min(1.0, (step - warmup_steps) / max(1, steps - 1 - warmup_steps))
    return floor + (1 - floor) * (1 + math.cos(math.pi * progress)) / 2
