# Exported from notebooks/10_generation.ipynb (digest 1078c5f7). Edit the notebook.
"""Turn a model's scores into text, one token at a time."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from tutorial_lib.layers.cache import KeyValueCache
from tutorial_lib.layers.checks import check_ids, check_sizes
from tutorial_lib.models.gpt import GPT
from tutorial_lib.models.modes import evaluating


def keep_top_k(logits: Tensor, top_k: int) -> Tensor:
    """Rule out all but the `top_k` highest logits. In a tie, the lower id stays."""
    ranked, order = logits.sort(descending=True, stable=True)  # (batch, vocab_size)
    ranked[..., top_k:] = -math.inf
    return logits.scatter(-1, order, ranked)  # (batch, vocab_size)


def keep_top_p(logits: Tensor, top_p: float) -> Tensor:
    """Keep the fewest likeliest tokens whose probabilities add up to at least `top_p`."""
    if top_p == 1:  # rounding can bring the running total to 1 before the last token
        return logits
    ranked, order = logits.sort(descending=True, stable=True)  # (batch, vocab_size)
    probabilities = ranked.softmax(dim=-1)  # (batch, vocab_size)
    ahead = probabilities.cumsum(dim=-1) - probabilities  # (batch, vocab_size)
    ranked = ranked.masked_fill(ahead >= top_p, -math.inf)  # (batch, vocab_size)
    return logits.scatter(-1, order, ranked)  # (batch, vocab_size)


@dataclass(frozen=True)
class Sampler:
    """A rule for choosing the next token: temperature, then top-k, then top-p."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < math.inf:
            raise ValueError(f"temperature must be finite and 0 or more, not {self.temperature}")
        if self.top_k is not None:
            check_sizes(top_k=self.top_k)
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, not {self.top_p}")

    def probabilities(self, logits: Tensor) -> Tensor:
        """The chance that this rule gives each token."""
        if self.temperature == 0:
            best = logits.argmax(dim=-1, keepdim=True)  # (batch, 1)
            return torch.zeros_like(logits).scatter(-1, best, 1.0)  # (batch, vocab_size)
        # With the best logit moved to 0, even a tiny temperature cannot overflow.
        logits = logits - logits.amax(dim=-1, keepdim=True)  # (batch, vocab_size)
        logits = logits.double() / self.temperature  # (batch, vocab_size)
        if self.top_k is not None:
            logits = keep_top_k(logits, self.top_k)  # (batch, vocab_size)
        if self.top_p is not None:
            logits = keep_top_p(logits, self.top_p)  # (batch, vocab_size)
        return logits.softmax(dim=-1).float()  # (batch, vocab_size)

    def choose(self, logits: Tensor, generator: torch.Generator) -> Tensor:
        """Draw one token id for each row of `logits`."""
        if not logits.amax(dim=-1).isfinite().all():
            raise ValueError("the model's scores are not finite, so no token can be chosen")
        if self.temperature == 0:
            return logits.argmax(dim=-1, keepdim=True)  # (batch, 1)
        return torch.multinomial(self.probabilities(logits), 1, generator=generator)  # (batch, 1)


def own_generator(seed: int | None) -> torch.Generator:
    """A random stream for sampling alone, so that training's stream is left as it was."""
    generator = torch.Generator()
    if seed is None:
        generator.seed()
    else:
        generator.manual_seed(seed % 2**64)  # PyTorch's seeds have 64 bits
    return generator


def stream_tokens(
    model: GPT, ids: Tensor, sampler: Sampler, seed: int | None = None, use_cache: bool = True
) -> Iterator[Tensor]:
    """Yield one new token for each row of `ids`, for as long as the caller keeps asking."""
    check_ids(ids, model.config.vocab_size)
    generator = own_generator(seed)
    context_length = model.config.context_length
    cache = KeyValueCache() if use_cache else None
    window = ids
    while True:
        if window.shape[1] > context_length:
            # The window slides, so every token gets a new position and the cache is out of date.
            window, cache = window[:, -context_length:], None
        unread = window if cache is None else window[:, cache.length :]  # (batch, q_len)
        # Inference mode is a stricter, quicker no_grad. A model in eval mode needs no switching.
        with torch.inference_mode(), evaluating(model) if model.training else nullcontext():
            logits = model(unread, cache)[:, -1]  # (batch, vocab_size)
        token = sampler.choose(logits.cpu(), generator).to(ids.device)  # (batch, 1)
        yield token
        window = torch.cat([window, token], dim=1)


def generate(
    model: GPT,
    ids: Tensor,
    max_new_tokens: int,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    use_cache: bool = True,
) -> Tensor:
    """Return `ids` with `max_new_tokens` more tokens in each row. Temperature 0 is greedy."""
    check_ids(ids, model.config.vocab_size)  # the stream checks nothing until it is started
    if max_new_tokens < 0:
        raise ValueError(f"max_new_tokens must be 0 or more, not {max_new_tokens}")
    tokens = stream_tokens(model, ids, Sampler(temperature, top_k, top_p), seed, use_cache)
    return torch.cat([ids, *islice(tokens, max_new_tokens)], dim=1)  # (batch, seq)
