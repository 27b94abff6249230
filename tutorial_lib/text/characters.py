# Exported from notebooks/01_text_to_tensors.ipynb (digest e9dcf1f7). Edit the notebook.
"""The simplest tokenizer: one token for each distinct character."""

from collections.abc import Sequence

import numpy as np

from tutorial_lib.text.tokenizer import IdArray, Tokenizer, id_dtype


class CharTokenizer(Tokenizer):
    """Numbers the characters of a text: a character's id is its place in `characters`."""

    def __init__(self, characters: Sequence[str]) -> None:
        super().__init__(character.encode("utf-8") for character in characters)
        self.characters = list(characters)
        self.id_of = {character: i for i, character in enumerate(characters)}

    @classmethod
    def train(cls, text: str) -> "CharTokenizer":
        return cls(sorted(set(text)))

    def encode_array(self, text: str) -> IdArray:
        ids = (self.id_of[character] for character in text)
        try:
            return np.fromiter(ids, dtype=id_dtype(self.vocab_size), count=len(text))
        except KeyError as error:
            unknown = error.args[0]
            raise ValueError(
                f"{unknown!r} at position {text.index(unknown)} is not in the vocabulary"
            ) from None
