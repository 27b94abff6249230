"""Go on training a finished model, GPT-2 or one of ours, on a new text."""

import os
from dataclasses import replace
from pathlib import Path

import torch

from tutorial_lib.models._architectures import build_model
from tutorial_lib.models.gpt import GPT, GPTConfig
from tutorial_lib.models.gpt2_files import load_gpt2
from tutorial_lib.models.gpt2_hub import hub_model
from tutorial_lib.text.characters import CharTokenizer
from tutorial_lib.text.tokenizer import Tokenizer
from tutorial_lib.training.checkpoints import load_language_model
from tutorial_lib.training.recipes import Recipe

WINDOW = 128
TOKENS_A_STEP = 512
RATE_TIMES_WIDTH = 0.04  # wider models need smaller steps: 5e-5 for GPT-2, 3e-4 for the baseline


def names_gpt2(name: str | os.PathLike[str]) -> bool:
    """Whether `name` is for `load_gpt2` rather than for `load_checkpoint`."""
    path = Path(name)
    return not path.is_file() and (path.is_dir() or hub_model(os.fspath(name)) is not None)


def load_finished(name: str | os.PathLike[str]) -> tuple[GPT, Tokenizer]:
    """A GPT-2 by its name or folder, a checkpoint file, or a shipped model."""
    if names_gpt2(name):
        return load_gpt2(name)
    checkpoint = load_language_model(name)
    return checkpoint.model, checkpoint.tokenizer


def fine_tuning_recipe(
    config: GPTConfig, tokenizer: Tokenizer, window: int | None = None
) -> Recipe:
    """A short, gentle run. It trains on `window` tokens at a time; the model keeps its context."""
    if window is None:
        window = min(WINDOW, config.context_length)
    if window > config.context_length:
        raise ValueError(
            f"a context of {window} is longer than the {config.context_length} that this model has"
        )
    return Recipe(
        tokenizer="char" if isinstance(tokenizer, CharTokenizer) else "bpe",
        vocab_size=config.vocab_size,
        context_length=window,
        num_layers=config.num_layers,
        num_heads=config.num_heads,
        d_model=config.d_model,
        d_ff=config.d_ff,
        dropout_p=config.dropout_p,
        positions=config.positions,
        modern_parts=getattr(config, "parts", ()),
        steps=200,
        batch_size=max(1, TOKENS_A_STEP // window),
        learning_rate=RATE_TIMES_WIDTH / config.d_model,
        warmup_steps=20,
        fused=True,
    )


def trainable_copy(model: GPT, dropout_p: float) -> GPT:
    """The same weights in a model built as a resumed run builds it, with the given dropout."""
    with torch.random.fork_rng(devices=[]):
        copy = build_model(replace(model.config, dropout_p=dropout_p))
    copy.load_state_dict(model.state_dict())
    return copy
