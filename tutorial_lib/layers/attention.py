# Exported from notebooks/03_attention.ipynb (digest ecdabde8). Edit the notebook.
"""Scaled dot-product attention: each query reads a weighted average of the values."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from tutorial_lib.layers.checks import check_mask


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Softmax over the keys that `mask` marks True. A query that may read no key gets zeros."""
    check_mask(mask, scores.shape)
    # The lowest finite number, not -inf: a row of nothing but -inf would give NaN.
    scores = scores.masked_fill(~mask, torch.finfo(scores.dtype).min)  # (..., q_len, k_len)
    return scores.softmax(dim=-1) * mask  # (..., q_len, k_len)


def scaled_dot_product_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, dropout_p: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Return what each query reads and the weights it reads with. True in `mask`: may attend.

    `q` is (..., q_len, d_k), `k` is (..., k_len, d_k) and `v` is (..., k_len, d_v).
    """
    d_k = q.shape[-1]
    scores = (q / math.sqrt(d_k)) @ k.mT  # (..., q_len, k_len)
    weights = scores.softmax(dim=-1) if mask is None else masked_softmax(scores, mask)
    weights = F.dropout(weights, dropout_p)  # (..., q_len, k_len)
    output = weights @ v  # (..., q_len, d_v)
    return output, weights  # (..., q_len, d_v), (..., q_len, k_len)
