"""What is particular to a translator in a sitting of `train-translator`."""

from typing import Any

import torch

from tutorial_lib.cli._arguments import DEFAULT_BEAM, DEFAULT_LENGTH_PENALTY, note
from tutorial_lib.cli._run_flags import Flags, changed_by
from tutorial_lib.cli._scores import print_bleu
from tutorial_lib.cli._session import Session
from tutorial_lib.models.gpt import count_parameters
from tutorial_lib.models.translator import Translator
from tutorial_lib.text._downloads import DATA_SETS
from tutorial_lib.text._parallel import MULTI30K, load_parallel
from tutorial_lib.training._resuming import recorded_parallel
from tutorial_lib.training._translator_run import TranslatorRun, translator_config
from tutorial_lib.training._translator_scores import score_translator
from tutorial_lib.training.checkpoints import Checkpoint, CorpusRecord, load_translator
from tutorial_lib.training.recipes import TranslatorRecipe

_Saved = Checkpoint[Translator, TranslatorRecipe]


class TranslatorSession(Session[TranslatorRun]):
    def _start(self, flags: Flags, device: torch.device) -> tuple[TranslatorRun, CorpusRecord]:
        recipe = changed_by(flags, TranslatorRecipe())
        translator_config(recipe, recipe.vocab_size)  # refuse an oversized model before reading
        paths, encoding = tuple(flags.get("text", ())), flags.get("encoding")
        corpus = load_parallel(paths, encoding)
        record = CorpusRecord(corpus.name, corpus.digest, paths, encoding)
        note(f"Learning byte pairs from {len(corpus.training):,} pairs of sentences")
        return TranslatorRun(recipe, corpus, device), record

    def _load(self) -> _Saved:
        return load_translator(self.out)

    def _go_on_from(self, saved: _Saved, device: torch.device) -> TranslatorRun:
        corpus = recorded_parallel(saved.corpus)
        return TranslatorRun(saved.recipe, corpus, device, start=(saved.model, saved.tokenizer))

    def _describe_data(self) -> None:
        run = self.run
        note(
            f"Corpus: {run.corpus.name}, {len(run.examples):,} training and "
            f"{len(run.validation):,} validation pairs; shared vocabulary of "
            f"{run.tokenizer.vocab_size:,}"
        )
        if run.corpus.name == MULTI30K:
            note(DATA_SETS[MULTI30K].terms)
        for line in run.dropped:
            note(line)
        epochs = run.recipe.steps / run.steps_an_epoch
        note(f"{run.recipe.steps:,} steps go through the pairs {epochs:,.1f} times")

    def _print_score(self, as_json: bool, **more: Any) -> None:
        run = self.run
        score = score_translator(
            run.model, run.tokenizer, run.corpus.validation, DEFAULT_BEAM, DEFAULT_LENGTH_PENALTY
        )
        parameters = count_parameters(run.model)
        print_bleu(
            score, run.corpus.name, "validation", parameters, as_json, dropped=run.dropped, **more
        )
