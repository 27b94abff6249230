"""Exercises of lesson 07: the encoder-decoder."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tutorial_lib.course.exercises import Exercise, Mistake

Model = Callable[[Tensor, Tensor], Tensor]
Shape = tuple[int, ...]

_PAD, _END, _VOCAB_SIZE = 0, 2, 7


def _weight_shapes(batch: int, num_heads: int, src_len: int, tgt_len: int) -> tuple[Shape, ...]:
    lengths = [(src_len, src_len), (tgt_len, tgt_len), (tgt_len, src_len)]
    return tuple((batch, num_heads, q_len, k_len) for q_len, k_len in lengths)


def _scoring_cases() -> list[tuple[Any, ...]]:
    src_table, tgt_table = torch.randn(2, _VOCAB_SIZE, _VOCAB_SIZE)

    def model(src: Tensor, tgt: Tensor) -> Tensor:
        """A stand-in that, like the real model, reads the source and the earlier targets."""
        return tgt_table[tgt].cumsum(dim=1) / 2 + src_table[src].mean(dim=1, keepdim=True)

    pairs = [
        ([[3]], [[1, 4, 2]]),
        ([[3, 4], [5, 0]], [[1, 6, 5, 2], [1, 3, 2, 0]]),
        ([[6, 0], [4, 4], [5, 3]], [[1, 5, 2, 0, 0], [1, 3, 4, 6, 2], [1, 6, 6, 2, 0]]),
    ]
    return [(model, torch.tensor(src), torch.tensor(tgt)) for src, tgt in pairs]


def _score(
    model: Model,
    src: Tensor,
    tgt: Tensor,
    *,
    normalise: Callable[[Tensor], Tensor] = lambda logits: logits.log_softmax(-1),
    counts: Callable[[Tensor], Tensor] = lambda tgt: tgt[:, 1:] != _PAD,
    total: Callable[[Tensor, Tensor], Tensor] = lambda picked, real: (picked * real).sum(dim=1),
) -> Tensor:
    picked = normalise(model(src, tgt[:, :-1])).gather(-1, tgt[:, 1:, None])[..., 0]
    return total(picked, counts(tgt))


def _unshifted_score(
    model: Model, src: Tensor, tgt: Tensor, *, columns: slice = slice(None), first: int = 0
) -> Tensor:
    tgt = tgt[:, columns]
    picked = model(src, tgt).log_softmax(-1).gather(-1, tgt[..., None])[..., 0]
    return (picked * (tgt != _PAD))[:, first:].sum(dim=1)


def _favourites_score(model: Model, src: Tensor, tgt: Tensor) -> Tensor:
    return (model(src, tgt[:, :-1]).log_softmax(-1).amax(-1) * (tgt[:, 1:] != _PAD)).sum(dim=1)


def _scoring_slip(diagnosis: str, *examples: Callable[..., Tensor]) -> Mistake:
    """Told by the rows without padding, so that a second slip, with the padding, cannot hide it."""

    def symptom(got: Tensor, _: Tensor, model: Model, src: Tensor, tgt: Tensor) -> bool:
        full = tgt[:, -1] != _PAD
        return got.ndim == 1 and any(
            torch.allclose(got[full], example(model, src, tgt)[full], rtol=1e-4, equal_nan=True)
            for example in examples
        )

    return Mistake(examples[0], diagnosis, symptom)


def _real_keys(ids: Tensor) -> Tensor:
    return (ids != _PAD)[:, None, None, :]


def _past(ids: Tensor) -> Tensor:
    return torch.ones(1, ids.shape[1], ids.shape[1], dtype=torch.bool).tril()


def _if_padded(ids: Tensor, mask: Tensor) -> Tensor | None:
    return mask if (ids == _PAD).any() else None


def _spell_out(mask: Tensor | None, ids: Tensor) -> list[str]:
    """For each sequence, the rows of its mask as 0s and 1s, whichever shape the mask came in."""
    batch, seq = ids.shape
    grids = torch.ones(batch, 1, seq, seq, dtype=torch.bool)
    grids = grids if mask is None else grids & mask
    return [" ".join("".join(map(str, row)) for row in grid) for grid in grids[:, 0].int().tolist()]


def _what_is_visible(answer: Callable[..., Any], src: Tensor, tgt: Tensor) -> dict[str, list[str]]:
    src_mask, tgt_mask = answer(src, tgt)
    return {"src_mask": _spell_out(src_mask, src), "tgt_mask": _spell_out(tgt_mask, tgt)}


EXERCISES = [
    Exercise(
        "07.1",
        "predict",
        "Three attentions, three shapes",
        reference=lambda batch, num_heads, english_len, german_len: _weight_shapes(
            batch, num_heads, english_len, german_len + 1
        ),
        cases=lambda: [(2, 4, 3, 5), (50, 8, 6, 9), (3, 2, 11, 4)],
        mistakes=[
            Mistake(
                _weight_shapes,
                "The decoder reads more than the German words: what stands before the first one?",
                symptom=lambda got, expected, *_: got[1][2] == expected[1][2] - 1,
            ),
            Mistake(
                lambda batch, heads, english, german: _weight_shapes(
                    batch, heads, english, german + 2
                ),
                "That is the length of the whole target, with <start> and <end>. Teacher forcing "
                "cuts one column off before the decoder reads it.",
            ),
            Mistake(
                lambda batch, heads, english, german: _weight_shapes(
                    batch, heads, english + 1, german + 1
                ),
                "The source has no <start> and no <end> here: the encoder reads only the words.",
                symptom=lambda got, expected, *_: 0 < got[0][3] - expected[0][3] <= 2,
            ),
            Mistake(
                lambda batch, heads, english, german: (
                    *_weight_shapes(batch, heads, english, german + 1)[:2],
                    (batch, heads, english, german + 1),
                ),
                "Your cross-attention has a row for each source token. Rows are queries, and it "
                "is the decoder that asks.",
                symptom=lambda got, expected, *_: got[2][2] == expected[2][3] != got[2][3],
            ),
            Mistake(
                lambda batch, heads, english, german: (
                    *_weight_shapes(batch, heads, english, german + 1)[:2],
                    (batch, heads, german + 1, german + 1),
                ),
                "Your cross-attention is square. Its columns are keys: which side supplies them?",
            ),
            Mistake(
                lambda *sizes: tuple(
                    (batch, q_len, k_len)
                    for batch, _, q_len, k_len in _weight_shapes(*(*sizes[:3], sizes[3] + 1))
                ),
                "An axis is missing: every example, and every head, has weights of its own.",
                symptom=lambda got, *_: all(len(shape) < 4 for shape in got),
            ),
            Mistake(
                lambda batch, heads, english, german: (
                    (batch, 1, 1, english),
                    (batch, 1, german + 1, german + 1),
                    (batch, 1, 1, english),
                ),
                "Those are the shapes of masks, which broadcast. The weights have a table for "
                "every head, and a row for every query.",
                symptom=lambda got, *_: got[0][1] == 1,
            ),
        ],
        takeaway="Rows belong to the side that asks, columns to the side that is read.",
    ),
    Exercise(
        "07.2",
        "write",
        "How likely is this translation?",
        reference=lambda model, src, full_tgt: _score(model, src, full_tgt),
        cases=_scoring_cases,
        mistakes=[
            Mistake(
                partial(_score, counts=lambda tgt: torch.ones_like(tgt[:, 1:])),
                "Rows without padding are right, but padded rows also pay for predicting PAD. "
                "Leave out the positions whose label is padding.",
            ),
            Mistake(
                partial(_score, counts=lambda tgt: tgt[:, :-1] != _PAD),
                "You leave out the positions whose input is padding. The one that reads <end> "
                "still counts, though its label is PAD: look at the labels.",
            ),
            _scoring_slip(
                "Rows without padding are right, and padded rows are not. A padding label must "
                "change nothing: that is a term of 0 in a sum, but a factor of 1 in a product.",
                lambda model, src, tgt: _score(model, src, tgt).where(
                    tgt[:, -1] != _PAD, -math.inf
                ),
            ),
            _scoring_slip(
                "<end> is not counted. Stopping is a choice too: without it, half a translation "
                "would always beat the whole.",
                partial(_score, counts=lambda tgt: tgt[:, 1:] > _END),
            ),
            _scoring_slip(
                "The first word is not counted. The labels have already lost <start>, so their "
                "first column is a real word: keep it.",
                partial(_score, total=lambda picked, real: (picked * real)[:, 1:].sum(dim=1)),
            ),
            _scoring_slip(
                "Each position is scored on the token it has just read. Feed the target without "
                "its last column, and score the target without its first.",
                *(
                    partial(_unshifted_score, columns=columns, first=first)
                    for columns in (slice(None), slice(1, None), slice(None, -1))
                    for first in (0, 1)
                ),
            ),
            _scoring_slip(
                "You scored the model's favourite token at each position. Score the token that "
                "the given target has there, likely or not.",
                _favourites_score,
            ),
            _scoring_slip(
                "You added up logits. Turn them into log-probabilities first.",
                partial(_score, normalise=lambda logits: logits),
            ),
            _scoring_slip(
                "You took the log of the logits, which can be negative. They are not "
                "probabilities until they have been through a softmax.",
                partial(_score, normalise=torch.log),
            ),
            _scoring_slip(
                "The softmax ran twice. `log_softmax` and `cross_entropy` have one built in, so "
                "hand them the logits.",
                partial(_score, normalise=lambda logits: logits.softmax(-1).log_softmax(-1)),
            ),
            _scoring_slip(
                "You added up probabilities. Probabilities multiply; it is their logs that add.",
                partial(_score, normalise=lambda logits: logits.softmax(-1)),
                lambda *case: _score(*case, normalise=lambda logits: logits.softmax(-1)).log(),
            ),
            _scoring_slip(
                "You multiplied the logs. The log of a product is the sum of the logs.",
                partial(_score, total=lambda picked, real: picked.where(real, 1).prod(dim=1)),
            ),
            _scoring_slip(
                "The softmax ran over the positions. It must run over the vocabulary.",
                partial(_score, normalise=lambda logits: logits.log_softmax(1)),
            ),
            _scoring_slip(
                "That is the mean over the tokens. The log of a product is the sum of the logs.",
                lambda model, src, tgt: _score(model, src, tgt) / (tgt[:, 1:] != _PAD).sum(dim=1),
                lambda model, src, tgt: -_score(model, src, tgt) / (tgt[:, 1:] != _PAD).sum(dim=1),
            ),
            _scoring_slip(
                "That is the probability itself. Return its log, best as a sum of logs: a long "
                "product of small numbers rounds to zero.",
                lambda model, src, tgt: _score(model, src, tgt).exp(),
            ),
            Mistake(
                partial(_score, total=lambda picked, real: picked * real),
                "That is a number for each token. Add them up along the positions.",
                symptom=lambda got, _, model, src, tgt: got.shape[:2] == tgt[:, 1:].shape,
            ),
            Mistake(
                lambda model, src, tgt: _score(model, src, tgt)[:, None],
                "There is an axis too many. `gather` keeps the last axis, with size 1: drop it "
                "before you mask and add up.",
                symptom=lambda got, *_: got.ndim == 2 and got.shape[1] == 1,
            ),
            _scoring_slip(
                "The sign is wrong: that is a loss. A log-probability is never above zero.",
                lambda model, src, tgt: -_score(model, src, tgt),
            ),
            Mistake(
                lambda model, src, tgt: _score(model, src, tgt).sum(),
                "That is one number for the whole batch. Keep the batch axis, and add up along "
                "the positions only.",
                symptom=lambda got, *_: got.ndim == 0,
            ),
        ],
        takeaway="One teacher-forced pass scores a whole candidate; writing one takes a loop.",
    ),
    Exercise(
        "07.3",
        "fix",
        "Right in a batch, wrong alone",
        reference=lambda src, tgt: (_real_keys(src), _real_keys(tgt) & _past(tgt)),
        cases=lambda: [
            (torch.tensor(src), torch.tensor(tgt))
            for src, tgt in [
                ([[4, 5]], [[1, 6, 7]]),
                ([[4, 5], [6, 0]], [[1, 6, 7], [1, 8, 0]]),
                ([[4, 5, 6], [7, 0, 0]], [[1, 8], [1, 9]]),
                ([[4, 5], [6, 7]], [[1, 6, 7, 8], [1, 9, 0, 0]]),
            ]
        ],
        probe=_what_is_visible,
        observed="your masks (a group of digits for each query, 1 for may attend)",
        bug=Mistake(
            lambda src, tgt: (
                _if_padded(src, _real_keys(src)),
                _if_padded(tgt, _real_keys(tgt) & _past(tgt)),
            ),
            "Call the function on a batch of one, and look at what comes back.",
        ),
        mistakes=[
            Mistake(
                lambda src, tgt: (_real_keys(src), _real_keys(tgt)),
                "The target mask now hides padding only, so the decoder always sees its future.",
            ),
            Mistake(
                lambda src, tgt: (_real_keys(src), _past(tgt)),
                "The future is hidden now, but the target's padding is not. Hide both.",
            ),
            Mistake(
                lambda src, tgt: (_real_keys(src) & _past(src), _real_keys(tgt) & _past(tgt)),
                "Your source mask hides later words. The whole source is known from the start: "
                "hide only its padding.",
            ),
            Mistake(
                lambda src, tgt: (None, _real_keys(tgt) & _past(tgt)),
                "The target mask is right, but the source's padding is no longer hidden.",
            ),
            Mistake(
                lambda src, tgt: (_real_keys(src), _if_padded(src, _real_keys(tgt) & _past(tgt))),
                "On some batches the decoder can still read later tokens. Is there any batch for "
                "which that is allowed?",
                symptom=lambda got, expected, *_: "0" not in got["tgt_mask"][0],
            ),
        ],
        takeaway="A batch may have no padding to hide, but a target always has a future.",
    ),
]
