"""Time and peak memory from a file to the first training step, for 1, 10 and 100 MB of text.

    python benchmarks/corpus_size.py

Then the peak memory of sampling 1,000 and 100,000 tokens. Every case has a process of its own.
The text is the default corpus's lines, drawn at random. Peak memory needs Linux or macOS.
"""

import multiprocessing
import random
import resource
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import torch
from timing import print_machine

from tutorial_lib import GPT, CharTokenizer, GPTConfig
from tutorial_lib.inference.sampling import Sampler, stream_tokens
from tutorial_lib.text.byte_pairs import decode_stream
from tutorial_lib.text.corpora import default_corpus, load_corpus
from tutorial_lib.training.recipes import Recipe
from tutorial_lib.training.runs import Run

MEGABYTES = (1, 10, 100)


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def write_text(path: Path, megabytes: int) -> None:
    lines = default_corpus().text.encode().splitlines(keepends=True)
    chooser = random.Random(0)
    with path.open("wb") as file:
        while file.tell() < megabytes * 1_000_000:
            file.writelines(chooser.choices(lines, k=1000))


def start_training(path: Path, tokenizer: str) -> None:
    began = time.perf_counter()
    corpus = load_corpus(path)
    read = time.perf_counter()
    run = Run(Recipe(tokenizer=tokenizer), corpus)
    tokenized = time.perf_counter()
    next(run.train())
    print(
        f"{path.stat().st_size / 1e6:4.0f} MB  {tokenizer:4}  read {read - began:5.2f} s  "
        f"tokenize and build {tokenized - read:5.1f} s  "
        f"first step {time.perf_counter() - tokenized:4.2f} s  peak {peak_megabytes():5.0f} MB  "
        f"ids {run.ids.dtype}"
    )


def sample(tokens: int) -> None:
    tokenizer = CharTokenizer.train("abcdefgh")
    model = GPT(GPTConfig(tokenizer.vocab_size, 16, num_layers=1, num_heads=2, d_model=16)).eval()
    stream = stream_tokens(model, torch.zeros(1, 1, dtype=torch.long), Sampler(), seed=0)
    deque(decode_stream(tokenizer, map(int, islice(stream, tokens))), maxlen=0)
    print(f"sampling {tokens:7,} tokens  peak {peak_megabytes():.1f} MB")


def in_a_new_process(work: Callable[..., None], *arguments: object) -> None:
    process = multiprocessing.get_context("spawn").Process(target=work, args=arguments)
    process.start()
    process.join()
    if process.exitcode != 0:
        raise SystemExit(f"{work.__name__} failed")


def main() -> None:
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "corpus.txt"
        for megabytes in MEGABYTES:
            write_text(path, megabytes)
            for tokenizer in ("char", "bpe"):
                in_a_new_process(start_training, path, tokenizer)
    for tokens in (1_000, 100_000):
        in_a_new_process(sample, tokens)


if __name__ == "__main__":
    main()
