"""What every tokenizer offers. A subclass supplies the vocabulary and `encode_array`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

IdArray = NDArray[np.integer[Any]]


def id_dtype(vocab_size: int) -> type[np.integer[Any]]:
    """The smallest integer type that holds every id and that PyTorch fully supports."""
    if vocab_size <= 2**8:
        return np.uint8
    return np.int16 if vocab_size <= 2**15 else np.int32


class Tokenizer(ABC):
    """Turns text into ids and back. `vocabulary[i]` holds the UTF-8 bytes of token `i`."""

    def __init__(self, vocabulary: Iterable[bytes]) -> None:
        self.vocabulary = list(vocabulary)

    @property
    def vocab_size(self) -> int:
        return len(self.vocabulary)

    @abstractmethod
    def encode_array(self, text: str) -> IdArray:
        """The ids of `text` in a compact array, ready for `torch.from_numpy`."""

    def encode(self, text: str) -> list[int]:
        return self.encode_array(text).tolist()

    def token_bytes(self, token_id: int) -> bytes:
        if not 0 <= token_id < len(self.vocabulary):
            raise ValueError(f"id {token_id} is outside the vocabulary of {self.vocab_size} tokens")
        return self.vocabulary[token_id]

    def decode(self, ids: Iterable[int]) -> str:
        """The text of `ids`. Bytes that do not form a character become U+FFFD."""
        data = bytearray()  # bytes.join would take 80 bytes of memory for every token
        for token_id in ids:
            data += self.token_bytes(int(token_id))
        return data.decode("utf-8", errors="replace")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a JSON file that `load_tokenizer` reads."""
        # Imported here because the file format imports this class's subclasses.
        from tutorial_lib.text.tokenizer_files import save_tokenizer

        save_tokenizer(self, path)
