import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tutorial_lib.text.characters import CharTokenizer


def test_ids_follow_sorted_order():
    tokenizer = CharTokenizer.train("banana!")
    assert tokenizer.vocab_size == 4
    assert tokenizer.encode("ban!") == [2, 1, 3, 0]


@given(st.text())
def test_any_text_comes_back(text):
    tokenizer = CharTokenizer.train(text)
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_unknown_character_is_named_with_its_position():
    with pytest.raises(ValueError, match="'é' at position 2"):
        CharTokenizer.train("abc").encode("abé")


@pytest.mark.parametrize("token_id", [-1, 3])
def test_id_outside_the_vocabulary_is_refused(token_id):
    with pytest.raises(ValueError, match=f"id {token_id} .* 3 tokens"):
        CharTokenizer.train("abc").decode([token_id])


def test_decodes_a_tensor():
    assert CharTokenizer.train("abc").decode(torch.tensor([2, 0])) == "ca"


@pytest.mark.parametrize(
    ("size", "dtype"), [(256, np.uint8), (257, np.int16), (2**15, np.int16), (2**15 + 1, np.int32)]
)
def test_ids_take_the_smallest_type_that_holds_them(size, dtype):
    text = "".join(map(chr, range(size)))
    ids = CharTokenizer.train(text).encode_array(text)
    assert ids.dtype == dtype
    assert torch.from_numpy(ids)[torch.tensor([-1])].item() == size - 1
