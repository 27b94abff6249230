"""Find the model that a command should use."""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import SafetensorError, safe_open

from tutorial_lib.cli._arguments import note

if TYPE_CHECKING:
    from tutorial_lib.models.gpt import GPT
    from tutorial_lib.models.translator import Translator
    from tutorial_lib.text.tokenizer import Tokenizer
    from tutorial_lib.training.checkpoints import Checkpoint, CorpusRecord
    from tutorial_lib.training.recipes import TranslatorRecipe

RUNS = Path("runs")
SHIPPED_DEFAULT = "shakespeare"
SHIPPED_TRANSLATOR = "multi30k-en-de"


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
        f"(default: the newest language model under runs/, else {SHIPPED_DEFAULT})",
    )


def holds_translator(name: str | Path) -> bool:
    """Reads only the header, without PyTorch. What is wrong with a file is reported on loading."""
    if not Path(name).is_file():
        return name == SHIPPED_TRANSLATOR
    try:
        with safe_open(name, "numpy") as file:
            return json.loads(file.metadata()["config"])["architecture"] == "translator"
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, RecursionError):
        return False


def newest_run(translator: bool = False) -> Path | None:
    saved = sorted(RUNS.glob("**/*.safetensors"), key=lambda path: -path.stat().st_mtime)
    return next((path for path in saved if holds_translator(path) == translator), None)


def open_translator(name: str, device: str) -> "Checkpoint[Translator, TranslatorRecipe]":
    """Load a translator, and say which it is."""
    from tutorial_lib.layers.fused import use_fused_kernels
    from tutorial_lib.text._downloads import DATA_SETS
    from tutorial_lib.training._devices import choose_device
    from tutorial_lib.training.checkpoints import load_translator

    target = choose_device(device)
    checkpoint = load_translator(name)
    note(f"Model: {name}, {checkpoint.step:,} steps on {checkpoint.corpus.name}")
    if checkpoint.corpus.name in DATA_SETS:
        note(DATA_SETS[checkpoint.corpus.name].terms)
    if checkpoint.recipe.fused:  # as in training, so that the score repeats to the last digit
        use_fused_kernels(checkpoint.model)
    checkpoint.model.to(target)
    return checkpoint


def open_model(name: str | None, device: str) -> OpenedModel:
    """Load the named model, else the newest run, else the shipped one, and say which it is."""
    from tutorial_lib.models.gpt2_files import load_gpt2
    from tutorial_lib.training._devices import choose_device
    from tutorial_lib.training._fine_tuning import names_gpt2
    from tutorial_lib.training.checkpoints import load_language_model

    target = choose_device(device)
    chosen = name if name is not None else newest_run() or SHIPPED_DEFAULT
    if names_gpt2(chosen):
        model, tokenizer = load_gpt2(chosen)
        note(f"Model: {chosen}, a GPT-2 with {model.config.num_layers} layers")
        return OpenedModel(model.to(target), tokenizer)
    checkpoint = load_language_model(chosen)
    note(f"Model: {chosen}, {checkpoint.step:,} steps on {checkpoint.corpus.name}")
    return OpenedModel(
        checkpoint.model.to(target),
        checkpoint.tokenizer,
        checkpoint.corpus,
        checkpoint.recipe.fused,
    )
