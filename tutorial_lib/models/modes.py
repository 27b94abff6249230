# Exported from notebooks/09_training.ipynb (digest a27c04c8). Edit the notebook.
"""Use a model without disturbing its training."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Switch dropout and gradients off inside a `with` block, then put the model back as it was."""
    were_training = [module for module in model.modules() if module.training]
    for module in were_training:
        module.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        for module in were_training:
            module.training = True
