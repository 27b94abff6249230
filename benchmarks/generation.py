"""255 tokens from a 4-layer, width-128 model with context 256, beside `transformers`' `generate`.

python benchmarks/generation.py
"""

import copy
from collections.abc import Callable
from functools import partial

import torch
import transformers
from timing import median_seconds, print_machine

from tutorial_lib import GPT, GPTConfig, generate
from tutorial_lib.inference.speed import prepare_for_generation

NEW_TOKENS = 255
REPEATS = 7


def main() -> None:
    print_machine()
    by_hand = GPT(GPTConfig(vocab_size=65, context_length=256)).eval()
    prepared = copy.deepcopy(by_hand)
    prepare_for_generation(prepared)
    sizes = {"vocab_size": 65, "n_positions": 256, "n_embd": 128, "n_layer": 4, "n_head": 4}
    config = transformers.GPT2Config(**sizes, bos_token_id=None, eos_token_id=None)
    reference = transformers.GPT2LMHeadModel(config).eval()
    prompt = torch.ones(1, 1, dtype=torch.long)
    print(f"transformers {transformers.__version__}")
    for rule, temperature in ("greedy", 0.0), ("sampled", 1.0):
        options = {"do_sample": True, "top_k": None} if temperature else {"do_sample": False}
        theirs = partial(reference.generate, prompt, max_new_tokens=NEW_TOKENS, **options)
        if theirs().shape != (1, 1 + NEW_TOKENS):
            raise SystemExit("the reference stopped early")
        ours = partial(generate, ids=prompt, max_new_tokens=NEW_TOKENS, temperature=temperature)
        contenders: dict[str, Callable[[], object]] = {
            "transformers": theirs,
            "ours, prepared": partial(ours, prepared),
            "ours, by hand": partial(ours, by_hand),
        }
        seconds = median_seconds(contenders, REPEATS)
        for name, taken in seconds.items():
            speed_up = seconds["transformers"] / taken
            print(f"{rule:8} {name:15} {1000 * taken:6.0f} ms  {speed_up:.2f} times as fast")


if __name__ == "__main__":
    main()
