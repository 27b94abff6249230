"""A run: one recipe applied to one corpus, with all the state that resuming needs."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from tutorial_lib.layers.fused import use_fused_kernels
from tutorial_lib.models.architectures import build_model
from tutorial_lib.models.gpt import GPT
from tutorial_lib.text.batches import random_batch, split_text
from tutorial_lib.text.corpora import Corpus
from tutorial_lib.text.loss import cross_entropy
from tutorial_lib.text.tokenizer import Tokenizer
from tutorial_lib.training.devices import mean_over_processes, rank_and_processes
from tutorial_lib.training.evaluation import Score, score_text
from tutorial_lib.training.loop import Batch, StepReport, next_token_loss, train_steps
from tutorial_lib.training.recipes import Recipe
from tutorial_lib.training.setup import (
    make_config,
    make_optimizer,
    make_schedule,
    make_tokenizer,
    scoring_batch_tokens,
)


@dataclass
class History:
    """What a run has done so far."""

    losses: list[float] = field(default_factory=list)  # one for each step
    validation: list[tuple[int, float]] = field(default_factory=list)  # (step, loss)
    train_seconds: float = 0.0


class Run:
    """Trains a language model.

    A step's batch and dropout depend only on the seed and the step's number. So a resumed run
    needs no saved random state, and runs that differ only in the model see the same batches.
    `edit` may change the new model before training. `start` gives a model to go on from.
    """

    def __init__(
        self,
        recipe: Recipe,
        corpus: Corpus,
        device: torch.device | str = "cpu",
        edit: Callable[[GPT], None] | None = None,
        start: tuple[GPT, Tokenizer] | None = None,
    ) -> None:
        self.recipe, self.corpus, self.device = recipe, corpus, torch.device(device)
        self.rank, self.processes = rank_and_processes()
        if recipe.batch_size % (self.processes * recipe.accumulate) != 0:
            raise ValueError(
                f"a batch of {recipe.batch_size} cannot be cut into "
                f"{self.processes * recipe.accumulate} equal parts (processes times accumulate)"
            )
        self.tokenizer = start[1] if start else make_tokenizer(recipe, corpus.text)
        training_text, self.validation_text = split_text(corpus.text)
        self.ids = self._encode("training", training_text)
        self._encode("validation", self.validation_text)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self._seeds(-1)[0])
            config = make_config(recipe, self.tokenizer.vocab_size)
            self.model = start[0] if start else build_model(config)
            if edit is not None:
                edit(self.model)
        if recipe.fused:
            use_fused_kernels(self.model)
        self.model.to(self.device)
        self.optimizer = make_optimizer(recipe, self.model)
        self.history = History()

    @property
    def step(self) -> int:
        """How many steps are done."""
        return len(self.history.losses)

    def train(self, compiled: bool = False) -> Iterator[StepReport]:
        """Take the remaining steps. Time that the caller spends between them is not counted."""
        began = time.perf_counter()
        model: nn.Module = self.model
        if self.processes > 1:
            model = DistributedDataParallel(model, broadcast_buffers=False)
        if compiled:
            model = torch.compile(model)  # type: ignore[assignment]
        remaining = range(self.step, self.recipe.steps)
        schedule = make_schedule(self.recipe)
        for report in train_steps(
            model, self.optimizer, self.batch, schedule, remaining, self._loss
        ):
            self.history.losses.append(mean_over_processes(report.loss, self.device))
            self.history.train_seconds += time.perf_counter() - began
            yield report
            began = time.perf_counter()

    def batch(self, step: int) -> Batch:
        """This process's share of the step's batch. Also seeds the step's dropout."""
        batch_seed, *dropout_seeds = self._seeds(step)
        generator = torch.Generator().manual_seed(batch_seed)
        whole = random_batch(
            self.ids, self.recipe.batch_size, self.recipe.context_length, generator
        )
        seed = (
            torch.default_generator.manual_seed if self.device.type == "cpu" else torch.manual_seed
        )
        seed(dropout_seeds[self.rank])
        return tuple(part.chunk(self.processes)[self.rank].to(self.device) for part in whole)

    def score(self, max_characters: int | None = None) -> Score:
        """Score the validation split, or only its start."""
        text = self.validation_text[:max_characters]
        return score_text(self.model, self.tokenizer, text, scoring_batch_tokens(self.model.config))

    def check_healthy(self) -> None:
        """Finite weights can still overflow in the model. Those must not replace a good save."""
        if not math.isfinite(self.score(self.recipe.context_length).loss):
            raise FloatingPointError(
                f"the loss is not finite after step {self.step}; try a lower learning rate"
            )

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

    def _seeds(self, step: int) -> list[int]:
        sequence = np.random.SeedSequence([self.recipe.seed, step + 1])
        return sequence.generate_state(1 + self.processes).tolist()

    def _encode(self, split: str, text: str) -> Tensor:
        ids = torch.from_numpy(self.tokenizer.encode_array(text))
        if len(ids) <= (context := self.recipe.context_length):
            raise ValueError(
                f"{self.corpus.name} is too short: its {split} split has {len(ids)} tokens, and "
                f"a context of {context} needs {context + 1}. Use more text or a shorter context"
            )
        return ids
