# Exported from notebooks/14_real_gpt2.ipynb (digest 4051ee31). Edit the notebook.
"""GPT-2's vocabulary, read into the byte-pair tokenizer of lesson 02."""

from collections.abc import Iterable

from tutorial_lib.text.byte_pairs import BPETokenizer
from tutorial_lib.text.special_tokens import BPEWithSpecialTokens

END_OF_TEXT = "<|endoftext|>"


def byte_symbols() -> dict[int, str]:
    """The character that stands for each byte in GPT-2's files, in the order of the bytes' ids."""
    visible = [byte for byte in range(256) if chr(byte).isprintable() and chr(byte) != " "]
    others = [byte for byte in range(256) if byte not in visible]
    stand_ins = {byte: chr(256 + i) for i, byte in enumerate(others)}
    return {byte: chr(byte) for byte in visible} | stand_ins


def gpt2_tokenizer(rules: Iterable[str]) -> BPEWithSpecialTokens:
    """Build the tokenizer from merges written as in merges.txt: two tokens and a space between."""
    symbols = byte_symbols()
    id_of = {symbol: i for i, symbol in enumerate(symbols.values())}
    merges = []
    for rule in rules:
        left, _, right = rule.partition(" ")
        if left not in id_of or right not in id_of or left + right in id_of:
            raise ValueError(f"the merge {rule!r} does not join two known tokens into a new one")
        merges.append((id_of[left], id_of[right]))
        id_of[left + right] = len(id_of)
    base = BPETokenizer(merges, split=True, byte_order=list(symbols))
    return BPEWithSpecialTokens(base, after=[END_OF_TEXT])
