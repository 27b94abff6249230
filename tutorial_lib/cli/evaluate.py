"""`evaluate`: score a model on its validation split, or on the whole of another text."""

import argparse

from tutorial_lib.cli.arguments import add_device, add_json, add_text, note
from tutorial_lib.cli.models import add_checkpoint, open_model
from tutorial_lib.cli.scores import print_score


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint(parser)
    add_text(parser, "to score whole (default: the model's validation split)")
    add_device(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    from tutorial_lib.layers.fused import use_fused_kernels
    from tutorial_lib.models.gpt import count_parameters
    from tutorial_lib.text.batches import split_text
    from tutorial_lib.text.corpora import load_corpus
    from tutorial_lib.training.evaluation import score_text
    from tutorial_lib.training.fine_tuning import names_gpt2
    from tutorial_lib.training.resuming import recorded_corpus
    from tutorial_lib.training.setup import scoring_batch_tokens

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
    return 0
