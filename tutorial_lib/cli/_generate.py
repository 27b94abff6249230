"""`generate`: print a prompt and then a model's continuation of it, as it is sampled."""

import argparse
import os
import unicodedata
from itertools import islice

from tutorial_lib.cli._arguments import add_device, whole_number
from tutorial_lib.cli._models import add_checkpoint, open_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_checkpoint(parser)
    add("--prompt", default="", help="the text to continue (default: start from a newline)")
    add("--tokens", type=whole_number(0), default=500, help="how many to sample (default: 500)")
    add("--temperature", type=float, default=0.8, help="0 is greedy (default: 0.8)")
    add("--top-k", type=int, metavar="K", help="choose among the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="choose among the likeliest that add up to P")
    add("--seed", type=whole_number(0), help="the same seed gives the same text (default: random)")
    add_device(parser)


def _clean(prompt: str) -> str:
    """The prompt as the file reader would give it, since that is what the model learned from."""
    try:
        prompt.encode("utf-8")
    except UnicodeEncodeError:  # a non-UTF-8 locale hands over bytes that it could not read
        prompt = os.fsencode(prompt).decode("utf-8")
    return unicodedata.normalize("NFC", prompt.replace("\r\n", "\n"))


def run(args: argparse.Namespace) -> int:
    import torch

    from tutorial_lib.inference.sampling import Sampler, stream_tokens
    from tutorial_lib.inference.speed import prepare_for_generation
    from tutorial_lib.models._weight_layout import lay_out_for_generation
    from tutorial_lib.models.gpt2 import GPT2
    from tutorial_lib.text.byte_pairs import decode_stream
    from tutorial_lib.text.start import start_id

    sampler = Sampler(args.temperature, args.top_k, args.top_p)
    checkpoint = open_model(args.checkpoint, args.device)
    model, tokenizer = checkpoint.model, checkpoint.tokenizer
    if isinstance(model, GPT2):  # a fine-tuned one comes from its checkpoint in the usual layout
        lay_out_for_generation(model)
    prepare_for_generation(model)
    try:
        prompt = _clean(args.prompt)
        prompt_ids = tokenizer.encode(prompt) or [start_id(tokenizer)]
    except ValueError as error:
        raise ValueError(f"cannot use the prompt: {error}") from error
    ids = torch.tensor([prompt_ids], device=model.head.weight.device)
    tokens = islice(stream_tokens(model, ids, sampler, args.seed), args.tokens)
    print(prompt, end="", flush=True)
    for piece in decode_stream(tokenizer, map(int, tokens)):
        print(piece, end="", flush=True)
    print()
    return 0
