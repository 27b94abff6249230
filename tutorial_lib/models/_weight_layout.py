"""Arrange a model's matrices in memory for writing one token at a time."""

from torch import nn


def lay_out_for_generation(model: nn.Module) -> None:
    """Store each linear layer's weight with its longer side contiguous. No value or shape changes.

    With one token in flight, a layer's time is the time to read its weight, and a CPU's
    matrix-vector kernels read long rows faster than short ones.
    """
    for module in model.modules():
        if isinstance(module, nn.Linear) and module.out_features > module.in_features:
            module.weight.data = module.weight.data.T.contiguous().T
