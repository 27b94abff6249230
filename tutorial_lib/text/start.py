"""The token that stands before a text, so that the text's first token can be predicted too."""

from tutorial_lib.text.tokenizer import Tokenizer


def start_id(tokenizer: Tokenizer) -> int:
    """The id of a newline, or 0 if the vocabulary has none."""
    try:
        return tokenizer.encode("\n")[0]
    except ValueError:
        return 0
