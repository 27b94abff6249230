"""Print a language model's score, for people or as JSON."""

import json
import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tutorial_lib.training.evaluation import Score


def print_score(
    score: "Score", corpus: str, split: str, parameters: int, as_json: bool, **more: Any
) -> None:
    """`split` is "validation", or "all" for a whole text."""
    if as_json:
        fields = {
            "corpus": corpus,
            "split": split,
            "parameters": parameters,
            "loss": score.loss,
            "perplexity": score.perplexity if math.isfinite(score.perplexity) else None,
            "bits_per_char": score.bits_per_char,
            "tokens": score.tokens,
            "characters": score.characters,
        }
        print(json.dumps(fields | more))
        return
    part = "the validation split" if split == "validation" else "all"
    print(f"Scored on {part} of {corpus} ({score.tokens:,} tokens, {parameters:,} parameters)")
    print(f"loss                {score.loss:.4f}")
    print(f"perplexity          {score.perplexity:.2f}")
    print(f"bits per character  {score.bits_per_char:.4f}")
