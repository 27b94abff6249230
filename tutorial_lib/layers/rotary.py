# Exported from notebooks/12_training_faster.ipynb (digest d919840e). Edit the notebook.
"""Rotary positions: turn queries and keys, so that a score depends on their distance."""

import torch
from torch import Tensor


def turns(max_len: int, d_k: int) -> Tensor:
    """The cosine and sine of the angle by which each position turns each pair of features."""
    if d_k % 2 != 0:
        raise ValueError(f"rotary positions turn features in pairs, but a head has {d_k}")
    speeds = 10_000.0 ** (-torch.arange(0, d_k, 2) / d_k)  # (d_k // 2,)
    angles = torch.arange(max_len)[:, None] * speeds  # (max_len, d_k // 2)
    return torch.stack([angles.cos(), angles.sin()], dim=-1)  # (max_len, d_k // 2, 2)


def rotate(x: Tensor, table: Tensor) -> Tensor:
    """Turn each token of `x` by its row of `table`, as a product of complex numbers."""
    pairs = x.float().unflatten(-1, (-1, 2))  # (..., seq, d_k // 2, 2)
    pairs, turn = torch.view_as_complex(pairs), torch.view_as_complex(table.float())
    turned = pairs * turn  # (..., seq, d_k // 2)
    return torch.view_as_real(turned).flatten(-2).to(x.dtype)  # (..., seq, d_k)
