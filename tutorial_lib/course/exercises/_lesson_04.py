"""Exercises of lesson 04: multi-head attention."""

import torch
from torch import Tensor

from tutorial_lib.course.exercises import Exercise, Mistake


def _surviving(row: list[float], kept: list[bool]) -> float:
    return sum(weight for weight, is_kept in zip(row, kept, strict=True) if is_kept)


def _dot_products(x: Tensor, matrix: Tensor, num_heads: int, q_slice: int, k_slice: int) -> Tensor:
    """Unscaled scores, from two of the matrix's `3 * num_heads` slices of rows."""
    slices = matrix.chunk(3 * num_heads)
    return (x @ slices[q_slice].T) @ (x @ slices[k_slice].T).T


def _scores(x: Tensor, matrix: Tensor, num_heads: int, q_slice: int, k_slice: int) -> Tensor:
    return _dot_products(x, matrix, num_heads, q_slice, k_slice) / (x.shape[-1] / num_heads) ** 0.5


def _heads_to_compute() -> list[tuple[Tensor, Tensor, int, int]]:
    sizes = [(3, 4, 2, 1), (5, 12, 3, 0), (2, 12, 4, 2), (4, 10, 5, 4)]
    return [
        (torch.randn(seq, d_model), torch.randn(3 * d_model, d_model) / d_model**0.5, heads, head)
        for seq, d_model, heads, head in sizes
    ]


def _numbered_projections() -> list[tuple[Tensor, int]]:
    sizes = [(1, 4, 2, 5), (2, 5, 4, 6), (4, 7, 2, 5)]
    return [
        (torch.arange(batch * seq * 3.0 * heads * d_k).reshape(batch, seq, -1), heads)
        for batch, seq, heads, d_k in sizes
    ]


def _unpack(packed: Tensor, num_heads: int) -> Tensor:
    return packed.unflatten(-1, (3, num_heads, -1)).permute(2, 0, 3, 1, 4)


def _mixes_tokens(got: Tensor, expected: Tensor, packed: Tensor, num_heads: int) -> bool:
    width = packed.shape[-1]  # entries are numbered in reading order, so this gives their token
    return got.shape == expected.shape and bool((got // width != expected // width).any())


EXERCISES = [
    Exercise(
        "04.1",
        "predict",
        "Count the parameters",
        reference=lambda d_model, num_heads: 4 * d_model * (d_model + 1),
        cases=lambda: [(4, 2), (12, 3), (12, 6), (512, 8)],
        mistakes=[
            Mistake(
                lambda d, heads: 4 * d * d,
                "The matrices are right. Each linear layer also has one bias for each output.",
            ),
            Mistake(
                lambda d, heads: 3 * d * (d + 1),
                "That is `qkv` alone. A second linear layer mixes the heads' answers.",
            ),
            Mistake(
                lambda d, heads: 3 * d * d,
                "That is the matrix of `qkv` alone. Add its biases, and the output projection.",
            ),
            Mistake(
                lambda d, heads: 4 * d * d + 2 * d,
                "The matrices are right, but a bias belongs to an output, and `qkv` has "
                "3 * d_model outputs.",
            ),
            Mistake(
                lambda d, heads: (3 * heads + 1) * d * (d + 1),
                "Your count grows with the heads. They get no full-width projections of their own: "
                "they share out the features of one.",
                symptom=lambda got, expected, d, heads: got >= 3 * heads * d * d,
            ),
            Mistake(
                lambda d, heads: 4 * d * d + d,
                "The matrices are right, but not the biases. Count the outputs of both layers.",
                symptom=lambda got, expected, d, heads: abs(got - expected) < 4 * d,
            ),
            Mistake(
                lambda d, heads: 3 * d * (d // heads) + d * d,
                "Your count is too low. `qkv` makes the queries, keys and values of all heads, "
                "3 * d_model outputs in all, and each output has d_model weights and a bias.",
                symptom=lambda got, expected, d, heads: 0 < got < expected,
            ),
        ],
        takeaway="The number of heads does not change the number of parameters.",
    ),
    Exercise(
        "04.2",
        "predict",
        "A row's sum under dropout",
        reference=lambda row, kept, p: _surviving(row, kept) / (1 - p),
        cases=lambda: [
            ([0.5, 0.3, 0.2], [True, False, True], 0.2),
            ([0.25, 0.75], [True, True], 0.1),
            ([0.1, 0.2, 0.3, 0.4], [False, True, False, False], 0.6),
        ],
        mistakes=[
            Mistake(
                lambda row, kept, p: _surviving(row, kept),
                "You removed the dropped weights, but dropout also enlarges the survivors.",
            ),
            Mistake(
                lambda row, kept, p: 1.0,
                "One is the average over many draws. Nothing brings a single row back to one.",
            ),
            Mistake(
                lambda row, kept, p: _surviving(row, kept) / p,
                "p is the chance of being dropped. Survivors are divided by the chance of being "
                "kept.",
            ),
            Mistake(
                lambda row, kept, p: _surviving(row, kept) * (1 - p),
                "Your survivors shrink. They must grow, to make up for the weights that were lost.",
            ),
            Mistake(
                lambda row, kept, p: _surviving(row, kept) * (1 + p),
                "A factor of 1 + p is too little. It must undo a loss of the share p: at p = 0.5 "
                "the survivors double.",
            ),
            Mistake(
                lambda row, kept, p: _surviving(row, kept) * 2,
                "Survivors double only when p is 0.5. Work out the factor from p.",
            ),
            Mistake(
                lambda row, kept, p: (1 - _surviving(row, kept)) / (1 - p),
                "You added up the dropped weights. True in `kept` marks a survivor.",
            ),
            Mistake(
                lambda row, kept, p: 1 - p,
                "1 - p is the share that survives on average. Use `kept` to see which weights "
                "survived this time, then rescale them.",
            ),
        ],
        takeaway="A row sums to one only if it happens to lose exactly the share p of its weight.",
    ),
    Exercise(
        "04.3",
        "write",
        "One head, straight from the matrix",
        reference=lambda x, matrix, num_heads, head: _scores(
            x, matrix, num_heads, head, num_heads + head
        ).softmax(-1),
        cases=_heads_to_compute,
        mistakes=[
            Mistake(
                lambda x, w, n, h: (_scores(x, w, n, h, n + h) / n**0.5).softmax(-1),
                "The right rows, but you divided by the root of d_model. A head's dot product has "
                "only d_k terms.",
            ),
            Mistake(
                lambda x, w, n, h: _dot_products(x, w, n, h, n + h).softmax(-1),
                "The right rows, but the scores are not divided by the root of d_k.",
            ),
            Mistake(
                lambda x, w, n, h: _scores(x, w, n, 3 * h, 3 * h + 1).softmax(-1),
                "A head's query, key and value rows are not neighbours. The queries of all heads "
                "come first, then the keys of all heads, then the values.",
            ),
            Mistake(
                lambda x, w, n, h: _scores(x, w, n, h, h).softmax(-1),
                "Your keys are made by the same rows as your queries. The key rows begin d_model "
                "rows further down.",
            ),
            Mistake(
                lambda x, w, n, h: _scores(x, w, n, n + h, h).softmax(-1),
                "Queries and keys have changed places: the first third of the matrix makes the "
                "queries, and they go on the left of the product.",
            ),
            Mistake(
                lambda x, w, n, h: _scores(x, w, n, h, n + h).softmax(0),
                "Your columns sum to 1, not your rows: the softmax ran over the queries.",
            ),
            Mistake(
                lambda x, w, n, h: _scores(x, w, n, h, n + h),
                "Some entries are negative: these are still scores. A softmax makes them weights.",
                symptom=lambda got, expected, *case: got.shape == expected.shape and got.min() < 0,
            ),
            Mistake(
                lambda x, w, n, h: _scores(x, w, n, 0, n).softmax(-1),
                "You always compute head 0. Head number `head` begins head * d_k rows further on.",
            ),
            Mistake(
                lambda x, w, n, h: _scores(x, w.roll(-h, dims=0), n, 0, n).softmax(-1),
                "Your slices begin at row `head`. Every earlier head takes up d_k rows, not one.",
            ),
            Mistake(
                lambda x, w, n, h: _scores(x, w, n, h, h + 1).softmax(-1),
                "Your keys begin d_k rows after your queries. They begin d_model rows after them, "
                "past the queries of all the heads.",
            ),
            Mistake(
                lambda x, w, n, h: (_scores(x, w, 1, 0, 1) * n**0.5).softmax(-1),
                "You used the features of all the heads. Keep only this head's d_k of them.",
            ),
            Mistake(
                lambda x, w, n, h: _scores(
                    x, torch.cat([m.T for m in w.chunk(3)]), n, h, n + h
                ).softmax(-1),
                "You took columns of the matrix. A linear layer has a row for each output: take "
                "the head's rows, and compute x @ rows.T.",
            ),
        ],
        takeaway="A head is d_k rows from each third of the matrix.",
    ),
    Exercise(
        "04.4",
        "fix",
        "Three splits in one",
        reference=_unpack,
        cases=_numbered_projections,
        probe=lambda answer, packed, num_heads: torch.stack(list(answer(packed, num_heads))),
        bug=Mistake(
            lambda p, n: p.reshape(len(p), 3, p.shape[1], n, -1).permute(1, 0, 3, 2, 4),
            "Which axis of `packed` holds the three parts? Where does the reshape put them?",
        ),
        mistakes=[
            Mistake(
                lambda p, n: p.unflatten(-1, (3, n, -1)).permute(1, 0, 3, 2, 4),
                "The cut is right now. But the axes have new numbers, so the permute must change "
                "too: the result is (3, batch, num_heads, seq, d_k).",
                symptom=lambda got, expected, *case: (
                    got.shape != expected.shape and sorted(got.shape) == sorted(expected.shape)
                ),
            ),
            Mistake(
                lambda p, n: p.unflatten(-1, (n, 3, -1)).permute(3, 0, 2, 1, 4),
                "The tokens stay apart now, but queries, keys and values are mixed. A token's "
                "features are cut into three parts first, and each part into heads.",
            ),
            Mistake(
                lambda p, n: p.unflatten(-1, (3, -1, n)).permute(2, 0, 4, 1, 3),
                "You dealt the features to the heads in turn, like cards. A head takes d_k "
                "neighbouring features, so d_k comes last in the cut.",
            ),
            Mistake(
                lambda p, n: p.reshape(3, len(p), n, p.shape[1], -1),
                "The shape is right, but rows still hold numbers of other tokens. Leave batch and "
                "seq where they are in the reshape, cut only the last axis, and then reorder.",
                symptom=_mixes_tokens,
            ),
        ],
        takeaway="Cut an axis where it stands, and only then reorder.",
    ),
]
