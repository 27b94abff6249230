"""64 greedy tokens from the real GPT-2, beside `transformers` and the time to read the weights.

python -m tutorial_lib download gpt2
python benchmarks/gpt2.py [--model distilgpt2] [--tokens N] [--repeats N]
"""

import argparse
import copy
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
import transformers
from timing import median_seconds, print_machine

from tutorial_lib import GPT, generate, load_gpt2
from tutorial_lib.inference.speed import prepare_for_generation
from tutorial_lib.models.gpt2_hub import HUB_MODELS, fetch_model, is_downloaded

PROMPT = "The cat sat on the mat, and"
MEMORY_LIMIT = 2e9
# Run through a small process: a child's peak starts at the size of the process that forked it.
PEAK_OF_COMMAND = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
unit = 1 if sys.platform == "darwin" else 1024
print(unit * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_bytes(name: str, tokens: int) -> int:
    """The peak memory of the `generate` command, loading included."""
    flags = ["--checkpoint", name, "--prompt", PROMPT, "--tokens", str(tokens)]
    command = [sys.executable, "-m", "tutorial_lib", "generate", *flags]
    return int(subprocess.check_output([sys.executable, "-c", PEAK_OF_COMMAND, *command]))


def reader_of(model: GPT, passes: int) -> Callable[[], None]:
    """Read every weight `passes` times with the least arithmetic: one dot product a tensor."""
    flat = [weight.detach().as_strided((weight.numel(),), (1,)) for weight in model.parameters()]

    def read() -> None:
        for _ in range(passes):
            for weight in flat:
                # The two halves, so that no number is read twice.
                torch.dot(*weight.view(2, -1))

    return read


def main() -> None:
    models = {model.name: model for model in HUB_MODELS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=models, default="gpt2")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    if not is_downloaded(args.model):
        raise SystemExit(f"first run: python -m tutorial_lib download {args.model}")
    print_machine()
    print(f"transformers {transformers.__version__}, {args.model}, {args.tokens} greedy tokens")

    began = time.perf_counter()
    by_hand, tokenizer = load_gpt2(args.model)
    print(f"load_gpt2 takes {time.perf_counter() - began:.1f} s")
    prepared = copy.deepcopy(by_hand)
    prepare_for_generation(prepared)
    reference = transformers.GPT2LMHeadModel.from_pretrained(fetch_model(models[args.model]))
    ids = torch.tensor([tokenizer.encode(PROMPT)])
    ours = partial(generate, ids=ids, max_new_tokens=args.tokens, temperature=0)
    theirs = partial(reference.generate, ids, max_new_tokens=args.tokens, do_sample=False)
    if not torch.equal(ours(prepared), theirs()):
        raise SystemExit("the greedy tokens differ")

    contenders: dict[str, Callable[[], object]] = {
        "transformers": theirs,
        "ours, prepared": partial(ours, prepared),
        "ours, by hand": partial(ours, by_hand),
        "reading alone": reader_of(prepared, args.tokens),
    }
    seconds = median_seconds(contenders, args.repeats)
    for name, taken in seconds.items():
        print(
            f"{name:14} {args.tokens / taken:6.1f} tokens/s  "
            f"{seconds['transformers'] / taken:.2f} times transformers  "
            f"{seconds['reading alone'] / taken:4.0%} of the reading limit"
        )
    if sys.platform == "win32":
        print("peak memory is not measured on Windows")
        return
    peak = peak_bytes(args.model, args.tokens)
    print(f"peak memory of the generate command: {peak / 1e9:.2f} GB")
    if peak > MEMORY_LIMIT:
        raise SystemExit(f"that is past the limit of {MEMORY_LIMIT / 1e9:.0f} GB")


if __name__ == "__main__":
    main()
