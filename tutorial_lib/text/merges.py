# Exported from notebooks/02_byte_pair_encoding.ipynb (digest 99be4b8c). Edit the notebook.
"""Merge a pair of adjacent tokens into a new one: in a short list, or in a long array."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tutorial_lib.text.tokenizer import IdArray

Pair = tuple[int, int]
HOLE = -1  # marks a slot whose token has merged into the one before it
NEVER = 2**30  # stands for the id of a pair that no merge joins


def merge_pair(ids: Sequence[int], pair: Pair, new_id: int) -> list[int]:
    """Replace `pair` from left to right: [7, 7, 7, 2] with (7, 7) -> 9 gives [9, 7, 2]."""
    left, right = pair
    merged: list[int] = []
    for token in ids:
        if token == right and merged and merged[-1] == left:
            merged[-1] = new_id
        else:
            merged.append(token)
    return merged


def drop_overlaps(starts: IdArray, step: int = 1) -> IdArray:
    """Keep every second start in each run of starts `step` apart: [0, 1, 2, 7] gives [0, 2, 7]."""
    opens_run = np.diff(starts, prepend=-2 * step) > step
    run_start = np.maximum.accumulate(np.where(opens_run, starts, 0))
    return starts[(starts - run_start) % (2 * step) == 0]


def find_pair(ids: IdArray, pair: Pair) -> IdArray:
    """Where `pair` starts, without overlaps: (7, 7) starts at 0 and 2 in [7, 7, 7, 7, 7]."""
    left, right = pair
    starts = np.flatnonzero((ids[:-1] == left) & (ids[1:] == right))
    return drop_overlaps(starts) if left == right else starts


def merge_at(ids: IdArray, starts: IdArray, new_id: int) -> IdArray:
    """Replace the pairs that begin at `starts`."""
    merged = np.delete(ids, starts + 1)
    merged[starts - np.arange(len(starts))] = new_id  # each earlier merge moved it one place left
    return merged


def apply_to_array(ids: IdArray, merges: dict[Pair, int]) -> IdArray:
    """Replay every merge in the order learned. Quick when `ids` is long."""
    slots = np.append(ids, HOLE).astype(np.int32)
    places: dict[int, IdArray] = {}  # the slots in which each id has been seen
    widths: dict[int, int] = {}  # how many slots each merged token covers
    for (left, right), new_id in merges.items():
        if left not in places:
            places[left] = np.flatnonzero(ids == left)
        width = widths.get(left, 1)
        starts = places[left][slots[width:].take(places[left]) == right]
        starts = starts[slots[starts] == left]  # some have merged since they were seen
        if left == right:
            starts = drop_overlaps(starts, width)
        slots[starts], slots[starts + width] = new_id, HOLE
        places[new_id], widths[new_id] = starts, width + widths.get(right, 1)
    return slots.compress(slots != HOLE).astype(ids.dtype)


def apply_to_list(ids: Sequence[int], merges: dict[Pair, int]) -> list[int]:
    """Jump to the earliest merge that applies, until none does. Quick when `ids` is short."""
    ids = list(ids)
    offers = [merges.get(pair, NEVER) for pair in pairwise(ids)]
    while offers and (new_id := min(offers)) != NEVER:
        i = offers.index(new_id)
        ids[i : i + 2] = [new_id]
        del offers[i]
        if i > 0:
            offers[i - 1] = merges.get((ids[i - 1], new_id), NEVER)
        if i < len(offers):
            offers[i] = merges.get((new_id, ids[i + 1]), NEVER)
    return ids
