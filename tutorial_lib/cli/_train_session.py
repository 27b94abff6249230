"""What is particular to a language model in a sitting of `train`."""

from typing import Any

import torch

from tutorial_lib.cli._arguments import note
from tutorial_lib.cli._run_flags import Flags
from tutorial_lib.cli._scores import print_score
from tutorial_lib.cli._session import Session
from tutorial_lib.cli._train_flags import recipe_from
from tutorial_lib.models.gpt import GPT, count_parameters
from tutorial_lib.text.corpora import Corpus, load_corpus
from tutorial_lib.training._fine_tuning import fine_tuning_recipe, load_finished, trainable_copy
from tutorial_lib.training._resuming import recorded_corpus
from tutorial_lib.training._setup import make_config
from tutorial_lib.training.checkpoints import Checkpoint, CorpusRecord, load_language_model
from tutorial_lib.training.recipes import Recipe
from tutorial_lib.training.runs import Run

# A step of GPT-2 takes seconds, so 250 of them are too many to lose.
_FINE_TUNING_OPTIONS = {"save_every": 50, "eval_every": 50}


class LanguageSession(Session[Run]):
    fixed_options = {"preset": "baseline", "init": None}

    def _start(self, flags: Flags, device: torch.device) -> tuple[Run, CorpusRecord]:
        recipe = recipe_from(flags)
        if "init" not in flags:  # refuse an oversized model before reading a large text
            make_config(recipe, recipe.vocab_size if recipe.tokenizer == "bpe" else 1)
        paths, encoding = flags.get("text"), flags.get("encoding")
        corpus = load_corpus(paths, encoding)
        record = CorpusRecord(corpus.name, corpus.digest, tuple(paths or ()), encoding)
        if "init" in flags:
            return self._fine_tune(flags, corpus, device), record
        return Run(recipe, corpus, device), record

    def _fine_tune(self, flags: Flags, corpus: Corpus, device: torch.device) -> Run:
        self.options |= _FINE_TUNING_OPTIONS
        model, tokenizer = load_finished(flags["init"])
        try:
            start = fine_tuning_recipe(model.config, tokenizer, flags.get("context_length"))
            recipe = recipe_from(flags, start)
            model = trainable_copy(model, recipe.dropout_p)
            return Run(recipe, corpus, device, start=(model, tokenizer))
        except ValueError as error:
            raise ValueError(
                f"cannot fine-tune {flags['init']} on {corpus.name}: {error}"
            ) from error

    def _load(self) -> Checkpoint[GPT, Recipe]:
        return load_language_model(self.out)

    def _go_on_from(self, saved: Checkpoint[GPT, Recipe], device: torch.device) -> Run:
        corpus = recorded_corpus(saved.corpus)
        return Run(saved.recipe, corpus, device, start=(saved.model, saved.tokenizer))

    def _describe_data(self) -> None:
        run = self.run
        note(
            f"Corpus: {run.corpus.name}, {len(run.corpus.text):,} characters; "
            f"{run.recipe.tokenizer} vocabulary of {run.tokenizer.vocab_size:,}"
        )
        if self.options["init"]:
            note(
                f"Fine-tuning {self.options['init']}: batches of {run.recipe.batch_size} windows "
                f"of {run.recipe.context_length} tokens, peak rate {run.recipe.learning_rate:.2g}"
            )

    def _print_score(self, as_json: bool, **more: Any) -> None:
        run, parameters = self.run, count_parameters(self.run.model)
        print_score(run.score(), run.corpus.name, "validation", parameters, as_json, **more)
