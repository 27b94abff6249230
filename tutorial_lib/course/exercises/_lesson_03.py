"""Exercises of lesson 03: attention."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from tutorial_lib.course.exercises import Exercise, Mistake


def _share(score: float, others: float) -> float:
    return math.exp(score) / (math.exp(score) + others)


def _distances(q: Tensor, k: Tensor) -> Tensor:
    return (q.unsqueeze(-2) - k.unsqueeze(-3)).square().sum(dim=-1)


def _scores(q: Tensor, k: Tensor) -> Tensor:
    return q @ k.mT / math.sqrt(q.shape[-1])


def _read(weights: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    return weights @ v, weights


def _name_parts(result: object) -> object:
    """Lets a reply speak of 'weights' and 'output', not of items 1 and 0."""
    if isinstance(result, tuple) and len(result) == 2:
        return {"weights": result[1], "output": result[0]}
    return result


def _random_cases(*sizes: tuple[int, ...]) -> list[tuple[Tensor, ...]]:
    """Queries, keys and values for each (*leading axes, q_len, k_len, d_k, d_v)."""
    return [
        tuple(
            torch.randn(*leading, *shape).round(decimals=1)
            for shape in [(q_len, d_k), (k_len, d_k), (k_len, d_v)]
        )
        for *leading, q_len, k_len, d_k, d_v in sizes
    ]


_COUNT = Exercise(
    "03.1",
    "predict",
    "What attention costs",
    reference=lambda batch, q_len, k_len, d_k, d_v: batch * q_len * k_len * (d_k + d_v),
    cases=lambda: [(2, 3, 5, 4, 7), (1, 6, 6, 3, 2), (3, 1, 9, 8, 5), (4, 100, 100, 64, 64)],
    mistakes=[
        Mistake(
            lambda batch, q_len, k_len, d_k, d_v: batch * q_len * k_len * d_k,
            "That is the cost of the scores alone. Add the second product, weights @ v.",
        ),
        Mistake(
            lambda batch, q_len, k_len, d_k, d_v: batch * q_len * k_len * d_v,
            "That is the cost of weights @ v alone. The scores have to be computed first.",
        ),
        Mistake(
            lambda batch, q_len, k_len, d_k, d_v: q_len * k_len * (d_k + d_v),
            "That is right for one sentence. Every sentence of the batch costs as much.",
        ),
        Mistake(
            lambda batch, q_len, k_len, d_k, d_v: q_len * k_len * d_k,
            "That is the scores of one sentence. Add weights @ v, and count the whole batch.",
        ),
        Mistake(
            lambda batch, q_len, k_len, d_k, d_v: batch * q_len * (k_len + d_v),
            "You counted the entries of the two results. Each entry is a dot product, which takes "
            "one multiplication for every number along the axis that is summed away.",
        ),
        Mistake(
            lambda batch, q_len, k_len, d_k, d_v: batch * q_len * k_len * d_k * d_v,
            "The two products happen one after the other, so their costs add; you multiplied.",
        ),
        Mistake(
            lambda batch, q_len, k_len, d_k, d_v: 2 * batch * q_len * k_len * d_k,
            "That holds only if values are as wide as keys. The second product involves d_v.",
        ),
        Mistake(
            lambda batch, q_len, k_len, d_k, d_v: batch * q_len * (k_len * d_k + d_v),
            "The scores are right. But each output entry mixes k_len values, so it takes more than "
            "one multiplication.",
        ),
    ],
    takeaway="When q_len equals k_len, a text twice as long costs four times as much.",
)

_WEIGHT = Exercise(
    "03.2",
    "predict",
    "One match in a crowd",
    reference=lambda d_k, k_len: _share(math.sqrt(d_k), k_len - 1),
    cases=lambda: [(4, 2), (4, 100), (9, 6), (1, 3), (16, 1000)],
    tolerance=1e-3,
    mistakes=[
        Mistake(
            lambda d_k, k_len: _share(d_k, k_len - 1),
            "You used the raw dot product as the score. Divide it by the root of d_k first.",
        ),
        Mistake(
            lambda d_k, k_len: 1.0,
            "A score of zero is not a weight of zero: exp(0) is 1, so each other key gets a share.",
        ),
        Mistake(
            lambda d_k, k_len: _share(math.sqrt(d_k), k_len),
            "One key too many: k_len includes the matching key.",
        ),
        Mistake(
            lambda d_k, k_len: _share(math.sqrt(d_k), 1),
            "That is right for two keys. Each further key adds its own term to softmax's sum.",
        ),
        Mistake(
            lambda d_k, k_len: _share(1, k_len - 1),
            "Your score is 1. The dot product is d_k, and we divide by the root of d_k, not d_k.",
        ),
        Mistake(
            lambda d_k, k_len: _share(1 / math.sqrt(d_k), k_len - 1),
            "Two vectors of ones have a dot product of d_k, not 1: every entry adds 1 * 1.",
        ),
        Mistake(
            lambda d_k, k_len: math.sqrt(d_k) / (math.sqrt(d_k) + k_len - 1),
            "Softmax takes exp of every score, the matching key's too.",
        ),
        Mistake(
            lambda d_k, k_len: math.sqrt(d_k),
            "That is the scaled score. Softmax still has to turn it into a weight.",
        ),
    ],
    takeaway="At d_k = 4 the match gets 0.88 beside one other key, and 0.07 beside 99.",
)

_DISTANCE = Exercise(
    "03.3",
    "write",
    "Attention by distance",
    reference=lambda q, k, v: (-_distances(q, k)).softmax(dim=-1) @ v,
    cases=lambda: _random_cases((2, 3, 4, 1), (4, 4, 2, 3), (1, 5, 3, 2), (6, 2, 5, 4)),
    tolerance=1e-3,
    mistakes=[
        Mistake(
            lambda q, k, v: _distances(q, k).softmax(dim=-1) @ v,
            "The farthest key gets the most weight. Softmax favours high scores: mind the sign.",
        ),
        Mistake(
            lambda q, k, v: (-_distances(q, k)).softmax(dim=-2) @ v,
            "Your columns sum to 1, not your rows: the softmax ran over the queries.",
        ),
        Mistake(
            lambda q, k, v: (-_distances(q, k).sqrt()).softmax(dim=-1) @ v,
            "You used the distance itself. The score is minus its square: take no root.",
        ),
        Mistake(
            lambda q, k, v: (-_distances(q, k) / math.sqrt(q.shape[-1])).softmax(dim=-1) @ v,
            "You divided by the root of d_k. A good habit, but this score has no scaling.",
        ),
        Mistake(
            lambda q, k, v: (-_distances(q, k) / q.shape[-1]).softmax(dim=-1) @ v,
            "You averaged the squared differences. Sum them.",
        ),
        Mistake(
            lambda q, k, v: (-(q[:, None] - k).sum(dim=-1).square()).softmax(dim=-1) @ v,
            "You summed the differences and then squared, so they can cancel. Square them first.",
        ),
        Mistake(
            lambda q, k, v: list((-_distances(q, k)).softmax(dim=-1) @ v),
            "You returned a list. torch.stack joins a list of rows into one tensor.",
            symptom=lambda got, *_: isinstance(got, list),
        ),
        Mistake(
            lambda q, k, v: -_distances(q, k) @ v,
            "You mixed the values by the raw scores. Softmax must turn them into weights first.",
        ),
        Mistake(
            lambda q, k, v: (-_distances(q, k)).softmax(dim=-1),
            "You returned a table with a column for each key. Use weights to mix the values.",
            symptom=lambda got, expected, q, k, v: got.shape == (len(q), len(k)) != expected.shape,
        ),
        Mistake(
            lambda q, k, v: _read((-_distances(q, k)).softmax(dim=-1), v),
            "You returned a pair. This exercise asks for the output alone.",
            symptom=lambda got, *_: isinstance(got, tuple) and len(got) == 2,
        ),
        Mistake(
            lambda q, k, v: _scores(q, k).softmax(dim=-1) @ v,
            "This is the lesson's dot-product score. Score by distance instead.",
        ),
        Mistake(
            lambda q, k, v: (-(q - k).square().sum(dim=-1)).softmax(dim=-1) @ v,
            "q - k pairs query 0 with key 0, query 1 with key 1, and so on. You need every query "
            "with every key: give each an extra axis of size 1, or loop over the queries.",
        ),
    ],
    takeaway="Any score will do for attention; the dot product is the cheap one.",
)

_FIX = Exercise(
    "03.4",
    "fix",
    "A softmax that looks right",
    reference=lambda q, k, v: _read(_scores(q, k).softmax(dim=-1), v),
    cases=lambda: _random_cases((2, 2, 3, 1), (2, 3, 4, 5), (6, 3, 5, 2, 4), (2, 3, 4, 4, 5, 6)),
    probe=lambda answer, q, k, v: _name_parts(answer(q, k, v)),
    bug=Mistake(
        lambda q, k, v: _read(_scores(q, k).softmax(dim=-2), v),
        "Call the function with 2 queries and 3 keys, and add up the weights of one query.",
    ),
    mistakes=[
        Mistake(
            lambda q, k, v: _read(_scores(q, k).softmax(dim=-1).mT, v),
            "The softmax now runs over the keys, but the weights are then transposed, so that a "
            "row belongs to a key. Your scores no longer need turning round.",
        ),
        Mistake(
            lambda q, k, v: _read(_scores(k, q).softmax(dim=-1), v),
            "Your rows sum to 1, but each row belongs to a key: keys and queries have swapped "
            "roles. That runs only when there are as many of one as of the other.",
        ),
        Mistake(
            lambda q, k, v: _read(_scores(k, q).softmax(dim=0).mT, v),
            "This works for one sentence. With a batch, axis 0 is the batch, and the softmax mixes "
            "sentences. Count axes from the end.",
        ),
        Mistake(
            lambda q, k, v: _read(_scores(q, k).softmax(dim=1), v),
            "This works for one sentence. With a batch in front, axis 1 is no longer the keys. "
            "Count axes from the end.",
        ),
        Mistake(
            lambda q, k, v: _read(_scores(k, q).softmax(dim=1).mT, v),
            "For one sentence, axis 1 is the last axis, so nothing has changed there. Which axis "
            "of your scores holds the keys? Count it from the end.",
        ),
        Mistake(
            lambda q, k, v: _read(
                (q @ k.permute(*reversed(range(k.ndim))) / math.sqrt(q.shape[-1])).softmax(-1), v
            ),
            "This works for one sentence. If you wrote .T, it reverses all the axes, the batch "
            "too. Use .mT, which swaps only the last two.",
        ),
        Mistake(
            lambda q, k, v: _read(_scores(q, k).softmax(dim=-1), v)[::-1],
            "The numbers are right, but in the wrong order: the output first, then the weights.",
        ),
        Mistake(
            lambda q, k, v: _read(F.normalize(_scores(q, k).softmax(dim=-2), p=1, dim=-1), v),
            "Dividing by the row sums hides the symptom: the softmax still runs over the queries, "
            "so one query still changes what another reads.",
        ),
        Mistake(
            lambda q, k, v: _read((q @ k.mT).softmax(dim=-1), v),
            "The axis is right now, but the division by the root of d_k got lost.",
        ),
        Mistake(
            lambda q, k, v: _scores(q, k).softmax(dim=-1) @ v,
            "Return both, as the original does: the output, then the weights.",
            symptom=lambda got, *_: isinstance(got, Tensor),
        ),
    ],
    takeaway="dim=-1 is right only if the last axis holds the keys.",
)

EXERCISES = [_COUNT, _WEIGHT, _DISTANCE, _FIX]
