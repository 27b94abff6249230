"""Beam search with and without the key/value cache, on 200 of Multi30K's validation sentences.

python benchmarks/beam_search.py
"""

from functools import partial

from timing import median_seconds, print_machine

from tutorial_lib import load_checkpoint, translate
from tutorial_lib.text._parallel import multi30k_pairs

SENTENCES = 200
REPEATS = 3


def main() -> None:
    print_machine()
    shipped = load_checkpoint("multi30k-en-de")
    sentences = [pair.source for pair in multi30k_pairs("validation")[:SENTENCES]]
    written: dict[bool, list[str]] = {}

    def search(beam_size: int, use_cache: bool) -> None:
        written[use_cache] = translate(
            shipped.model, shipped.tokenizer, sentences, beam_size, use_cache=use_cache
        )

    for beam_size in (1, 5):
        at_this_size = partial(search, beam_size)
        seconds = median_seconds(
            {"cached": partial(at_this_size, True), "uncached": partial(at_this_size, False)},
            REPEATS,
        )
        same = sum(a == b for a, b in zip(written[True], written[False], strict=True))
        print(
            f"beam {beam_size}: cached {seconds['cached']:.2f} s, uncached "
            f"{seconds['uncached']:.2f} s, {seconds['uncached'] / seconds['cached']:.1f} times as "
            f"fast; {same} of {len(sentences)} translations are the same"
        )


if __name__ == "__main__":
    main()
