# Exported from notebooks/14_real_gpt2.ipynb (digest 7f7f29d1). Edit the notebook.
"""GPT-2: the GPT of lesson 08 with one formula changed, and the names of its weights."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from tutorial_lib.layers.feed_forward import FeedForward
from tutorial_lib.models.gpt import GPT, GPTConfig


def tanh_gelu(x: Tensor) -> Tensor:
    """The approximation of GELU that GPT-2 was trained with."""
    return F.gelu(x, approximate="tanh")


@dataclass(frozen=True)
class GPT2Config(GPTConfig):
    """The defaults are the smallest GPT-2."""

    vocab_size: int = 50_257
    context_length: int = 1024
    num_layers: int = 12
    num_heads: int = 12
    d_model: int = 768
    tie_embeddings: bool = True


class GPT2(GPT):
    """The GPT of lesson 08 with GPT-2's form of GELU. Its forward pass is unchanged."""

    def __init__(self, config: GPT2Config) -> None:
        super().__init__(config)
        for module in self.modules():
            if isinstance(module, FeedForward):
                module.activation = tanh_gelu


GPT2_NAMES = {
    "tokens.": "wte.",
    "positions.table": "wpe.weight",
    "blocks.": "h.",
    "around_attention.norm.": "ln_1.",
    "attention.qkv.": "attn.c_attn.",
    "attention.output.": "attn.c_proj.",
    "around_feed_forward.norm.": "ln_2.",
    "feed_forward.expand.": "mlp.c_fc.",
    "feed_forward.output.": "mlp.c_proj.",
    "final_norm.": "ln_f.",
}


def gpt2_name(name: str) -> str:
    """What GPT-2's file calls a parameter: blocks.0.attention.qkv.bias is h.0.attn.c_attn.bias."""
    for ours, theirs in GPT2_NAMES.items():
        name = name.replace(ours, theirs)
    return name


@torch.no_grad()
def copy_gpt2_weights(model: GPT, stored: Mapping[str, Tensor]) -> None:
    """Fill every parameter of `model` from tensors in GPT-2's layout, leaving none over."""
    parameters = {gpt2_name(name): parameter for name, parameter in model.named_parameters()}
    if missing := parameters.keys() - stored.keys():
        raise ValueError(f"the weight {min(missing)} is missing")
    if unused := stored.keys() - parameters.keys():
        raise ValueError(f"the model has no place for the weight {min(unused)}")
    for name, parameter in parameters.items():
        # Every matrix inside a block belongs to a linear layer, and is stored as (in, out).
        is_linear = name.startswith("h.") and parameter.ndim == 2
        target = parameter.T if is_linear else parameter
        if (shape := stored[name].shape) != target.shape:
            raise ValueError(f"{name} has shape {tuple(shape)}, not {tuple(target.shape)}")
        target.copy_(stored[name])
