"""Find the model that a command should use."""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tutorial_lib.cli.arguments import note

if TYPE_CHECKING:
    from tutorial_lib.models.gpt import GPT
    from tutorial_lib.text.tokenizer import Tokenizer
    from tutorial_lib.training.checkpoints import CorpusRecord

RUNS = Path("runs")
SHIPPED_DEFAULT = "shakespeare"


@dataclass(frozen=True)
class OpenedModel:
    model: "GPT"
    tokenizer: "Tokenizer"
    corpus: "CorpusRecord | None" = None  # GPT-2's training text was never released
    trained_fused: bool = True


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint",
        metavar="FILE",
        help="a file, a shipped model's name, gpt2, distilgpt2 or a GPT-2 folder "
        f"(default: the newest under runs/, else {SHIPPED_DEFAULT})",
    )


def newest_run() -> Path | None:
    return max(RUNS.glob("**/*.safetensors"), key=lambda path: path.stat().st_mtime, default=None)


def open_model(name: str | None, device: str) -> OpenedModel:
    """Load the named model, else the newest run, else the shipped one, and say which it is."""
    from tutorial_lib.models.gpt2_files import load_gpt2
    from tutorial_lib.training.checkpoints import load_checkpoint
    from tutorial_lib.training.devices import choose_device
    from tutorial_lib.training.fine_tuning import names_gpt2

    target = choose_device(device)
    chosen = name if name is not None else newest_run() or SHIPPED_DEFAULT
    if names_gpt2(chosen):
        model, tokenizer = load_gpt2(chosen)
        note(f"Model: {chosen}, a GPT-2 with {model.config.num_layers} layers")
        return OpenedModel(model.to(target), tokenizer)
    checkpoint = load_checkpoint(chosen)
    note(f"Model: {chosen}, {checkpoint.step:,} steps on {checkpoint.corpus.name}")
    return OpenedModel(
        checkpoint.model.to(target),
        checkpoint.tokenizer,
        checkpoint.corpus,
        checkpoint.recipe.fused,
    )
