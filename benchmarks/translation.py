"""Record the shipped translator's BLEU in data/translation.json, for lesson 13.

Each beam size and length penalty is scored on the validation split. The test split is scored once,
with the defaults of `translate`. The lesson's silent bug is scored too, on the validation split.

python benchmarks/translation.py
"""

import contextlib
import io
import json
from pathlib import Path
from typing import Any

from sacrebleu.metrics.bleu import BLEU

from tutorial_lib import load_checkpoint
from tutorial_lib._files import write_atomically
from tutorial_lib.cli.main import main as run_command
from tutorial_lib.models.modes import evaluating
from tutorial_lib.text._parallel import multi30k_pairs
from tutorial_lib.text.buckets import END, pair_batch
from tutorial_lib.text.sentences import decode_sentence
from tutorial_lib.training._devices import describe_machine

RESULTS = Path(__file__).parents[1] / "data" / "translation.json"
BEAMS = (1, 2, 5, 10)
LENGTH_PENALTIES = (0.0, 1.0)


def evaluate(*flags: object) -> dict[str, Any]:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        command = ["evaluate", "--checkpoint", "multi30k-en-de", "--json", *map(str, flags)]
        if status := run_command(command):
            raise SystemExit(status)
    print(printed.getvalue(), end="", flush=True)
    return json.loads(printed.getvalue())


def teacher_forced_bleu() -> float:
    """The wrong way to score: every token is predicted from the reference's earlier ones."""
    shipped, pairs = load_checkpoint("multi30k-en-de"), multi30k_pairs("validation")
    written = []
    with evaluating(shipped.model):
        for pair in pairs:
            src, tgt, _ = pair_batch([pair.encode(shipped.tokenizer)])
            ids = shipped.model(src, tgt)[0].argmax(dim=-1)
            written.append(decode_sentence(shipped.tokenizer, ids[ids > END]))
    return BLEU().corpus_score(written, [[pair.target for pair in pairs]]).score


def main() -> None:
    results = {
        "command": "python benchmarks/translation.py",
        **describe_machine(),
        "validation": [
            evaluate("--beam", beam, "--length-penalty", penalty)
            for penalty in LENGTH_PENALTIES
            for beam in BEAMS
        ],
        "teacher_forced_bleu": teacher_forced_bleu(),
        "test": evaluate("--split", "test"),
    }
    write_atomically(RESULTS, f"{json.dumps(results, indent=1)}\n".encode())


if __name__ == "__main__":
    main()
