# Exported from notebooks/11_ablations.ipynb (digest c266b232). Edit the notebook.
"""Variants of the baseline, each of which puts one choice to the test."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor, nn

from tutorial_lib.layers.multi_head import MultiHeadAttention
from tutorial_lib.layers.residual import Residual
from tutorial_lib.models.gpt import GPT
from tutorial_lib.training.recipes import Recipe


@dataclass(frozen=True)
class Variant:
    """A name, the settings that it changes, and a function that edits the untrained model."""

    name: str
    changes: dict[str, Any] = field(default_factory=dict)
    edit: Callable[[GPT], None] | None = None

    def recipe(self, baseline: Recipe, seed: int) -> Recipe:
        """The baseline with this variant's changes, for one seed."""
        return replace(baseline, **self.changes, seed=seed)


class UnscaledAttention(MultiHeadAttention):
    """Multiplies the queries by the root of `d_k`, which cancels attention's division by it."""

    def calculate_attention(
        self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        q = q * math.sqrt(self.d_k)  # (batch, num_heads, q_len, d_k)
        return super().calculate_attention(q, k, v, mask)


def remove_scaling(model: GPT) -> None:
    config = model.config
    for block in model.blocks:
        unscaled = UnscaledAttention(config.d_model, config.num_heads, config.dropout_p)
        unscaled.load_state_dict(block.get_submodule("attention").state_dict())
        block.attention = unscaled


def use_post_norm(model: GPT) -> None:
    for module in model.modules():
        if isinstance(module, Residual):
            module.pre_norm = False
    model.final_norm = nn.Identity()  # the last block now ends in a norm


class NoResidual(Residual):
    """Normalises and runs the sublayer, but does not add its input back."""

    def forward(self, x: Tensor, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
        return self.dropout(sublayer(self.norm(x)))  # (batch, seq, d_model)


def remove_residuals(model: GPT) -> None:
    for block in model.blocks:
        block.around_attention = NoResidual(model.config.d_model, model.config.dropout_p)
        block.around_feed_forward = NoResidual(model.config.d_model, model.config.dropout_p)


VARIANTS = {
    variant.name: variant
    for variant in (
        Variant("baseline"),
        Variant("no-positions", {"positions": False}),
        Variant("one-head", {"num_heads": 1}),
        Variant("bpe", {"tokenizer": "bpe"}),
        Variant("no-scaling", edit=remove_scaling),
        Variant("post-norm", edit=use_post_norm),
        Variant("no-residuals", edit=remove_residuals),
        Variant("constant-rate", {"schedule": "constant", "warmup_steps": 0}),
        Variant("larger", {"num_layers": 6, "d_model": 192}),
        Variant("long-context", {"context_length": 256}),
    )
}
