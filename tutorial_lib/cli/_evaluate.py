"""`evaluate`: score a model on its validation split, or on the whole of another text."""

import argparse

from tutorial_lib.cli._arguments import (
    add_device,
    add_json,
    add_parallel,
    add_search,
    add_text,
    note,
    parallel_paths,
    search_from,
)
from tutorial_lib.cli._models import (
    SHIPPED_TRANSLATOR,
    add_checkpoint,
    holds_translator,
    open_model,
    open_translator,
)
from tutorial_lib.cli._run_flags import flag_of
from tutorial_lib.cli._scores import print_bleu, print_score

_TRANSLATOR_FLAGS = ("source", "target", "split", "beam", "length_penalty")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint(parser)
    add_text(parser, "to score whole (default: the model's validation split)")
    add_device(parser)
    add_json(parser)
    group = parser.add_argument_group(f"for a translator, such as {SHIPPED_TRANSLATOR}")
    add_parallel(group, "to score whole (default: the model's validation split)")
    group.add_argument(
        "--split", choices=("validation", "test"), help="test is Multi30K's test_2016_flickr"
    )
    add_search(group)


def run(args: argparse.Namespace) -> int:
    if args.checkpoint is not None and holds_translator(args.checkpoint):
        _evaluate_translator(args)
        return 0
    if given := [name for name in _TRANSLATOR_FLAGS if getattr(args, name) is not None]:
        raise ValueError(
            f"{flag_of(given[0])} is for a translator: name one with --checkpoint, such as "
            f"{SHIPPED_TRANSLATOR}"
        )
    _evaluate_language_model(args)
    return 0


def _evaluate_translator(args: argparse.Namespace) -> None:
    from tutorial_lib.models.gpt import count_parameters
    from tutorial_lib.text._parallel import MULTI30K, multi30k_pairs, pair_name, read_pairs
    from tutorial_lib.training._resuming import recorded_parallel
    from tutorial_lib.training._translator_scores import score_translator

    paths = parallel_paths(args)
    if args.text:
        raise ValueError("a translator is scored on two files: use --source and --target")
    if paths and args.split:
        raise ValueError("--split cannot go with --source and --target, which are scored whole")
    checkpoint = open_translator(args.checkpoint, args.device)
    name, split = checkpoint.corpus.name, args.split or "validation"
    if paths:
        name, split, pairs = pair_name(*paths), "all", read_pairs(*paths, args.encoding)
    elif split == "validation":
        pairs = recorded_parallel(checkpoint.corpus).validation
    elif name == MULTI30K:
        pairs = multi30k_pairs(split)
    else:
        raise ValueError(f"{name} has no test split: name two files with --source and --target")
    note(f"Translating {len(pairs):,} sentences")
    try:
        score = score_translator(checkpoint.model, checkpoint.tokenizer, pairs, *search_from(args))
    except ValueError as error:
        raise ValueError(f"cannot score {name}: {error}") from error
    print_bleu(score, name, split, count_parameters(checkpoint.model), args.json)


def _evaluate_language_model(args: argparse.Namespace) -> None:
    from tutorial_lib.layers.fused import use_fused_kernels
    from tutorial_lib.models.gpt import count_parameters
    from tutorial_lib.text.batches import split_text
    from tutorial_lib.text.corpora import load_corpus
    from tutorial_lib.training._fine_tuning import names_gpt2
    from tutorial_lib.training._resuming import recorded_corpus
    from tutorial_lib.training._setup import scoring_batch_tokens
    from tutorial_lib.training.evaluation import score_text

    # The text comes first, so that a mistake in it starts no download.
    if not args.text and args.checkpoint and names_gpt2(args.checkpoint):
        raise ValueError(
            f"{args.checkpoint} has no validation split of its own: name a text with --text"
        )
    corpus = load_corpus(args.text, args.encoding) if args.text else None
    checkpoint = open_model(args.checkpoint, args.device)
    model = checkpoint.model
    if corpus is not None:
        split, text = "all", corpus.text
    else:
        assert checkpoint.corpus is not None
        corpus = recorded_corpus(checkpoint.corpus)
        split, text = "validation", split_text(corpus.text)[1]
    if checkpoint.trained_fused:  # as in training, so that the score repeats to the last digit
        use_fused_kernels(model)
    note(f"Scoring {len(text):,} characters")
    try:
        score = score_text(model, checkpoint.tokenizer, text, scoring_batch_tokens(model.config))
    except ValueError as error:
        raise ValueError(f"cannot score {corpus.name}: {error}") from error
    print_score(score, corpus.name, split, count_parameters(model), args.json)
