import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tutorial_lib.text.merges import apply_to_array, apply_to_list, find_pair, merge_at, merge_pair

tokens = st.integers(0, 2)


@pytest.mark.parametrize(
    ("ids", "pair", "merged"),
    [
        ([], (1, 2), []),
        ([1], (1, 2), [1]),
        ([1, 2, 1, 1, 2, 2], (1, 2), [9, 1, 9, 2]),
        ([7, 7, 7, 7, 7], (7, 7), [9, 9, 7]),
    ],
)
def test_merges_from_left_to_right(ids, pair, merged):
    assert merge_pair(ids, pair, 9) == merged


@given(st.lists(tokens, max_size=40), st.tuples(tokens, tokens))
def test_array_merge_equals_list_merge(ids, pair):
    array = np.array(ids, dtype=np.int16)
    assert merge_at(array, find_pair(array, pair), 9).tolist() == merge_pair(ids, pair, 9)
    assert array.tolist() == ids


@given(st.lists(st.integers(0, 1), max_size=60), st.data())
def test_both_encoders_equal_a_replay_of_any_merges(ids, data):
    merges, expected = {}, ids
    for new_id in range(2, 10):
        pair = data.draw(st.tuples(st.integers(0, new_id - 1), st.integers(0, new_id - 1)))
        merges[pair if pair not in merges else (new_id - 1, 0)] = new_id
    for pair, new_id in merges.items():
        expected = merge_pair(expected, pair, new_id)
    assert apply_to_list(ids, merges) == expected
    assert apply_to_array(np.array(ids, dtype=np.int16), merges).tolist() == expected


@pytest.mark.parametrize("length", range(20))
def test_runs_of_long_tokens_overlap_too(length):
    merges = {(0, 0): 1, (1, 1): 2}
    expected = [2] * (length // 4) + [1] * (length % 4 // 2) + [0] * (length % 2)
    assert apply_to_array(np.zeros(length, dtype=np.int16), merges).tolist() == expected


def test_the_earliest_merge_wins_over_the_leftmost_and_the_longest():
    merges = {(2, 3): 10, (1, 2): 11, (11, 3): 12, (10, 4): 13}
    assert apply_to_list([1, 2, 3, 4], merges) == [1, 13]
    assert apply_to_array(np.array([1, 2, 3, 4]), merges).tolist() == [1, 13]
