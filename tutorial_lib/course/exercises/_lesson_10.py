"""Exercises of lesson 10: generation."""

import math
from collections.abc import Iterable
from itertools import accumulate

import torch
from torch import Tensor

from tutorial_lib.course.exercises import Exercise, Mistake


def _tokens_read(prompt_length: int, new_tokens: int, context_length: int) -> int:
    later_lengths = range(prompt_length + 1, prompt_length + new_tokens)
    return prompt_length + sum(1 if n <= context_length else context_length for n in later_lengths)


def _below_min_p(scores: Tensor, min_p: float) -> Tensor:
    return scores < min_p * scores.amax(dim=-1, keepdim=True)


def _keep_min_p(logits: Tensor, min_p: float) -> Tensor:
    return logits.masked_fill(_below_min_p(logits.softmax(-1), min_p), -math.inf)


def _min_p_cases() -> list[tuple[Tensor, float]]:
    return [
        (torch.tensor([[1.0, 3.0, 2.0, -1.0]]), 0.25),
        (torch.tensor([[6.0, 1.0, 0.5, 2.0], [0.1, 0.4, 0.2, -2.0]]), 0.5),
        (2 * torch.randn(3, 9), 0.1),
        (torch.tensor([[0.5, 2.0, 1.0]]), 1.0),
    ]


def _positioned(pieces: list[Tensor], table: Tensor, starts: Iterable[int]) -> list[Tensor]:
    return [x + table[start : start + x.shape[1]] for x, start in zip(pieces, starts, strict=False)]


def _lengths(pieces: list[Tensor]) -> list[int]:
    return [x.shape[1] for x in pieces]


def _piece_cases() -> list[tuple[list[Tensor], Tensor]]:
    # In the first case row i of the table is i, so the result shows each token's position.
    readable = [torch.zeros(1, length, 1) for length in (3, 1, 2)], torch.arange(12.0)[:, None]
    others = [
        ([torch.randn(2, length, 3) for length in lengths], torch.randn(24, 3))
        for lengths in [(1, 1, 1), (5, 1, 1, 1), (1, 4, 2)]
    ]
    return [readable, *others]


EXERCISES = [
    Exercise(
        "10.1",
        "predict",
        "How much does the model read?",
        reference=_tokens_read,
        cases=lambda: [(2, 3, 8), (3, 4, 5), (4, 1, 4), (6, 10, 6), (5, 40, 32)],
        mistakes=[
            Mistake(
                lambda prompt, new, context: prompt + new - 1,
                "That holds while the text fits. Once the window slides, the cache is dropped and "
                "each call reads a whole window.",
            ),
            Mistake(
                lambda prompt, new, context: _tokens_read(prompt, new + 1, context),
                "That is one call too many: the last new token is written, but never read.",
            ),
            Mistake(
                lambda prompt, new, context: prompt + new,
                "That is the length of the finished text. Its last token is never read, and once "
                "the window slides, the others are read more than once.",
            ),
            Mistake(
                lambda prompt, new, context: sum(min(prompt + i, context) for i in range(new)),
                "That is the count without the cache. While the text fits, each call after the "
                "first reads only the newest token.",
            ),
            Mistake(
                lambda prompt, new, context: (
                    prompt
                    + sum(1 if n < context else context for n in range(prompt + 1, prompt + new))
                ),
                "Your window slides one call early: a text as long as the context still fits.",
            ),
            Mistake(
                lambda prompt, new, context: _tokens_read(prompt, new, context) - prompt + 1,
                "The cache starts empty, so the first call reads the whole prompt, not one token.",
            ),
            Mistake(
                lambda prompt, new, context: (
                    prompt + sum(1 if n <= context else n for n in range(prompt + 1, prompt + new))
                ),
                "Once the window slides, a call reads the last context_length tokens, "
                "not the whole text.",
            ),
            Mistake(
                lambda prompt, new, context: new,
                "That counts the calls. Count the tokens in them: the first reads the prompt.",
            ),
            Mistake(
                lambda prompt, new, context: min(prompt + new - 1, context),
                "That is the length of the last window. Add up what every call reads.",
            ),
        ],
        takeaway="The cache makes each token cost one read, until the window slides.",
    ),
    Exercise(
        "10.2",
        "predict",
        "The size of the cache",
        reference=lambda num_layers, num_heads, d_model, seq: 8 * num_layers * seq * d_model,
        cases=lambda: [(3, 5, 10, 7), (2, 4, 64, 32), (12, 12, 768, 1024)],
        mistakes=[
            Mistake(
                lambda layers, heads, d_model, seq: 4 * layers * seq * d_model,
                "That is half of it: each token leaves a key and a value.",
            ),
            Mistake(
                lambda layers, heads, d_model, seq: 12 * layers * seq * d_model,
                "Queries are not kept: an earlier token's query is never used again.",
            ),
            Mistake(
                lambda layers, heads, d_model, seq: 8 * layers * heads * seq * d_model,
                "A head is only d_model / num_heads wide, so more heads take no more room.",
            ),
            Mistake(
                lambda layers, heads, d_model, seq: 8 * seq * d_model,
                "That is one layer's share. Every layer makes its own keys and values.",
            ),
            Mistake(
                lambda layers, heads, d_model, seq: 2 * layers * seq * d_model,
                "That is how many numbers the cache holds. Each takes 4 bytes.",
            ),
            Mistake(
                lambda layers, heads, d_model, seq: layers * seq * d_model,
                "That counts the numbers in the keys. There are values too, and 4 bytes a number.",
            ),
            Mistake(
                lambda layers, heads, d_model, seq: 8 * layers * seq * d_model // heads,
                "That is one head's share. Every head has its own keys and values.",
            ),
        ],
        takeaway="The cache grows with depth, width and length, but not with the number of heads.",
    ),
    Exercise(
        "10.3",
        "write",
        "Min-p",
        reference=_keep_min_p,
        cases=_min_p_cases,
        mistakes=[
            Mistake(
                lambda z, p: z.masked_fill(z.softmax(-1) < p, -math.inf),
                "The threshold is not min_p itself, but min_p times the row's highest probability.",
            ),
            Mistake(
                lambda z, p: z.masked_fill(_below_min_p(z, p), -math.inf),
                "You compared logits. The rule is about probabilities: take the softmax first.",
            ),
            Mistake(
                lambda z, p: z.masked_fill(z.softmax(-1) < p * z.softmax(-1).max(), -math.inf),
                "You used the highest probability of the whole batch. Each row needs its own.",
            ),
            Mistake(
                lambda z, p: z.masked_fill(_below_min_p(z.softmax(-1), p), 0.0),
                "A logit of 0 can still be drawn. To rule a token out, give it -inf.",
            ),
            Mistake(
                lambda z, p: z.masked_fill(~_below_min_p(z.softmax(-1), p), -math.inf),
                "You ruled out the tokens that should stay: masked_fill fills where it sees True.",
            ),
            Mistake(
                lambda z, p: z.masked_fill(
                    z.softmax(-1) <= p * z.softmax(-1).amax(-1, keepdim=True), -math.inf
                ),
                "A token exactly at the threshold stays. Otherwise min_p = 1 would leave nothing.",
            ),
            Mistake(
                lambda z, p: z.softmax(-1).masked_fill(_keep_min_p(z, p).isinf(), -math.inf),
                "The right tokens survive, but their logits have changed. Use the probabilities "
                "only to decide, and fill in the original logits.",
                symptom=lambda got, expected, z, p: torch.equal(got.isinf(), expected.isinf()),
            ),
        ],
        takeaway="Min-p raises the bar when the model is sure, and needs no sorting.",
    ),
    Exercise(
        "10.4",
        "fix",
        "Right until there is a prompt",
        reference=lambda pieces, table: _positioned(
            pieces, table, accumulate(_lengths(pieces), initial=0)
        ),
        cases=_piece_cases,
        bug=Mistake(
            lambda pieces, table: _positioned(pieces, table, range(len(pieces))),
            "After a prompt of three tokens, which position does the next token get?",
        ),
        mistakes=[
            Mistake(
                lambda pieces, table: _positioned(pieces, table, [0] * len(pieces)),
                "Now every piece starts at position 0, as in the lesson's bug.",
            ),
            Mistake(
                lambda pieces, table: _positioned(pieces, table, [0, *_lengths(pieces)]),
                "You remember only the last piece's length. Add up all the earlier pieces.",
            ),
            Mistake(
                lambda pieces, table: _positioned(pieces, table, accumulate(_lengths(pieces))),
                "The count moves on too early: the first token must get position 0.",
            ),
            Mistake(
                lambda pieces, table: _positioned(
                    pieces, table, accumulate(map(len, pieces), initial=0)
                ),
                "len(x) and x.shape[0] are the batch size. Tokens lie along axis 1.",
            ),
        ],
        takeaway="A token's position is the number of tokens before it, however they arrived.",
    ),
]
