"""Add lesson 12's parts one at a time to a small GPT, and record loss against training time.

    python benchmarks/modern_parts.py > data/modern_parts.json

Every stage has the sizes, steps and batches of the `fast` preset, and keeps the changes of the
stages before it. The stages take turns, seed by seed.
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from tutorial_lib.text.corpora import Corpus, default_corpus
from tutorial_lib.training._devices import describe_machine
from tutorial_lib.training.recipes import PRESETS, Recipe
from tutorial_lib.training.runs import Run

SEEDS = (0, 1, 2)
SCORE_EVERY = 20
SAMPLE_CHARACTERS = 8192

FAST = PRESETS["fast"]
START = replace(
    FAST,
    modern_parts=(),
    optimizer="adamw",
    learning_rate=0.008,
    schedule="cosine",
    warmup_steps=20,
    fused=False,
)
# A stage with no settings switches on the model part of its name.
STAGES: dict[str, dict[str, Any]] = {
    "fused": {"fused": True},
    "rotary": {},
    "squared-relu": {},
    "muon": {"optimizer": "muon", "learning_rate": FAST.learning_rate},
    "linear-decay": {"schedule": "linear", "warmup_steps": 0},
    "token-shift": {},
    "zero-init": {},
    "no-bias": {},
    "rms-norm": {},
    "qk-norm": {},
}


def recipes() -> Iterator[tuple[str, Recipe]]:
    recipe = START
    yield "start", recipe
    for name, settings in STAGES.items():
        part: dict[str, Any] = {"modern_parts": (*recipe.modern_parts, name)}
        recipe = replace(recipe, **(settings or part))
        yield name, recipe


def measure(recipe: Recipe, corpus: Corpus) -> dict[str, Any]:
    """The final loss on the whole split, and (seconds, loss) on a sample of it along the way."""
    run = Run(recipe, corpus)
    curve = [
        (round(run.history.train_seconds, 3), round(run.score(SAMPLE_CHARACTERS).loss, 4))
        for report in run.train()
        if report.step % SCORE_EVERY == 0
    ]
    seconds = round(run.history.train_seconds, 3)
    return {"loss": round(run.score().loss, 4), "train_seconds": seconds, "curve": curve}


def main() -> None:
    corpus = default_corpus()
    for recipe in START, FAST:  # so that no stage pays for first calls
        list(Run(replace(recipe, steps=10), corpus).train())
    runs = []
    for seed in SEEDS:
        for name, recipe in recipes():
            run = {"stage": name, "seed": seed, **measure(replace(recipe, seed=seed), corpus)}
            print(name, seed, run["loss"], run["train_seconds"], file=sys.stderr)
            runs.append(run)
    record = {
        "command": "python benchmarks/modern_parts.py",
        "corpus": corpus.name,
        **describe_machine(),
        "stages": {name: asdict(recipe) for name, recipe in recipes()},
        "runs": runs,
    }
    print(json.dumps(record))


if __name__ == "__main__":
    main()
