"""The yardstick: a GPT on PyTorch's own layers, with a plain training step."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tutorial_lib.models.gpt import GPTConfig


class TorchGPT(nn.Module):
    def __init__(self, config: GPTConfig, bias: bool = True) -> None:
        super().__init__()
        self.config = config
        width = config.d_model
        self.tokens = nn.Embedding(config.vocab_size, width)
        self.positions = nn.Embedding(config.context_length, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width,
                config.num_heads,
                config.feed_forward_width,
                dropout=0.0,
                activation="gelu",
                batch_first=True,
                norm_first=True,
                bias=bias,
            )
            for _ in range(config.num_layers)
        )
        self.final_norm = nn.LayerNorm(width, bias=bias)
        self.head = nn.Linear(width, config.vocab_size, bias=False)
        if config.tie_embeddings:
            self.head.weight = self.tokens.weight
        for name, weight in self.named_parameters():
            if weight.ndim == 2:
                into_stream = name.endswith(("out_proj.weight", "linear2.weight"))
                shrink = math.sqrt(2 * config.num_layers) if into_stream else 1.0
                nn.init.normal_(weight, std=0.02 / shrink)

    def forward(self, ids: Tensor) -> Tensor:
        seq = ids.shape[1]
        x = self.tokens(ids) + self.positions.weight[:seq]
        mask = nn.Transformer.generate_square_subsequent_mask(seq)
        for block in self.blocks:
            x = block(x, mask, is_causal=True)
        return self.head(self.final_norm(x))


def torch_step(
    model: nn.Module, optimizer: torch.optim.Optimizer, inputs: Tensor, targets: Tensor
) -> None:
    optimizer.zero_grad()
    F.cross_entropy(model(inputs).flatten(0, 1), targets.flatten()).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
