"""A run that trains a translator on a parallel corpus."""

from collections import defaultdict
from dataclasses import fields
from functools import partial

import torch
from torch import Tensor, nn

from tutorial_lib.models._architectures import build_model, check_limits
from tutorial_lib.models.translator import Translator, TranslatorConfig
from tutorial_lib.text._parallel import ParallelCorpus, SentencePair, fault_of
from tutorial_lib.text.buckets import Example, length_buckets, pair_batch, pair_length
from tutorial_lib.text.sentences import train_shared_tokenizer
from tutorial_lib.text.tokenizer import Tokenizer
from tutorial_lib.training._base_run import BaseRun
from tutorial_lib.training._setup import check_activations
from tutorial_lib.training._translator_scores import mean_loss
from tutorial_lib.training.linear_decay import hold_then_decay
from tutorial_lib.training.loop import Batch
from tutorial_lib.training.muon import Muon, Together
from tutorial_lib.training.recipes import TranslatorRecipe
from tutorial_lib.training.smoothing import translation_loss

_SAMPLE_PAIRS = 256
_MERGE_SAMPLE_PAIRS = 100_000
_LINES_NAMED = 5


def translator_config(recipe: TranslatorRecipe, vocab_size: int) -> TranslatorConfig:
    """The model that `recipe` describes. One too large to build or to train is refused."""
    sizes = {field.name: getattr(recipe, field.name) for field in fields(TranslatorConfig)}
    config = TranslatorConfig(**sizes | {"vocab_size": vocab_size})
    check_limits(config)
    blocks = config.num_layers * (32 * config.d_model + 4 * config.d_ff)
    check_activations(recipe.batch_tokens * (blocks + 3 * vocab_size), "use fewer --batch-tokens")
    return config


def _make_optimizer(recipe: TranslatorRecipe, model: Translator) -> Together:
    """Muon for the matrices inside the two stacks, and AdamW for everything else."""
    stacks = [*model.encoder.parameters(), *model.decoder.parameters()]
    matrices = [p for p in stacks if p.ndim == 2]
    taken = set(matrices)
    rest = [p for p in model.parameters() if p not in taken]
    adamw = torch.optim.AdamW(rest, recipe.learning_rate, (0.9, 0.98), weight_decay=0, fused=True)
    return Together(Muon(matrices, recipe.muon_rate, recipe.weight_decay), adamw)


class TranslatorRun(BaseRun[Translator, TranslatorRecipe]):
    """Goes through the pairs epoch by epoch. `start` gives a model to go on from."""

    def __init__(
        self,
        recipe: TranslatorRecipe,
        corpus: ParallelCorpus,
        device: torch.device | str = "cpu",
        start: tuple[Translator, Tokenizer] | None = None,
    ) -> None:
        super().__init__(recipe, device)
        if self.processes > 1:
            raise ValueError("a translator trains in one process: start it without torchrun")
        self.corpus = corpus
        self.tokenizer = start[1] if start else self._learn_tokenizer()
        self.dropped: list[str] = []  # a line of report for each split and reason
        self.examples = self._encode("training", corpus.training)
        self.validation = self._encode("validation", corpus.validation)
        with self._first_weights():
            config = translator_config(recipe, self.tokenizer.vocab_size)
            self._adopt(start[0] if start else build_model(config))
        self.optimizer = _make_optimizer(recipe, self.model)
        self.schedule = partial(
            hold_then_decay, steps=recipe.steps, warmup_steps=recipe.warmup_steps
        )
        self._lengths = [pair_length(example) for example in self.examples]
        self._epoch, self._buckets = 0, self._deal(0)

    @property
    def steps_an_epoch(self) -> int:
        """The same in every epoch, since only the lengths decide where a batch ends."""
        return len(self._buckets)

    def batch(self, step: int) -> Batch:
        epoch, place = divmod(step, self.steps_an_epoch)
        if epoch != self._epoch:
            self._epoch, self._buckets = epoch, self._deal(epoch)
        self._seed_dropout(step)
        batch = pair_batch([self.examples[index] for index in self._buckets[place]])
        return tuple(part.to(self.device) for part in batch)

    def sample_loss(self, smallest: bool = False) -> float:
        return mean_loss(self.model, self.validation[: 1 if smallest else _SAMPLE_PAIRS])

    def _loss(self, model: nn.Module, batch: Batch) -> Tensor:
        return translation_loss(self.model, batch, self.recipe.smoothing)

    def _deal(self, epoch: int) -> list[list[int]]:
        return length_buckets(self._lengths, self.recipe.batch_tokens, self._batch_seed(epoch))

    def _learn_tokenizer(self) -> Tokenizer:
        pairs = self.corpus.training
        sample = [p for p in pairs[:: 1 + len(pairs) // _MERGE_SAMPLE_PAIRS] if not fault_of(p)]
        sentences = (side for pair in sample for side in (pair.source, pair.target))
        return train_shared_tokenizer(sentences, self.recipe.vocab_size)

    def _encode(self, split: str, pairs: list[SentencePair]) -> list[Example]:
        """The usable pairs as ids. The others are reported in `dropped`."""
        examples, lines_of = [], defaultdict(list)
        limit = self.recipe.max_seq_length
        for pair in pairs:
            example = pair.encode(self.tokenizer)
            if fault := fault_of(pair):
                lines_of[fault].append(pair.line)
            elif pair_length(example) > limit:
                reason = f"a side has over {limit - 1} tokens (see --max-seq-length)"
                lines_of[reason].append(pair.line)
            else:
                examples.append(example)
        report = [_describe_dropped(split, reason, lines) for reason, lines in lines_of.items()]
        if not examples:
            why = "; ".join(report) or "it needs at least two different sentences"
            raise ValueError(f"{self.corpus.name} has no usable {split} pair: {why}")
        self.dropped += report
        return examples


def _describe_dropped(split: str, reason: str, lines: list[int]) -> str:
    named = ", ".join(map(str, lines[:_LINES_NAMED]))
    if len(lines) > _LINES_NAMED:
        named += f" and {len(lines) - _LINES_NAMED:,} more"
    s = "s" if len(lines) > 1 else ""
    return f"Dropped {len(lines):,} {split} pair{s} because {reason}: line{s} {named}"
