from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tutorial_lib.text import pieces
from tutorial_lib.text.byte_pairs import BPETokenizer, decode_stream
from tutorial_lib.text.merges import merge_pair

texts = st.text("aab \nü🙂", max_size=60) | st.text(max_size=20)


def encode_plainly(tokenizer, text):
    encoded = []
    for piece in pieces.split_words(text) if tokenizer.split else [text]:
        ids = list(piece.encode())
        for pair, new_id in tokenizer.merges.items():
            ids = merge_pair(ids, pair, new_id)
        encoded += ids
    return encoded


@pytest.mark.parametrize("split", [False, True])
class TestBothKinds:
    @pytest.mark.parametrize(("text", "size"), [("", 256), ("a", 256), ("ab", 257)])
    def test_training_stops_when_no_pair_is_left(self, split, text, size):
        assert BPETokenizer.train(text, 300, split).vocab_size == size

    def test_a_run_merges_from_the_left(self, split):
        assert BPETokenizer.train("aaaaa", 257, split).encode("aaaaa") == [256, 256, 97]

    @given(seen=texts, unseen=texts, block_length=st.integers(1, 99))
    def test_equals_the_plain_encoder_and_comes_back(self, split, seen, unseen, block_length):
        tokenizer = BPETokenizer.train(seen, 276, split)
        text = unseen + seen
        with patch.object(pieces, "_BLOCK_LENGTH", block_length):
            ids = tokenizer.encode(text)
        assert ids == encode_plainly(tokenizer, text)
        assert tokenizer.decode(ids) == text
        assert "".join(decode_stream(tokenizer, ids)) == text

    def test_one_very_long_word(self, split):
        tokenizer = BPETokenizer.train("abracadabra", 262, split)
        text = "abracadabra" * 200
        assert tokenizer.encode(text) == encode_plainly(tokenizer, text)

    @pytest.mark.parametrize("text", ["", "abab"])
    def test_arrays_are_compact_and_writable(self, split, text):
        for size, dtype in [(256, np.uint8), (257, np.int16)]:
            ids = BPETokenizer.train("abab", size, split).encode_array(text)
            assert ids.dtype == dtype
            assert ids.flags.writeable

    def test_permuted_byte_ids(self, split):
        order = [*range(97, 256), *range(97)]  # "a" is id 0, "b" id 1
        tokenizer = BPETokenizer([(0, 1)], split, order)
        assert tokenizer.encode("abca") == [256, 2, 0]
        assert tokenizer.decode([256, 2, 0]) == "abca"


def test_the_split_keeps_merges_inside_words():
    assert b"a." in BPETokenizer.train("a.a.a.", 257).vocabulary
    assert BPETokenizer.train("a.a.a.", 257, split=True).vocab_size == 256


def test_vocabulary_smaller_than_the_bytes_is_refused():
    with pytest.raises(ValueError, match="at least 256.*255"):
        BPETokenizer.train("abc", 255)


def test_every_id_decodes():
    tokenizer = BPETokenizer.train("grüße 🙂" * 3, 270)
    assert all(tokenizer.decode([i]) for i in range(tokenizer.vocab_size))
    assert tokenizer.decode([0x80]) == "\ufffd"


@pytest.mark.parametrize(
    ("ids", "texts"),
    [([0xC3, 0xBC], ["ü"]), ([97, 0xC3], ["a", "\ufffd"]), ([0x80, 97], ["\ufffd", "a"]), ([], [])],
)
def test_streaming_waits_for_whole_characters(ids, texts):
    assert list(decode_stream(BPETokenizer([]), ids)) == texts


def test_streaming_reads_no_further_than_it_must():
    ids = iter([97, 98])
    assert next(decode_stream(BPETokenizer([]), ids)) == "a"
    assert list(ids) == [98]


def test_shakespeare_at_512_tokens(shakespeare):
    tokenizer = BPETokenizer.train(shakespeare, 512)
    ids = tokenizer.encode(shakespeare)
    assert (len(shakespeare), len(ids)) == (1_115_394, 568_210)
    assert tokenizer.decode(ids) == shakespeare
