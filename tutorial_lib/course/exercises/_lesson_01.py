"""Exercises of lesson 01: text to tensors."""

import math

import torch
from torch import Tensor

from tutorial_lib.course.exercises import Exercise, Mistake


def _loss(confidence: float, accuracy: float, others: int) -> float:
    return -accuracy * math.log(confidence) - (1 - accuracy) * math.log((1 - confidence) / others)


def _unigram(ids: Tensor, vocab_size: int, added: int = 1) -> Tensor:
    counts = torch.bincount(ids, minlength=vocab_size) + added
    return counts / counts.sum()


def _surprise(probabilities: Tensor) -> float:
    return -probabilities.log().mean().item()


def _unigram_loss(train_ids: Tensor, validation_ids: Tensor, vocab_size: int) -> float:
    return _surprise(_unigram(train_ids, vocab_size)[validation_ids])


_SIGN = "The sign is wrong. The logarithm of a probability is negative, and surprise is minus that."
_BITS = "That is the loss in bits. Nats use the natural logarithm, not the one to base 2."

EXERCISES = [
    Exercise(
        "01.1",
        "predict",
        "Follow the axes",
        reference=lambda batch, seq, vocab_size: ((batch, vocab_size), (batch, seq, seq)),
        cases=lambda: [(2, 3, 7), (4, 6, 5), (8, 2, 9)],
        mistakes=[
            Mistake(
                lambda b, s, v: ((b, s), (b, s, s)),
                "In `first` you removed the vocabulary, which is dim=-1 or dim=2. Which is dim=1?",
                symptom=lambda got, expected, b, s, v: tuple(got[0]) == (b, s),
            ),
            Mistake(
                lambda b, s, v: ((s, v), (b, s, s)),
                "In `first` you removed the batch. Axes are numbered from 0, so that is dim=0.",
                symptom=lambda got, expected, b, s, v: tuple(got[0]) == (s, v),
            ),
            Mistake(
                lambda b, s, v: ((b, 1, v), (b, s, s)),
                "In `first` the summed axis disappears. Only keepdim=True keeps it, with size 1.",
                symptom=lambda got, expected, b, s, v: tuple(got[0]) == (b, 1, v),
            ),
            Mistake(
                lambda b, s, v: ((b, v), (b, s)),
                "`first` is right. In `second`, unsqueeze made a third axis: (batch, seq, 1). "
                "Subtracting never removes an axis.",
            ),
            Mistake(
                lambda b, s, v: ((b, v), (b, s, 1)),
                "`first` is right. In `second`, shapes line up from the right, not by name: "
                "(seq,) meets the last axis of (batch, seq, 1). What happens to a size of 1?",
                symptom=lambda got, expected, b, s, v: tuple(got[0]) == (b, v) and 1 in got[1],
            ),
        ],
        takeaway="Broadcasting goes by place and size, never by what an axis means.",
    ),
    Exercise(
        "01.2",
        "predict",
        "The price of confidence",
        reference=lambda confidence, accuracy, vocab_size: _loss(
            confidence, accuracy, vocab_size - 1
        ),
        cases=lambda: [(0.5, 0.75, 3), (0.99, 0.6, 10), (0.3, 0.2, 65), (0.8, 1.0, 4)],
        mistakes=[
            Mistake(
                lambda c, a, v: _loss(c, a, 1),
                "When the favourite is wrong, the true token does not get all of 1 - confidence: "
                "that is shared among the other tokens.",
            ),
            Mistake(
                lambda c, a, v: _loss(c, a, v),
                "Nearly. The favourite takes no share of the rest, so how many tokens do?",
            ),
            Mistake(
                lambda c, a, v: -math.log(a * c + (1 - a) * (1 - c) / (v - 1)),
                "You averaged the probabilities and then took the logarithm. Cross-entropy takes "
                "each logarithm first, which is what makes a confident error so costly.",
            ),
            Mistake(
                lambda c, a, v: -a * math.log(c),
                "That counts only the positions where the favourite is right. The others cost too.",
                symptom=lambda got, expected, c, a, v: math.isclose(got, -math.log(c)),
            ),
            Mistake(lambda c, a, v: -_loss(c, a, v - 1), _SIGN, lambda got, *_: got < 0),
            Mistake(lambda c, a, v: _loss(c, a, v - 1) / math.log(2), _BITS),
        ],
        takeaway="Try several confidences at one accuracy: the loss is lowest where they match.",
    ),
    Exercise(
        "01.3",
        "write",
        "A model with no context",
        reference=_unigram_loss,
        cases=lambda: [
            (torch.tensor([0, 0, 0, 1, 2]), torch.tensor([1, 0, 0]), 3),
            (torch.tensor([0, 1, 1, 1]), torch.tensor([1, 2, 0, 1, 1]), 4),
            (torch.randint(6, (40,)), torch.randint(6, (9,)), 8),
        ],
        mistakes=[
            Mistake(
                lambda t, v, n: _surprise(_unigram(t, n, added=0)[v]),
                "The counts are not smoothed, so an unseen token costs infinity. Add 1 to each.",
            ),
            Mistake(
                lambda t, v, n: _surprise(_unigram(t, n)[v] * (len(t) + n) / len(t)),
                "Your probabilities add up to more than 1. The total must include the added ones.",
            ),
            Mistake(
                lambda t, v, n: _surprise(_unigram(t, 0)[v]),
                "The counts stop at the largest id seen in training. Every token of the vocabulary "
                "needs one: give bincount a minlength.",
            ),
            Mistake(
                lambda t, v, n: _surprise((_unigram(t, n) * (len(t) + n)).softmax(0)[v]),
                "Counts are not logits, so they need no softmax. Divide them by their total.",
            ),
            Mistake(
                lambda t, v, n: _surprise(_unigram(t, n)),
                "You averaged over the vocabulary. Pick the probability of each validation token.",
            ),
            Mistake(
                lambda t, v, n: _unigram_loss(t, t, n),
                "That is the loss on the training tokens. Score the validation tokens.",
            ),
            Mistake(
                lambda t, v, n: _unigram_loss(v, v, n),
                "You counted the validation tokens, so the model has seen its own test.",
            ),
            Mistake(
                lambda t, v, n: _unigram_loss(t, v[1:], n),
                "You skipped the first validation token. With no context, it can be scored too.",
            ),
            Mistake(
                lambda t, v, n: _unigram_loss(t, v, n) * len(v),
                "That is the total surprise. The loss is the mean over the validation tokens.",
            ),
            Mistake(
                lambda t, v, n: -_unigram(t, n)[v].log(),
                "That is one surprise for each validation token. The loss is their mean.",
            ),
            Mistake(
                lambda t, v, n: math.log(len(t) + n),
                "Every count that you looked up was 0. A Counter or dict treats each entry of a "
                "tensor as a different key: call .tolist() on both tensors first.",
            ),
            Mistake(lambda t, v, n: -_unigram_loss(t, v, n), _SIGN, lambda got, *_: got < 0),
            Mistake(lambda t, v, n: _unigram_loss(t, v, n) / math.log(2), _BITS),
        ],
        takeaway="A model stuck at this loss has learned which tokens are common, and no more.",
    ),
    Exercise(
        "01.4",
        "fix",
        "Too good to be true",
        reference=lambda windows: (windows[:, :-1], windows[:, 1:]),
        cases=lambda: [
            (torch.tensor([[10, 11, 12, 13]]),),
            (torch.randint(50, (2, 6)),),
            (torch.randint(50, (5, 3)),),
        ],
        bug=Mistake(
            lambda w: (w[:, 1:], w[:, :-1]),
            "Write one row of inputs above its targets. Has the model already read its answer?",
        ),
        mistakes=[
            Mistake(
                lambda w: (w[:, 1:], w[:, 1:]),
                "Now the targets equal the inputs, and the model would learn to copy. Each target "
                "must be the token after its input.",
                symptom=lambda got, expected, w: torch.equal(*got),
            ),
            Mistake(
                lambda w: (w[:, :-1], w[:, :-1].roll(-1, dims=1)),
                "The last target has wrapped round to the start of the row. The window's extra "
                "token is there to be the last target.",
            ),
            Mistake(
                lambda w: (w, w[:, 1:]),
                "The inputs are one token too long. The last token of a window has no target.",
                symptom=lambda got, expected, w: torch.equal(got[0], w),
            ),
            Mistake(
                lambda w: (w[:-1], w[1:]),
                "You sliced the batch axis, which pairs one window with another. Slice along seq.",
            ),
            Mistake(
                lambda w: (w[:, :-1], w[:, -1]),
                "That is one target for each window. Every position needs a target of its own.",
                symptom=lambda got, expected, w: torch.equal(got[1].flatten(), w[:, -1]),
            ),
        ],
        takeaway="A target must be a token that the model has not read yet.",
    ),
]
