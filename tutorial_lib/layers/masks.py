# Exported from notebooks/05_masks.ipynb (digest 2fe289c0). Edit the notebook.
"""Masks say what a token may read. They are boolean, and True means "may attend"."""

import torch
from torch import Tensor

from tutorial_lib.layers.checks import check_id_batch, check_sizes


def padding_mask(ids: Tensor, pad_id: int = 0) -> Tensor:
    """Hide the keys that are padding, from every head and every query."""
    check_id_batch(ids)
    is_real = ids != pad_id  # (batch, seq)
    return is_real[:, None, None, :]  # (batch, 1, 1, seq)


def causal_mask(seq: int, device: torch.device | None = None) -> Tensor:
    """Let each token read itself and the tokens before it."""
    check_sizes(seq=seq)
    everything = torch.ones(1, seq, seq, dtype=torch.bool, device=device)  # (1, seq, seq)
    future = everything.triu(diagonal=1)  # (1, seq, seq)
    return ~future  # (1, seq, seq)


def target_mask(ids: Tensor, pad_id: int = 0) -> Tensor:
    """Let each token read the keys that are neither padding nor in its future."""
    not_padding = padding_mask(ids, pad_id)  # (batch, 1, 1, seq)
    not_future = causal_mask(ids.shape[1], ids.device)  # (1, seq, seq)
    return not_padding & not_future  # (batch, 1, seq, seq)


def query_padding_mask(ids: Tensor, pad_id: int = 0) -> Tensor:
    """Blank the queries that are padding. Real tokens can still read padding: no model uses it."""
    return padding_mask(ids, pad_id).mT  # (batch, 1, seq, 1)
