"""What every training run has, whatever its model: seeds, a history, and the loop."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from tutorial_lib.layers.fused import use_fused_kernels
from tutorial_lib.models.gpt import GPT
from tutorial_lib.models.translator import Translator
from tutorial_lib.text.tokenizer import Tokenizer
from tutorial_lib.training._devices import mean_over_processes, rank_and_processes
from tutorial_lib.training.loop import Batch, StepReport, train_steps
from tutorial_lib.training.recipes import Recipe, TranslatorRecipe

ModelT = TypeVar("ModelT", GPT, Translator)
RecipeT = TypeVar("RecipeT", Recipe, TranslatorRecipe)


@dataclass
class History:
    """What a run has done so far."""

    losses: list[float] = field(default_factory=list)  # one for each step
    validation: list[tuple[int, float]] = field(default_factory=list)  # (step, loss)
    train_seconds: float = 0.0


class BaseRun(ABC, Generic[ModelT, RecipeT]):
    """A step's batch and dropout depend only on the seed and the step's number.

    So a resumed run needs no saved random state, and runs that differ only in the model see the
    same batches.
    """

    tokenizer: Tokenizer
    optimizer: torch.optim.Optimizer
    schedule: Callable[[int], float]

    def __init__(self, recipe: RecipeT, device: torch.device | str) -> None:
        self.recipe: RecipeT = recipe
        self.device = torch.device(device)
        self.rank, self.processes = rank_and_processes()
        self.history = History()

    @property
    def step(self) -> int:
        """How many steps are done."""
        return len(self.history.losses)

    @abstractmethod
    def batch(self, step: int) -> Batch:
        """This process's share of the step's batch. Also seeds the step's dropout."""

    @abstractmethod
    def sample_loss(self, smallest: bool = False) -> float:
        """The loss on a fixed part of the validation split, or on the least that can be scored."""

    @abstractmethod
    def _loss(self, model: nn.Module, batch: Batch) -> Tensor: ...

    def train(self, compiled: bool = False) -> Iterator[StepReport]:
        """Take the remaining steps. Time that the caller spends between them is not counted."""
        began = time.perf_counter()
        model: nn.Module = self.model
        if self.processes > 1:
            model = DistributedDataParallel(model, broadcast_buffers=False)
        if compiled:
            model = torch.compile(model)  # type: ignore[assignment]
        remaining = range(self.step, self.recipe.steps)
        for report in train_steps(
            model, self.optimizer, self.batch, self.schedule, remaining, self._loss
        ):
            self.history.losses.append(mean_over_processes(report.loss, self.device))
            self.history.train_seconds += time.perf_counter() - began
            yield report
            began = time.perf_counter()

    def check_healthy(self) -> None:
        """Finite weights can still overflow in the model. Those must not replace a good save."""
        if not math.isfinite(self.sample_loss(smallest=True)):
            raise FloatingPointError(
                f"the loss is not finite after step {self.step}; try a lower learning rate"
            )

    def _adopt(self, model: ModelT) -> None:
        if self.recipe.fused:
            use_fused_kernels(model)
        self.model: ModelT = model.to(self.device)

    @contextmanager
    def _first_weights(self) -> Iterator[None]:
        """Seed what is built inside, and leave the caller's random stream as it was."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self._batch_seed(-1))
            yield

    def _batch_seed(self, step: int) -> int:
        return self._seeds(step)[0]

    def _seed_dropout(self, step: int) -> None:
        on_cpu = self.device.type == "cpu"
        seed = torch.default_generator.manual_seed if on_cpu else torch.manual_seed
        seed(self._seeds(step)[1 + self.rank])

    def _seeds(self, step: int) -> list[int]:
        sequence = np.random.SeedSequence([self.recipe.seed, step + 1])
        return sequence.generate_state(1 + self.processes).tolist()
