"""Exercises of lesson 02: byte-pair encoding."""

import codecs
from collections.abc import Iterable
from itertools import pairwise

from tutorial_lib.course.exercises import Exercise, Mistake

Merges = dict[tuple[int, int], int]

_MERGES = {(97, 98): 256, (99, 256): 257, (257, 100): 258, (258, 258): 259}


def _run_length(length: int, num_merges: int) -> int:
    longest, rest = divmod(length, 1 << num_merges)
    return longest + rest.bit_count()


def _undo(ids: Iterable[int], merges: Merges, vocab_size: int) -> list[int]:
    result = list(ids)
    for _ in merges:
        result = _undo_once(result, merges, vocab_size)
    return result


def _undo_once(ids: Iterable[int], merges: Merges, vocab_size: int) -> list[int]:
    halves = {new_id: pair for pair, new_id in merges.items() if new_id >= vocab_size}
    return [half for token in ids for half in halves.get(token, [token])]


def _groups(tokens: list[bytes], size: int) -> list[bytes]:
    return [b"".join(tokens[start : start + size]) for start in range(0, len(tokens), size)]


def _texts_so_far(tokens: list[bytes], size: int) -> list[str]:
    stops = range(size, len(tokens) + size, size)
    return [b"".join(tokens[:stop]).decode("utf-8", "ignore") for stop in stops]


def _messages(tokens: list[bytes], size: int) -> list[str]:
    return [now[len(before) :] for before, now in pairwise(["", *_texts_so_far(tokens, size)])]


def _forgetful_messages(tokens: list[bytes], size: int) -> list[str]:
    groups = _groups(tokens, size)
    return [codecs.getincrementaldecoder("utf-8")("replace").decode(group) for group in groups]


def _single_bytes(text: str) -> list[bytes]:
    return [bytes([byte]) for byte in text.encode("utf-8")]


EXERCISES = [
    Exercise(
        "02.1",
        "predict",
        "A long run",
        reference=_run_length,
        cases=lambda: [(7, 2), (5, 1), (16, 3), (23, 3), (100, 4), (6, 5), (9, 0)],
        mistakes=[
            Mistake(
                lambda length, merges: length // 2**merges,
                "That counts only the longest tokens. The letters left over need tokens too.",
                symptom=lambda got, expected, length, merges: got == length / 2**merges,
            ),
            Mistake(
                lambda length, merges: -(-length // 2**merges),
                "You gave the leftover letters one token, but there is no token for `aaa`: only "
                "for 1, 2, 4, 8, ... letters.",
            ),
            Mistake(
                lambda length, merges: sum(divmod(length, 2**merges)),
                "You left the leftover letters single, but the earlier merges apply to them too.",
            ),
            Mistake(
                lambda length, merges: length - merges,
                "A merge replaces its pair everywhere in the text, not just once.",
            ),
            Mistake(
                lambda length, merges: length.bit_count(),
                "That would be right with unlimited merges. No token is longer than 2**num_merges.",
            ),
        ],
        takeaway="Shorter can cost more: after two merges, 7 letters take 3 tokens and 8 take 2.",
    ),
    Exercise(
        "02.2",
        "write",
        "Undo merges",
        reference=_undo,
        cases=lambda: [
            ([257, 100], {(97, 98): 256, (256, 99): 257}, 257),
            ([258, 97], _MERGES, 256),
            ([256, 259, 257], _MERGES, 258),
            ([259, 258], _MERGES, 257),
            ([259, 97], _MERGES, 260),
        ],
        mistakes=[
            Mistake(
                lambda ids, merges, size: [
                    part for i in ids for part in ([i] if i < size else merges[i])
                ],
                "`merges` leads from a pair to its id. To find an id's pair, turn it round.",
            ),
            Mistake(
                _undo_once,
                "Some ids are still too large: a token's halves may need splitting in their turn.",
            ),
            Mistake(
                lambda ids, merges, size: _undo(ids, merges, size + 1),
                "Off by one. Ids start at 0, so a vocabulary of 257 tokens has no id 257.",
            ),
            Mistake(
                lambda ids, merges, size: _undo(ids, merges, 256),
                "You split everything down to bytes. Keep the tokens below vocab_size.",
            ),
            Mistake(
                lambda ids, merges, size: [
                    part for i in ids for part in _undo([i], merges, size if i < size else 256)
                ],
                "You split a missing token all the way to bytes. Stop at ids below vocab_size.",
            ),
            Mistake(
                lambda ids, merges, size: [
                    part for i in ids for part in reversed(_undo([i], merges, size))
                ],
                "The right tokens in the wrong order. A pair's left half comes first.",
                symptom=lambda got, expected, *_: sorted(got) == sorted(expected),
            ),
            Mistake(
                lambda ids, merges, size: [i for i in ids if i < size],
                "You dropped the missing tokens, and their text with them. Put their halves in.",
            ),
        ],
        takeaway="One trained tokenizer holds every smaller one.",
    ),
    Exercise(
        "02.3",
        "fix",
        "A chat that garbles names",
        reference=_messages,
        cases=lambda: [
            ([b"Zo", b"\xc3", b"\xab", b"!"], 2),
            ([b"the ", b"c", b"at"], 2),
            (_single_bytes("a🙂b"), 2),
            (_single_bytes("5 € für 你"), 3),
        ],
        bug=Mistake(
            lambda tokens, size: [
                data.decode("utf-8", "replace") for data in _groups(tokens, size)
            ],
            "Print the bytes of each group for a name with an accent. Where do the groups end?",
        ),
        mistakes=[
            Mistake(
                lambda tokens, size: [
                    data.decode("utf-8", "ignore") for data in _groups(tokens, size)
                ],
                "The replacement marks are gone, and so are the characters. Ignoring half a "
                "character loses it: keep its bytes for the next message.",
            ),
            Mistake(
                lambda tokens, size: [data.decode("utf-8") for data in _groups(tokens, size)],
                "The bug is no longer silent, but it is still there: a group ends inside a "
                "character. Keep those bytes for the next message.",
            ),
            Mistake(
                _forgetful_messages,
                "Each message gets a new decoder, which forgets the bytes that the last one held "
                "back. Make one decoder, before the loop.",
            ),
            Mistake(
                _texts_so_far,
                "Each message repeats the earlier ones. Send only the characters that are new.",
            ),
            Mistake(
                lambda tokens, size: [b"".join(tokens).decode()],
                "The text is whole, but the messages are not the ones asked for. Send one for each "
                "group, even an empty one, with every character that the group completes.",
                symptom=lambda got, expected, *_: "".join(got) == "".join(expected),
            ),
        ],
        takeaway="Any cut between tokens can fall inside a character, however large the groups.",
    ),
]
