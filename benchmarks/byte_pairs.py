"""Time the byte-pair tokenizer beside lesson 02's plain Python and Hugging Face `tokenizers`.

    python benchmarks/byte_pairs.py

The contenders take turns on the default corpus, and each figure is a median. Every encoding starts
cold. The plain Python needs about a minute for each of its repeats.
"""

import argparse
import ast
import json
import platform
import re
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import tokenizers

from tutorial_lib.text.byte_pairs import BPETokenizer
from tutorial_lib.text.corpora import default_corpus

LESSON = Path(__file__).parents[1] / "notebooks" / "02_byte_pair_encoding.ipynb"
PLAIN_FUNCTIONS = {"count_pairs", "merge_pair", "train_plainly", "encode_plainly"}

Result = TypeVar("Result")


class Stopwatch:
    """Records wall time and CPU time, since `tokenizers` uses every core and ours uses one."""

    def __init__(self) -> None:
        self.laps: dict[str, list[tuple[float, float]]] = defaultdict(list)

    def run(self, name: str, work: Callable[..., Result], *args: Any) -> Result:
        wall, cpu = time.perf_counter(), time.process_time()
        result = work(*args)
        self.laps[name].append((time.perf_counter() - wall, time.process_time() - cpu))
        return result

    def report(self, rival: str) -> None:
        print(f"{'':14}{'ours':>10}{rival:>12}{'speed-up':>10}")
        for task in ("train", "encode"):
            for index, clock in enumerate(("wall", "CPU")):
                ours, theirs = (
                    statistics.median(lap[index] for lap in self.laps[f"{who} {task}"])
                    for who in ("ours", "rival")
                )
                print(f"{f'{task}, {clock}':14}{ours:8.2f} s{theirs:10.2f} s{theirs / ours:9.2f}x")


def plain_functions() -> dict[str, Any]:
    """The lesson's own functions, so that the baseline is exactly what a learner reads."""
    names: dict[str, Any] = {"Counter": Counter, "pairwise": pairwise}
    names |= {"Sequence": Sequence, "Pair": tuple[int, int]}
    for cell in json.loads(LESSON.read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            for node in ast.parse("".join(cell["source"])).body:
                if isinstance(node, ast.FunctionDef) and node.name in PLAIN_FUNCTIONS:
                    exec(ast.unparse(node), names)
    return names


def beside_plain_python(text: str, repeats: int, plain_repeats: int) -> None:
    plain, watch = plain_functions(), Stopwatch()
    for turn in range(max(repeats, plain_repeats)):
        ours = watch.run("ours train", BPETokenizer.train, text, 512)
        ids = watch.run("ours encode", ours.encode, text)
        if turn < plain_repeats:
            merges = watch.run("rival train", plain["train_plainly"], text, 512)
            plain_ids = watch.run("rival encode", plain["encode_plainly"], text, merges)
            if (merges, plain_ids) != (ours.merges, ids):
                raise SystemExit("the fast tokenizer and the plain one disagree")
    print(f"\nVocabulary 512, no split: {len(ids):,} tokens, the same merges and ids from both")
    watch.report("plain")


def train_reference(paragraphs: list[str], vocab_size: int) -> Any:
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    reference = tokenizers.Tokenizer(tokenizers.models.BPE())
    reference.pre_tokenizer = byte_level(add_prefix_space=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=vocab_size, initial_alphabet=byte_level.alphabet(), show_progress=False
    )
    reference.train_from_iterator(paragraphs, trainer)
    return reference


def encode_reference(reference: Any, paragraphs: list[str]) -> list[int]:
    return [i for encoding in reference.encode_batch_fast(paragraphs) for i in encoding.ids]


def beside_tokenizers(text: str, repeats: int) -> None:
    # The reference gets its quickest path: a batch that it can spread over cores, with no offsets.
    paragraphs = re.split(r"(?<=\S)(?=\n\n)", text)
    watch = Stopwatch()
    for _ in range(repeats):
        ours = watch.run("ours train", BPETokenizer.train, text, 4096, True)
        ids = watch.run("ours encode", ours.encode, text)
        reference = watch.run("rival train", train_reference, paragraphs, 4096)
        reference_ids = watch.run("rival encode", encode_reference, reference, paragraphs)
    print(f"\nVocabulary 4,096, word split: {len(ids):,} tokens; theirs {len(reference_ids):,}")
    watch.report("tokenizers")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--plain-repeats", type=int, default=3, help="0 skips the plain Python")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    corpus = default_corpus()
    print(f"{corpus.name}, {len(corpus.text):,} characters")
    print(f"Python {platform.python_version()}, tokenizers {tokenizers.__version__}")
    if args.plain_repeats > 0:
        beside_plain_python(corpus.text, args.repeats, args.plain_repeats)
    beside_tokenizers(corpus.text, args.repeats)


if __name__ == "__main__":
    main()
