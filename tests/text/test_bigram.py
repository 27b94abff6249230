import math

import pytest
import torch

from tutorial_lib.text.batches import split_text
from tutorial_lib.text.bigram import bigram_loss
from tutorial_lib.text.characters import CharTokenizer


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int64])
def test_worked_example(dtype):
    train = torch.tensor([0, 1, 0, 1, 1], dtype=dtype)
    validation = torch.tensor([0, 1, 2, 0, 1], dtype=dtype)
    probabilities = [3 / 5, 1 / 5, 1 / 3, 3 / 5]  # seen twice; unseen pair; unseen token; again
    expected = -sum(map(math.log, probabilities)) / 4
    assert bigram_loss(train, validation, 3) == pytest.approx(expected)


def test_a_large_vocabulary_needs_no_table():
    loss = bigram_loss(torch.tensor([7]), torch.tensor([1, 999_999]), 10**6)
    assert loss == pytest.approx(math.log(10**6))


def test_nothing_to_score_is_refused():
    with pytest.raises(ValueError, match="at least 2"):
        bigram_loss(torch.tensor([0, 1]), torch.tensor([1]), 2)


def test_shakespeare_baseline(shakespeare):
    tokenizer = CharTokenizer.train(shakespeare)
    parts = [torch.from_numpy(tokenizer.encode_array(part)) for part in split_text(shakespeare)]
    assert bigram_loss(*parts, tokenizer.vocab_size) == pytest.approx(2.482, abs=0.001)
