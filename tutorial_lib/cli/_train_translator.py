"""`train-translator`: train an encoder-decoder on Multi30K or on two parallel files."""

import argparse
from typing import TYPE_CHECKING

from tutorial_lib.cli._arguments import add_encoding, add_parallel, parallel_paths
from tutorial_lib.cli._launch import launch
from tutorial_lib.cli._run_flags import (
    absolute,
    add_recipe_flags,
    add_run_flags,
    changed_by,
    given_flags,
)
from tutorial_lib.training.recipes import TranslatorRecipe

if TYPE_CHECKING:
    from tutorial_lib.cli._translator_session import TranslatorSession


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_parallel(parser, "to train on (default: Multi30K, English to German)")
    add_encoding(parser)
    add_run_flags(parser)
    for title, names in {
        "model": "vocab_size max_seq_length num_layers num_heads d_model d_ff dropout_p fused",
        "training": "steps batch_tokens learning_rate muon_rate warmup_steps weight_decay "
        "smoothing seed",
    }.items():
        add_recipe_flags(parser.add_argument_group(title), names, TranslatorRecipe())


def run(args: argparse.Namespace) -> int:
    flags = given_flags(args)
    if paths := parallel_paths(args):
        flags["text"] = [absolute(path) for path in paths]
    if not args.resume:
        changed_by(flags, TranslatorRecipe())  # refuse bad flags before any file is made
    return launch(args, flags, _load_session)


def _load_session() -> "type[TranslatorSession]":
    from tutorial_lib.cli._translator_session import TranslatorSession

    return TranslatorSession
