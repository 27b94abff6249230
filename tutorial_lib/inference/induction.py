# Exported from notebooks/15_looking_inside.ipynb (digest 6bd193d9). Edit the notebook.
"""Find induction heads: those that read the token after an earlier copy of the current one."""

import torch
from torch import Tensor

from tutorial_lib.layers.checks import check_id_batch, check_sizes
from tutorial_lib.models.gpt import GPT
from tutorial_lib.models.modes import evaluating
from tutorial_lib.text.loss import cross_entropy


def repeated_tokens(batch: int, seq: int, vocab_size: int, shortest: int, longest: int) -> Tensor:
    """Rows of distinct random tokens, each row repeating with a random period of its own."""
    check_sizes(batch=batch, seq=seq, vocab_size=vocab_size, shortest=shortest, longest=longest)
    if not shortest <= longest <= vocab_size:
        raise ValueError(
            f"periods must rise from shortest to longest, and fit a vocabulary of {vocab_size} "
            f"tokens: {shortest} to {longest} does not"
        )
    shuffled = torch.rand(batch, vocab_size).argsort(dim=-1)  # (batch, vocab_size)
    periods = torch.randint(shortest, longest + 1, (batch, 1))  # (batch, 1)
    return shuffled.gather(1, torch.arange(seq) % periods)  # (batch, seq)


def induction_keys(ids: Tensor) -> Tensor:
    """True where the key comes straight after an earlier copy of the query's token."""
    check_id_batch(ids)
    same = ids[:, :, None] == ids[:, None, :]  # (batch, q_len, k_len)
    # No token has an earlier copy in the last column, so nothing rolls round to the first.
    return same.tril(-1).roll(1, dims=-1)  # (batch, q_len, k_len)


def repeats(ids: Tensor) -> Tensor:
    """True at each token that has appeared earlier in its row."""
    found = induction_keys(ids).any(dim=-1)  # (batch, seq)
    if not found.any():
        raise ValueError("no token is repeated, so there is nothing to copy: use longer rows")
    return found


def induction_scores(weights: Tensor, ids: Tensor) -> Tensor:
    """The share of each head's attention that goes where an induction head's would."""
    marked = induction_keys(ids)[:, None]  # (batch, 1, q_len, k_len)
    return (weights * marked).sum(dim=(1, 3, 4)) / repeats(ids).sum()  # (num_layers, num_heads)


def previous_token_scores(weights: Tensor) -> Tensor:
    """The share of each head's attention that goes to the token just before the query."""
    if weights.shape[-1] < 2:
        raise ValueError("a single token has no previous token: use longer rows")
    return weights.diagonal(-1, dim1=-2, dim2=-1).mean(dim=(1, 3))  # (num_layers, num_heads)


def repeat_loss(model: GPT, ids: Tensor) -> float:
    """The mean loss of the guesses made at repeated tokens."""
    check_id_batch(ids)
    inputs, targets = ids[:, :-1], ids[:, 1:]
    counted = repeats(inputs)
    with evaluating(model):
        return cross_entropy(model(inputs)[counted], targets[counted]).item()
