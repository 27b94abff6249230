import numpy as np
import pytest

from tutorial_lib.text.byte_pairs import BPETokenizer
from tutorial_lib.text.special_tokens import BPEWithSpecialTokens

BASE = BPETokenizer([(97, 98)])
TOKENIZER = BPEWithSpecialTokens(BASE, before=["<pad>", "<s>"], after=["<eos>", "<eos>|"])


def test_special_ids_surround_the_ordinary_ones():
    assert TOKENIZER.special_ids == {"<pad>": 0, "<s>": 1, "<eos>": 259, "<eos>|": 260}
    assert TOKENIZER.vocab_size == 261
    assert TOKENIZER.encode("\0ab") == [2, 258]
    assert TOKENIZER.decode([0, 258, 259]) == "<pad>ab<eos>"


def test_a_typed_name_is_ordinary_text():
    assert TOKENIZER.encode("<eos>") == [byte + 2 for byte in b"<eos>"]


def test_opting_in_takes_the_longest_name():
    assert TOKENIZER.encode("<s>ab<eos>|<eos>a", allow_special=True) == [1, 258, 260, 259, 99]


def test_ids_widen_before_they_are_moved():
    tokenizer = BPEWithSpecialTokens(BPETokenizer([], byte_order=range(255, -1, -1)), ["<pad>"])
    ids = tokenizer.encode_array("\0")
    assert (ids.tolist(), ids.dtype) == ([256], np.int16)


@pytest.mark.parametrize(
    ("base", "before", "cause"),
    [
        (BASE, ["<a>", "<a>"], "distinct"),
        (BASE, [""], "empty"),
        (BASE, "<pad>", "list"),
        (TOKENIZER, ["<b>"], "already"),
    ],
)
def test_bad_names_are_refused(base, before, cause):
    with pytest.raises(ValueError, match=cause):
        BPEWithSpecialTokens(base, before)
