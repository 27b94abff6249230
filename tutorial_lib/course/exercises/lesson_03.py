"""Exercises of lesson 03: attention."""

import math

import torch
from torch import Tensor

from tutorial_lib.course.exercises import Exercise, Mistake


def _weights(q: Tensor, k: Tensor) -> Tensor:
    return (q @ k.mT / math.sqrt(q.shape[-1])).softmax(dim=-1)


def _distances(q: Tensor, k: Tensor) -> Tensor:
    return (q.unsqueeze(-2) - k.unsqueeze(-3)).square().sum(dim=-1)


def _queries_keys_values() -> list[tuple[Tensor, Tensor, Tensor]]:
    sizes = [((), 2, 3, 4, 5), ((), 4, 4, 3, 2), ((6,), 3, 5, 2, 4), ((2, 3), 4, 5, 7, 6)]
    return [
        (torch.randn(*lead, q, d_k), torch.randn(*lead, k, d_k), torch.randn(*lead, k, d_v))
        for lead, q, k, d_k, d_v in sizes
    ]


EXERCISES = [
    Exercise(
        "03.1",
        "predict",
        "The shapes of weights and output",
        reference=lambda q_len, k_len, d_k, d_v: ((q_len, k_len), (q_len, d_v)),
        cases=lambda: [(2, 3, 4, 5), (7, 1, 6, 3), (9, 9, 2, 8)],
        mistakes=[
            Mistake(
                lambda q_len, k_len, d_k, d_v: ((k_len, q_len), (q_len, d_v)),
                "The weights are transposed: a row belongs to a query, and a column to a key.",
            ),
            Mistake(
                lambda q_len, k_len, d_k, d_v: ((q_len, k_len), (q_len, d_k)),
                "The output is a mix of values, so it is as wide as a value, not as a key.",
            ),
        ],
    ),
]
