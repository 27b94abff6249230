"""One training step of the baseline: by hand, fused, and on `nn.TransformerEncoderLayer`.

    python benchmarks/training_step.py

The peak is the rate that one large matrix product reaches on this machine in the same run.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from timing import median_seconds, print_machine
from torch_gpt import TorchGPT, torch_step

from tutorial_lib.text.corpora import default_corpus
from tutorial_lib.training._setup import training_flops
from tutorial_lib.training.loop import make_adamw
from tutorial_lib.training.recipes import Recipe
from tutorial_lib.training.runs import Run

REPEATS = 150
SIDE = 1024
REFERENCE = "nn.TransformerEncoderLayer"


def main() -> None:
    print_machine()
    corpus, recipe = default_corpus(), Recipe()
    by_hand, fused = Run(recipe, corpus), Run(replace(recipe, fused=True), corpus)
    reference = TorchGPT(fused.model.config)
    optimizer = make_adamw(reference, recipe.learning_rate / 10)
    steps = iter(range(recipe.steps))
    matrix = torch.randn(SIDE, SIDE)
    contenders: dict[str, Callable[[], object]] = {
        REFERENCE: lambda: torch_step(reference, optimizer, *fused.batch(next(steps))),
        "ours, fused": fused.train().__next__,
        "ours, by hand": by_hand.train().__next__,
        "product": lambda: matrix @ matrix,
    }
    seconds = median_seconds(contenders, REPEATS)
    peak = 2 * SIDE**3 / seconds.pop("product")
    flops = training_flops(replace(recipe, steps=1), fused.model.config)
    print(f"matrix-product peak: {peak / 1e9:.0f} GFLOP/s")
    for name, taken in seconds.items():
        ratio, share = taken / seconds[REFERENCE], flops / taken / peak
        print(f"{name:27} {1000 * taken:6.1f} ms  {ratio:.2f} of the time  {share:.0%} of the peak")


if __name__ == "__main__":
    main()
