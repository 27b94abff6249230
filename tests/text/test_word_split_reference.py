"""Hugging Face's `tokenizers` is an independent implementation of GPT-2's word split."""

from hypothesis import example, given
from hypothesis import strategies as st
from tokenizers.pre_tokenizers import ByteLevel

from tutorial_lib.text.pieces import split_words


@given(
    st.text("asdtlvre'S 12½.,\n\r\t\x1c\x85\xa0\u2003\u200bü中🙂\u0301", min_size=20)
    | st.text("asdmtlvre'Z_ 19.\n\r\t\v\f\x1c\0", min_size=20)
)
@example("".join(f"{chr(i)} {chr(i)}a{chr(i)}1" for i in range(128)) + "I'll we've 'd're'm'T")
def test_words_end_where_the_reference_ends_them(text):
    spans = [span for _, span in ByteLevel(add_prefix_space=False).pre_tokenize_str(text)]
    assert split_words(text) == [text[start:stop] for start, stop in spans]
