"""A run that trains a language model: one recipe applied to one corpus."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from tutorial_lib.models._architectures import build_model
from tutorial_lib.models.gpt import GPT
from tutorial_lib.text.batches import random_batch, split_text
from tutorial_lib.text.corpora import Corpus
from tutorial_lib.text.loss import cross_entropy
from tutorial_lib.text.tokenizer import Tokenizer
from tutorial_lib.training._base_run import BaseRun
from tutorial_lib.training._setup import (
    make_config,
    make_optimizer,
    make_schedule,
    make_tokenizer,
    scoring_batch_tokens,
)
from tutorial_lib.training.evaluation import Score, score_text
from tutorial_lib.training.loop import Batch, next_token_loss
from tutorial_lib.training.recipes import Recipe

_SAMPLE_CHARACTERS = 16_384


class Run(BaseRun[GPT, Recipe]):
    """`edit` may change the new model before training. `start` gives a model to go on from."""

    def __init__(
        self,
        recipe: Recipe,
        corpus: Corpus,
        device: torch.device | str = "cpu",
        edit: Callable[[GPT], None] | None = None,
        start: tuple[GPT, Tokenizer] | None = None,
    ) -> None:
        super().__init__(recipe, device)
        self.corpus = corpus
        if recipe.batch_size % (self.processes * recipe.accumulate) != 0:
            raise ValueError(
                f"a batch of {recipe.batch_size} cannot be cut into "
                f"{self.processes * recipe.accumulate} equal parts (processes times accumulate)"
            )
        self.tokenizer = start[1] if start else make_tokenizer(recipe, corpus.text)
        training_text, self.validation_text = split_text(corpus.text)
        self.ids = self._encode("training", training_text)
        self._encode("validation", self.validation_text)
        with self._first_weights():
            config = make_config(recipe, self.tokenizer.vocab_size)
            model = start[0] if start else build_model(config)
            if edit is not None:
                edit(model)
        self._adopt(model)
        self.optimizer = make_optimizer(recipe, self.model)
        self.schedule = make_schedule(recipe)

    def batch(self, step: int) -> Batch:
        generator = torch.Generator().manual_seed(self._batch_seed(step))
        whole = random_batch(
            self.ids, self.recipe.batch_size, self.recipe.context_length, generator
        )
        self._seed_dropout(step)
        return tuple(part.chunk(self.processes)[self.rank].to(self.device) for part in whole)

    def score(self, max_characters: int | None = None) -> Score:
        """Score the validation split, or only its start."""
        text = self.validation_text[:max_characters]
        return score_text(self.model, self.tokenizer, text, scoring_batch_tokens(self.model.config))

    def sample_loss(self, smallest: bool = False) -> float:
        return self.score(self.recipe.context_length if smallest else _SAMPLE_CHARACTERS).loss

    def _loss(self, model: nn.Module, batch: Batch) -> Tensor:
        """The batch's mean loss. Every piece but the last has its gradient added here already."""
        count = self.recipe.accumulate
        *pieces, last = zip(*(part.chunk(count) for part in batch), strict=True)
        earlier = 0.0
        for piece in pieces:
            loss = self._piece_loss(model, piece) / count
            loss.backward()
            earlier += loss.item()
        return self._piece_loss(model, last) / count + earlier

    def _piece_loss(self, model: nn.Module, piece: Batch) -> Tensor:
        if self.recipe.precision == "float32":
            return next_token_loss(model, piece)
        # Only the model runs in 16 bits: the loss needs more than their three digits.
        inputs, targets = piece
        with torch.autocast(self.device.type, torch.bfloat16):
            logits = model(inputs)
        return cross_entropy(logits.float(), targets)

    def _encode(self, split: str, text: str) -> Tensor:
        ids = torch.from_numpy(self.tokenizer.encode_array(text))
        if len(ids) <= (context := self.recipe.context_length):
            raise ValueError(
                f"{self.corpus.name} is too short: its {split} split has {len(ids)} tokens, and "
                f"a context of {context} needs {context + 1}. Use more text or a shorter context"
            )
        return ids
