from collections import Counter
from itertools import chain, pairwise
from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tutorial_lib.text import pieces


def test_word_split():
    words = pieces.split_words("I'd pay  42€,\n\n Jörg!")
    assert words == ["I", "'d", " pay", " ", " 42", "€,", "\n\n", " Jörg", "!"]


@given(st.text("as' \n\t1.\x1c\x85\xa0ü"), st.integers(1, 5))
def test_blocks_change_no_word(text, block_length):
    with patch.object(pieces, "_BLOCK_LENGTH", block_length):
        words = list(chain.from_iterable(pieces.word_blocks(text)))
    assert words == pieces.split_words(text)
    assert "".join(words) == text


@given(st.lists(st.sampled_from([0, 1, 70_000])), st.integers(1, 5))
def test_blocks_lose_no_pair(ids, block_length):
    with patch.object(pieces, "_BLOCK_LENGTH", block_length):
        assert pieces.count_pairs_in(np.array(ids, dtype=np.int32)) == Counter(pairwise(ids))
