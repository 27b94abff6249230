"""Find the model that a command should use."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from tutorial_lib.cli.arguments import note

if TYPE_CHECKING:
    from tutorial_lib.training.checkpoints import Checkpoint

RUNS = Path("runs")
SHIPPED_DEFAULT = "shakespeare"


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--checkpoint",
        metavar="FILE",
        help=f"a file or a model's name (default: the newest under runs/, else {SHIPPED_DEFAULT})",
    )


def newest_run() -> Path | None:
    return max(RUNS.glob("**/*.safetensors"), key=lambda path: path.stat().st_mtime, default=None)


def open_model(name: str | None, device: str) -> "Checkpoint":
    """Load the named model, else the newest run, else the shipped one, and say which it is."""
    from tutorial_lib.training.checkpoints import load_checkpoint
    from tutorial_lib.training.devices import choose_device

    target = choose_device(device)
    chosen = name if name is not None else newest_run() or SHIPPED_DEFAULT
    checkpoint = load_checkpoint(chosen)
    note(f"Model: {chosen}, {checkpoint.step:,} steps on {checkpoint.corpus.name}")
    checkpoint.model.to(target)
    return checkpoint
