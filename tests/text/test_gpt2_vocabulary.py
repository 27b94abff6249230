import pytest
from hypothesis import given
from hypothesis import strategies as st

from tutorial_lib.text.gpt2_vocabulary import END_OF_TEXT, byte_symbols, gpt2_tokenizer

RULES = ["a t", "Ġ c", "Ġc at"]


def test_every_byte_has_its_own_visible_symbol():
    symbols = byte_symbols()
    assert sorted(symbols) == list(range(256))
    assert len(set(symbols.values())) == 256
    assert not any(symbol.isspace() for symbol in symbols.values())
    assert [symbols[byte] for byte in b"a \n\xad"] == ["a", "Ġ", "Ċ", "Ń"]


def test_single_bytes_get_gpt2s_ids():
    assert gpt2_tokenizer([]).encode("!a\n ") == [0, 64, 198, 220]


def test_merges_are_numbered_in_order_and_stay_inside_words():
    tokenizer = gpt2_tokenizer([*RULES, "at Ġ"])
    assert tokenizer.encode("at cat ") == [256, 258, 220]


def test_the_end_of_text_comes_last_and_only_on_request():
    tokenizer = gpt2_tokenizer(RULES)
    assert tokenizer.encode(END_OF_TEXT, allow_special=True) == [259] == [tokenizer.vocab_size - 1]
    assert 259 not in tokenizer.encode(END_OF_TEXT)


@given(st.text())
def test_any_text_comes_back(text):
    tokenizer = gpt2_tokenizer(RULES)
    assert tokenizer.decode(tokenizer.encode(text)) == text


@pytest.mark.parametrize("rule", ["a", "a b c", "th e", "a t"])
def test_a_merge_that_makes_no_new_token_is_refused(rule):
    with pytest.raises(ValueError, match=repr(rule)):
        gpt2_tokenizer([*RULES, rule])
