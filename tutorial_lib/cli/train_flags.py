"""The flags of `train`, and the recipe that they describe."""

import argparse
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from tutorial_lib.cli.arguments import add_device, add_json, add_text, whole_number
from tutorial_lib.training.recipes import CHOICES, PRESETS, Recipe

# Kept in a checkpoint beside the recipe, so that a resumed run goes on as it began.
DEFAULT_OPTIONS: dict[str, Any] = {
    "preset": "baseline",
    "init": None,
    "save_every": 250,
    "eval_every": 250,
}
# A step of GPT-2 takes seconds, so 250 of them are too many to lose.
FINE_TUNING_OPTIONS = {"save_every": 50, "eval_every": 50}
_FIXED_BY_INIT = [
    "preset",
    "tokenizer",
    "vocab_size",
    "num_layers",
    "num_heads",
    "d_model",
    "d_ff",
    "positions",
]
_RECIPE_FIELDS = [field.name for field in fields(Recipe)]
_FLAG_OF = {"dropout_p": "--dropout", "positions": "--no-positions"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """No flag of a run has a default here: an absent one comes from the preset or checkpoint."""
    positive, natural = whole_number(1), whole_number(0)
    parser.add_argument("--preset", choices=PRESETS, help="the starting recipe (default: baseline)")
    parser.add_argument(
        "--init",
        metavar="MODEL",
        help="fine-tune gpt2, distilgpt2, a GPT-2 folder or a checkpoint. It brings its own sizes "
        "and tokenizer, and gentler defaults: see docs/gpt2.md",
    )
    add_text(parser, "to train on (default: tiny Shakespeare)")
    add_device(parser)
    add_json(parser)

    saving = parser.add_argument_group("saving")
    saving.add_argument("--out", type=Path, metavar="FILE", help="default: a new file under runs/")
    existing = saving.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="go on with the run in --out")
    existing.add_argument("--overwrite", action="store_true", help="replace an existing --out")
    for name, verb in (("save_every", "save"), ("eval_every", "score a sample")):
        summary = f"{verb} every N steps (default: {DEFAULT_OPTIONS[name]})"
        saving.add_argument(flag_of(name), type=positive, metavar="N", help=summary)

    def add(name: str, summary: str, **how: Any) -> None:
        if "action" not in how and (baseline := getattr(Recipe(), name)) is not None:
            summary += f" (baseline: {baseline})"
        if name in CHOICES:
            how["choices"] = CHOICES[name]
        elif "type" in how:
            how["metavar"] = "X" if how["type"] is float else "N"
        group.add_argument(flag_of(name), dest=name, default=None, help=summary, **how)

    group = parser.add_argument_group("model")
    add("tokenizer", "characters or byte pairs")
    add("vocab_size", "byte-pair vocabulary", type=whole_number(256))
    add("context_length", "tokens that the model reads at once", type=positive)
    add("num_layers", "blocks", type=positive)
    add("num_heads", "attention heads in a block", type=positive)
    add("d_model", "width", type=positive)
    add("d_ff", "feed-forward width (baseline: 4 times the width)", type=positive)
    add("dropout_p", "dropout probability", type=float)
    add("positions", "give the model no positions", action="store_false")

    group = parser.add_argument_group("training")
    add("steps", "optimizer steps", type=positive)
    add("batch_size", "windows in a step, over all processes", type=positive)
    add("learning_rate", "AdamW's peak rate", type=float)
    add("warmup_steps", "steps to reach the peak rate", type=natural)
    add("weight_decay", "decay of the matrices", type=float)
    add("seed", "decides the first weights, batches and dropout", type=natural)

    group = parser.add_argument_group("speed and memory")
    add("accumulate", "run each batch in N pieces", type=positive)
    add("precision", "of the forward pass")
    add("fused", "use PyTorch's fused attention and norm", action=argparse.BooleanOptionalAction)
    group.add_argument("--compile", action="store_true", help="use torch.compile")


def flag_of(name: str) -> str:
    return _FLAG_OF.get(name, f"--{name.replace('_', '-')}")


def given_flags(args: argparse.Namespace) -> dict[str, Any]:
    """The flags that describe the run, as far as the user gave them, in JSON's types."""
    names = [*_RECIPE_FIELDS, *DEFAULT_OPTIONS, "encoding"]
    flags = {name: value for name in names if (value := getattr(args, name, None)) is not None}
    if args.text:
        flags["text"] = [str(Path(path).expanduser().absolute()) for path in args.text]
    if args.init and (start := Path(args.init).expanduser()).exists():
        flags["init"] = str(start.absolute())
    return flags


def recipe_from(flags: dict[str, Any], start: Recipe | None = None) -> Recipe:
    """`start`, or else the preset, changed by the flags."""
    if "init" in flags and (fixed := [name for name in _FIXED_BY_INIT if name in flags]):
        raise ValueError(f"{flag_of(fixed[0])} cannot go with --init: the model brings its own")
    start = start or PRESETS[flags.get("preset", "baseline")]
    recipe = replace(start, **{name: flags[name] for name in _RECIPE_FIELDS if name in flags})
    if "vocab_size" in flags and recipe.tokenizer != "bpe":
        raise ValueError("--vocab-size needs --tokenizer bpe: characters come from the text")
    return recipe


def check_resumable(flags: dict[str, Any], saved: Recipe, options: dict[str, Any]) -> None:
    """Of the recipe, a resumed run may change only the number of steps."""
    started_with = asdict(saved) | {name: options[name] for name in ("preset", "init")}
    for name, value in flags.items():
        if name != "steps" and (before := started_with.get(name, value)) != value:
            raise ValueError(
                f"{flag_of(name)} cannot change on resuming: this run has {before}, not {value}. "
                "Resume with only --out, or start a new run"
            )
