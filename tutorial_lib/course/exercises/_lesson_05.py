"""Exercises of lesson 05: masks."""

import torch
from torch import Tensor

from tutorial_lib.course.exercises import Exercise, Mistake


def _triangle(side: int) -> int:
    return side * (side + 1) // 2


def _band(seq: int, nearest: int, furthest: int) -> Tensor:
    """True where the key is between `nearest` and `furthest` steps before the query."""
    steps_back = torch.arange(seq)[:, None] - torch.arange(seq)
    return ((steps_back >= nearest) & (steps_back <= furthest))[None]


def _first(counts: Tensor, seq: int) -> Tensor:
    return torch.arange(seq) < counts[:, None]


def _hide(scores: Tensor, hidden: Tensor, fill: float = -1e9) -> Tensor:
    return scores.masked_fill(hidden, fill).softmax(dim=-1)


def _padded_batches() -> list[tuple[Tensor, Tensor]]:
    batches = [
        [[4, 5, 0]],
        [[4, 5, 6], [7, 0, 0], [0, 8, 9]],  # batch equals seq: a missing axis raises no error
        [[1, 2, 3, 4, 0], [0, 0, 5, 6, 7]],
    ]
    return [(torch.randn(len(ids), len(ids[0]), len(ids[0])), torch.tensor(ids)) for ids in batches]


EXERCISES = [
    Exercise(
        "05.1",
        "predict",
        "Count the ticks",
        reference=lambda real, pads: _triangle(real) + pads * real,
        cases=lambda: [(2, 1), (3, 2), (5, 0), (7, 4)],
        mistakes=[
            Mistake(
                lambda real, pads: _triangle(real),
                "You counted the real rows only. The mask hides padding keys, but a padding query "
                "may still read.",
            ),
            Mistake(
                lambda real, pads: _triangle(real + pads),
                "That is the causal mask alone. The padding columns are hidden too.",
            ),
            Mistake(
                lambda real, pads: real * (real + pads),
                "That is the padding mask alone. The future is hidden too.",
            ),
            Mistake(
                lambda real, pads: _triangle(real - 1) + pads * real,
                "You left out the diagonal: a real token may read itself.",
            ),
            Mistake(
                lambda real, pads: _triangle(real) + pads * (real + 1),
                "A padding token may not read itself: its column is hidden from every query.",
            ),
            Mistake(
                lambda real, pads: real * real,
                "You hid the padding rows and columns. Padding rows may still read, and real rows "
                "may not read their future.",
            ),
            Mistake(
                lambda real, pads: real * real / 2 + pads * real,
                "Half of the square counts only half of its diagonal. Add up the rows one by one.",
            ),
        ],
        takeaway="The real rows form a triangle, and the padding rows a rectangle.",
    ),
    Exercise(
        "05.2",
        "write",
        "A sliding window",
        reference=lambda seq, window: _band(seq, 0, window - 1),
        cases=lambda: [(3, 2), (5, 1), (7, 3), (4, 9)],
        mistakes=[
            Mistake(
                lambda seq, window: _band(seq, 0, window),
                "Your window is one token too wide. The token itself counts as one of them.",
            ),
            Mistake(
                lambda seq, window: _band(seq, 0, seq),
                "That is the plain causal mask. Keys too far back must be hidden as well.",
            ),
            Mistake(
                lambda seq, window: ~_band(seq, 0, window - 1),
                "Your mask is inverted. Here True means 'may attend'.",
            ),
            Mistake(
                lambda seq, window: _band(seq, window, seq),
                "You kept exactly the keys that are too far back. Invert that test, and leave the "
                "causal one as it is.",
            ),
            Mistake(
                lambda seq, window: _band(seq, 1 - window, 0),
                "Your window looks forwards. A row is a query, so its past lies to the left of the "
                "diagonal.",
            ),
            Mistake(
                lambda seq, window: _band(seq, -seq, window - 1),
                "Some queries may read later tokens. The window must be causal too.",
                symptom=lambda got, expected, seq, window: (
                    got.dtype == torch.bool and got.triu(diagonal=1).any()
                ),
            ),
            Mistake(
                lambda seq, window: _band(seq, 1, window),
                "The diagonal is hidden, but a token may read itself.",
                symptom=lambda got, expected, seq, window: not got[0].diagonal().any(),
            ),
            Mistake(
                lambda seq, window: _band(seq, 0, window - 1)[0],
                "Your mask has two axes. Add the leading one, of size 1, by indexing with [None].",
                symptom=lambda got, expected, seq, window: got.ndim == 2,
            ),
            Mistake(
                lambda seq, window: _band(seq, 0, window - 1).float(),
                "A mask must be boolean, not ones and zeros: use dtype=torch.bool.",
                symptom=lambda got, expected, seq, window: got.dtype != torch.bool,
            ),
        ],
        takeaway="A mask can express any rule about which position may read which.",
    ),
    Exercise(
        "05.3",
        "write",
        "A mask for PyTorch's module",
        reference=lambda lengths, seq: _first(seq - lengths, seq),
        cases=lambda: [
            (torch.tensor([3, 1]), 3),
            (torch.tensor([2, 4, 1]), 4),
            (torch.tensor([2]), 7),
        ],
        mistakes=[
            Mistake(
                lambda lengths, seq: ~_first(seq - lengths, seq),
                "You marked the real tokens, as our masks do. For nn.MultiheadAttention, True "
                "means 'must not attend'.",
            ),
            Mistake(
                lambda lengths, seq: ~_first(lengths, seq),
                "That would be right for padding on the right. Here the padding comes first.",
            ),
            Mistake(
                lambda lengths, seq: _first(lengths, seq),
                "You marked the first `lengths` positions. True belongs on the padding, which is "
                "the first `seq - lengths`.",
            ),
            Mistake(
                lambda lengths, seq: _first(seq - lengths + 1, seq),
                "You hide the first real token too. Positions count from 0, so with two pads only "
                "positions 0 and 1 are padding.",
            ),
            Mistake(
                lambda lengths, seq: _first(seq - lengths, seq)[:, None, None, :],
                "Four axes are what our layer wants. PyTorch's key_padding_mask is (batch, seq).",
                symptom=lambda got, expected, lengths, seq: got.ndim == 4,
            ),
            Mistake(
                lambda lengths, seq: torch.arange(seq) < seq - lengths,
                "You compare two rows of numbers. To get a table, make one a column: [:, None].",
            ),
            Mistake(
                lambda lengths, seq: _first(seq - lengths, seq).float(),
                "Return booleans, not ones and zeros. PyTorch refuses a mask of integers, and adds "
                "one of floats to the scores, where ones hide nothing.",
                symptom=lambda got, expected, lengths, seq: got.dtype != torch.bool,
            ),
        ],
        takeaway="Before you pass a mask to any library, look up what True means there.",
    ),
    Exercise(
        "05.4",
        "fix",
        "The padding that would not go away",
        reference=lambda scores, ids: _hide(scores, (ids == 0)[:, None, :]),
        cases=_padded_batches,
        bug=Mistake(
            lambda scores, ids: _hide(scores, (ids == 0)[:, :, None]),
            "Print the weights for ids [[4, 5, 0]] and random scores. Which entries should be 0?",
        ),
        mistakes=[
            Mistake(
                lambda scores, ids: _hide(scores, (ids != 0)[:, None, :]),
                "The axis is right, but now only padding is read. masked_fill overwrites the "
                "entries where it finds True.",
            ),
            Mistake(
                lambda scores, ids: _hide(scores, (ids != 0)[:, :, None]),
                "Inverting the mask only changes which rows are flattened. Look at its shape.",
            ),
            Mistake(
                lambda scores, ids: _hide(scores, (ids == 0)[:, :, None], -torch.inf),
                "The fill value was not the trouble. You get NaN because whole rows are hidden: "
                "should padding remove rows, or columns?",
            ),
            Mistake(
                lambda scores, ids: _hide(scores, ids == 0),
                "A (batch, seq) mask lines its batch up with the queries. That works for one "
                "sentence only: it still needs an axis of size 1, in the right place.",
            ),
            Mistake(
                lambda scores, ids: _hide(scores, (ids == 0)[:, None, None, :]),
                "These scores have no axis for heads, so the mask needs three axes, not four.",
                symptom=lambda got, expected, scores, ids: got.ndim == 4,
            ),
            Mistake(
                lambda scores, ids: _hide(scores, (ids == 0)[:, None, :] | (ids == 0)[:, :, None]),
                "The real rows are right, but the padding rows are not. Do not hide whole rows: "
                "a padding query reads the real keys like any other.",
                symptom=lambda got, expected, scores, ids: torch.allclose(
                    got[ids != 0], expected[ids != 0], atol=1e-5
                ),
            ),
            Mistake(
                lambda scores, ids: scores.softmax(dim=-1) * (ids != 0)[:, None, :],
                "Padding gets 0, but the rows no longer sum to 1. Hide keys before the softmax.",
            ),
            Mistake(
                lambda scores, ids: _hide(scores, (ids == 0)[:, None, :], 0.0),
                "The axis is right, but a score of 0 still gets a weight, since exp(0) is 1.",
            ),
            Mistake(
                lambda scores, ids: scores.masked_fill((ids == 0)[:, :, None], -1e9).softmax(-2),
                "Now your columns sum to 1, not your rows. The softmax was on the right axis: it "
                "is the mask that must move.",
            ),
        ],
        takeaway="Padding is hidden along the last axis: the keys.",
    ),
]
