from collections import Counter
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from tutorial_lib.text.merge_learning import WholeText, Words, learn_merges
from tutorial_lib.text.merges import merge_pair

texts = st.text("aab ü", max_size=60) | st.text(max_size=20)


def learn_plainly(pieces, num_merges):
    pieces = [list(piece.encode()) for piece in pieces]
    merges = []
    for new_id in range(256, 256 + num_merges):
        counts = Counter(pair for piece in pieces for pair in pairwise(piece))
        if counts:
            merges.append(min(counts, key=lambda pair: (-counts[pair], pair)))
            pieces = [merge_pair(piece, merges[-1], new_id) for piece in pieces]
    return merges


@given(texts, st.integers(0, 40))
def test_whole_text_equals_the_plain_algorithm(text, num_merges):
    size = 256 + num_merges
    assert learn_merges(WholeText(text, size), size) == learn_plainly([text], num_merges)


@given(st.lists(st.text("aab", max_size=7), max_size=30), st.integers(0, 40))
def test_word_counts_equal_the_plain_algorithm(words, num_merges):
    assert learn_merges(Words(Counter(words)), 256 + num_merges) == learn_plainly(words, num_merges)


def test_a_tie_goes_to_the_smallest_pair():
    assert learn_merges(WholeText("zyab", 257), 257) == [(97, 98)]
