"""The flags of `train`, and the recipe that they describe."""

import argparse
from pathlib import Path

from tutorial_lib.cli._arguments import add_text
from tutorial_lib.cli._run_flags import (
    Flags,
    absolute,
    add_recipe_flags,
    add_run_flags,
    changed_by,
    flag_of,
    given_flags,
)
from tutorial_lib.training.recipes import PRESETS, Recipe

_SIZES = "num_layers num_heads d_model d_ff"
_FIXED_BY_INIT = f"preset tokenizer vocab_size {_SIZES} positions".split()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--preset", choices=PRESETS, help="the starting recipe (default: baseline)")
    parser.add_argument(
        "--init",
        metavar="MODEL",
        help="fine-tune gpt2, distilgpt2, a GPT-2 folder or a checkpoint. It brings its own sizes "
        "and tokenizer, and gentler defaults: see docs/gpt2.md",
    )
    add_text(parser, "to train on (default: tiny Shakespeare)")
    add_run_flags(parser)
    for title, names in {
        "model": f"tokenizer vocab_size context_length {_SIZES} dropout_p positions",
        "training": "steps batch_size learning_rate warmup_steps weight_decay seed",
        "speed and memory": "accumulate precision fused",
    }.items():
        add_recipe_flags(group := parser.add_argument_group(title), names, Recipe())
    group.add_argument("--compile", action="store_true", help="use torch.compile")


def train_flags(args: argparse.Namespace) -> Flags:
    flags = given_flags(args, more=["preset", "init"])
    if args.text:
        flags["text"] = [absolute(path) for path in args.text]
    if args.init and Path(args.init).expanduser().exists():
        flags["init"] = absolute(args.init)
    return flags


def recipe_from(flags: Flags, start: Recipe | None = None) -> Recipe:
    """`start`, or else the preset, changed by the flags."""
    if "init" in flags and (fixed := [name for name in _FIXED_BY_INIT if name in flags]):
        raise ValueError(f"{flag_of(fixed[0])} cannot go with --init: the model brings its own")
    recipe = changed_by(flags, start or PRESETS[flags.get("preset", "baseline")])
    if "vocab_size" in flags and recipe.tokenizer != "bpe":
        raise ValueError("--vocab-size needs --tokenizer bpe: characters come from the text")
    return recipe
