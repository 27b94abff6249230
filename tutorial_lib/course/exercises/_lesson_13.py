"""Exercises of lesson 13: translation."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from tutorial_lib.course.exercises import Exercise, Mistake

_Shapes = tuple[tuple[int, ...], tuple[int, ...]]
_Batches = list[tuple[Tensor, Tensor]]
_NextWord = Callable[[list[str]], str]


def _keys(rows: tuple[int, ...], heads: int, own: int, source: int, d_k: int) -> _Shapes:
    return (*rows, heads, own, d_k), (*rows, heads, source, d_k)


def _followers(ids: list[int], n: int, skip_last: bool = False) -> list[int]:
    grams = [ids[i : i + n] for i in range(len(ids) - n + 1 - skip_last)]
    return [gram[-1] for gram in grams if gram[:-1] == ids[len(ids) - n + 1 :]]


def _batch_loss(logits: Tensor, labels: Tensor) -> float:
    return F.cross_entropy(logits.mT, labels, ignore_index=0).item()


def _weighted(batches: _Batches, weight: Callable[[Tensor], float]) -> float:
    total = sum(weight(labels) * _batch_loss(logits, labels) for logits, labels in batches)
    return total / sum(weight(labels) for _, labels in batches)


def _real(labels: Tensor) -> int:
    return int((labels != 0).sum())


def _summed(batches: _Batches, ignore: int = 0) -> float:
    parts = (F.cross_entropy(x.mT, y, ignore_index=ignore, reduction="sum") for x, y in batches)
    return float(sum(parts))


def _loss_cases() -> list[tuple[_Batches]]:
    groups = [
        [[[1]], [[2, 1], [1, 0]]],
        [[[1, 2]], [[2, 1, 1, 2, 1, 2, 2, 1]]],
        [[[2, 1, 2, 1], [1, 0, 0, 0]], [[1, 1], [2, 2], [2, 0]], [[2]]],
    ]
    labels = [[torch.tensor(rows) for rows in group] for group in groups]
    return [([(2 * torch.randn(*y.shape, 3), y) for y in group],) for group in labels]


def _decode(
    next_word: _NextWord, limit: int, forced: list[str] | None = None, stop: bool = True
) -> list[str]:
    written: list[str] = []
    while len(written) < limit:
        word = next_word(written if forced is None else forced[: len(written)])
        if word == "<end>" and stop:
            break
        written.append(word)
    return written


def _with_its_end(next_word: _NextWord, reference: list[str], limit: int) -> list[str]:
    written = _decode(next_word, limit)
    return written if len(written) == limit else [*written, "<end>"]


def _decoded_by(
    answer: Callable[..., object], follows: dict[str, str], reference: list[str], limit: int
) -> object:
    calls = 0

    def next_word(written: list[str]) -> str:
        nonlocal calls
        calls += 1
        if calls > 1000:  # a decoder with no limit would otherwise hang the notebook
            raise RuntimeError('this model never writes "<end>": stop at `limit` words')
        return follows.get(written[-1] if written else "<start>", "<end>")

    return answer(next_word, reference, limit)


EXERCISES = [
    Exercise(
        "13.1",
        "predict",
        "The cache during a search",
        reference=lambda batch, beam_size, src_len, calls, num_heads, d_k: _keys(
            (batch * beam_size,), num_heads, calls, src_len, d_k
        ),
        cases=lambda: [(2, 3, 7, 4, 5, 8), (3, 5, 9, 2, 4, 16), (1, 4, 6, 11, 2, 10)],
        mistakes=[
            Mistake(
                lambda b, beam, src, calls, h, d_k: _keys((b,), h, calls, src, d_k),
                "Each hypothesis has a past of its own, so it needs a row of its own.",
            ),
            Mistake(
                lambda b, beam, src, calls, h, d_k: _keys((b, beam), h, calls, src, d_k),
                "The model knows nothing of beams: the hypotheses reach it as one flat batch.",
            ),
            Mistake(
                lambda b, beam, src, calls, h, d_k: ((b * beam, h, calls, d_k), (b, h, src, d_k)),
                "A sentence's hypotheses could share cross-attention's keys, but `beam_steps` "
                "indexes every layer of the cache with the same `rows`.",
            ),
            Mistake(
                lambda b, beam, src, calls, h, d_k: _keys((b * beam,), h, calls, calls * src, d_k),
                "The memory enters the cache once. Later calls pass `memory[:, :0]`.",
            ),
            Mistake(
                lambda b, beam, src, calls, h, d_k: _keys((b * beam,), h, calls + 1, src, d_k),
                "One key too many. The first call reads `<start>`, and the newest token has been "
                "chosen but not yet read.",
            ),
            Mistake(
                lambda b, beam, src, calls, h, d_k: _keys((b * beam,), h, calls, calls, d_k),
                "Cross-attention makes its keys from the memory, not from the target.",
            ),
            Mistake(
                lambda b, beam, src, calls, h, d_k: (
                    (b * beam, calls, h, d_k),
                    (b * beam, src, h, d_k),
                ),
                "Keys are stored after `split_heads`, which puts the heads before the tokens.",
            ),
        ],
        takeaway="A beam of 5 costs what a batch five times as large would, cache included.",
    ),
    Exercise(
        "13.2",
        "write",
        "Stop the loops",
        reference=lambda ids, n: sorted(set(_followers(ids, n))),
        cases=lambda: [
            ([5, 6, 7, 5], 2),
            ([5, 9, 5, 6, 5, 9, 5], 2),
            ([4, 5, 6, 3, 5, 7, 4, 5], 3),
            ([8, 8], 2),
            ([3, 4, 5], 2),
            ([3], 3),
        ],
        mistakes=[
            Mistake(
                lambda ids, n: sorted(set(_followers(ids, 2))),
                "You match only the last token. The last n - 1 must all match.",
            ),
            Mistake(
                lambda ids, n: sorted(set(_followers(ids, n + 1))),
                "You match the last n tokens. The new token is one of the n, so match n - 1.",
            ),
            Mistake(
                lambda ids, n: sorted(_followers(ids, n)),
                "A token that followed twice is listed twice. Collect them in a set.",
            ),
            Mistake(
                lambda ids, n: list(dict.fromkeys(_followers(ids, n))),
                "These are the right tokens. Now sort them.",
            ),
            Mistake(
                lambda ids, n: _followers(ids, n)[:1],
                "You stop at the first match. The same tokens may stand in several places.",
            ),
            Mistake(
                lambda ids, n: sorted(set(_followers(ids, n, skip_last=True))),
                "Your loop misses the last n-gram: a list has len(ids) - n + 1 of them.",
            ),
            Mistake(
                lambda ids, n: sorted(set(ids)),
                "A token may come again. Forbid it only if it would complete a repeated n-gram.",
            ),
        ],
        takeaway="Rules like this fit into a search as a mask on the next token's scores.",
    ),
    Exercise(
        "13.3",
        "fix",
        "A loss that depends on the batch size",
        reference=lambda batches: _weighted(batches, _real),
        cases=_loss_cases,
        bug=Mistake(
            lambda batches: _weighted(batches, lambda _: 1),
            "Count the real tokens in each batch. Does each of them matter equally?",
        ),
        mistakes=[
            Mistake(
                lambda batches: _weighted(batches, len),
                "You weight a batch by its sentences, but its loss is a mean over its tokens.",
            ),
            Mistake(
                lambda batches: _weighted(batches, Tensor.numel),
                "Your weights count padding. Weight each batch by its real tokens.",
            ),
            Mistake(_summed, "That is the total. Divide it once, by the number of real tokens."),
            Mistake(
                lambda batches: _summed(batches) / len(batches),
                "The total is right, but you divide by the batches, not by the real tokens.",
            ),
            Mistake(
                lambda batches: _summed(batches) / sum(y.numel() for _, y in batches),
                "The total is right, but the number that you divide by includes padding.",
            ),
            Mistake(
                lambda batches: _summed(batches, -1) / sum(y.numel() for _, y in batches),
                "Padding is now scored too, and how much there is depends on the batching.",
            ),
        ],
        takeaway="Add up over all the real tokens, then divide once.",
    ),
    Exercise(
        "13.4",
        "fix",
        "A score too good to repeat",
        reference=lambda next_word, reference, limit: _decode(next_word, limit),
        cases=lambda: [
            ({"<start>": "a", "a": "cat", "cat": "a"}, ["a", "cat"], 5),
            (
                {"<start>": "the", "the": "dog", "dog": "ran", "cat": "sat"},
                ["the", "cat", "sat"],
                6,
            ),
            ({"<start>": "cats", "cats": "sit"}, ["the", "cats", "sit", "here"], 7),
            ({"<start>": "a", "a": "cat", "cat": "a"}, ["a", "cat", "sat", "down"], 3),
        ],
        probe=_decoded_by,
        observed="the translation, by a model that writes `follows[last word]`",
        bug=Mistake(
            lambda next_word, reference, limit: _decode(next_word, min(limit, len(reference))),
            "What decides where this translation stops?",
        ),
        mistakes=[
            Mistake(
                lambda next_word, reference, limit: _decode(next_word, len(reference) + 1),
                "The reference's length still decides where it stops. A user has no reference.",
            ),
            Mistake(
                lambda next_word, reference, limit: _decode(next_word, limit, forced=reference),
                "The model now reads the reference's words: that is teacher forcing.",
            ),
            Mistake(
                lambda next_word, reference, limit: _decode(next_word, limit, stop=False),
                'You no longer stop when the model writes "<end>".',
            ),
            Mistake(_with_its_end, 'Leave "<end>" out: it is a signal, not a word.'),
            Mistake(
                lambda next_word, reference, limit: _decode(next_word, limit + 1),
                "That allows one word more than `limit`.",
            ),
        ],
        takeaway="Even the reference's length is help that a user will not have.",
    ),
]
