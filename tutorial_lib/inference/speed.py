"""Make a finished model generate faster. It can no longer be trained, saved or looked inside."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from tutorial_lib.layers.blocks import EncoderBlock
from tutorial_lib.layers.cache_protocol import Cache
from tutorial_lib.layers.feed_forward import FeedForward
from tutorial_lib.layers.fused import use_fused_kernels
from tutorial_lib.layers.multi_head import MultiHeadAttention
from tutorial_lib.layers.residual import Residual
from tutorial_lib.models.gpt import GPT

_PLAIN_PARTS = (EncoderBlock, MultiHeadAttention, FeedForward, Residual)
_PLAIN_LAYERS = (nn.LayerNorm, nn.Linear, nn.Dropout)


class _FlatBlock(nn.Module):
    """Lesson 08's block in eval mode, as one function.

    For a single token of a small model, calling a dozen modules takes longer than their sums.
    """

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.block = block  # so that the weights still belong to the model
        part: dict[str, Any] = dict(block.named_modules())
        norms = part["around_attention.norm"], part["around_feed_forward.norm"]
        names = "attention.qkv", "attention.output", "feed_forward.expand", "feed_forward.output"
        self.norms = [(n.normalized_shape, n.weight, n.bias, n.eps) for n in norms]
        self.linears = [(part[name].weight, part[name].bias) for name in names]
        self.num_heads = part["attention"].num_heads
        self.activation = part["feed_forward"].activation

    def forward(self, x: Tensor, mask: Tensor | None = None, cache: Cache | None = None) -> Tensor:
        qkv, combine, expand, narrow = self.linears
        batch, seq, _ = x.shape
        projected = F.linear(F.layer_norm(x, *self.norms[0]), *qkv)
        q, k, v = projected.view(batch, seq, 3, self.num_heads, -1).permute(2, 0, 3, 1, 4).unbind()
        if cache is not None:
            k, v = cache.extend(self, k, v)
        heads = F.scaled_dot_product_attention(q, k, v, None if mask is None else mask[None])
        x = x + F.linear(heads.transpose(1, 2).flatten(2), *combine)
        hidden = self.activation(F.linear(F.layer_norm(x, *self.norms[1]), *expand))
        return x + F.linear(hidden, *narrow)


def _is_plain(block: nn.Module) -> bool:
    """A subclass or a post-norm block computes something else, so it is left as it is."""
    return all(
        type(part) in _PLAIN_PARTS + _PLAIN_LAYERS and getattr(part, "pre_norm", True)
        for part in block.modules()
    )


def prepare_for_generation(model: GPT) -> None:
    """Use fused kernels, and flatten the blocks that are plain."""
    use_fused_kernels(model)
    model.blocks = nn.ModuleList(_FlatBlock(b) if _is_plain(b) else b for b in model.blocks)
    model.eval()
