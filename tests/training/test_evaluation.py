import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from tutorial_lib.models.gpt import GPT, GPTConfig
from tutorial_lib.text.byte_pairs import BPETokenizer
from tutorial_lib.text.characters import CharTokenizer
from tutorial_lib.training.evaluation import Score, consecutive_batches, score_text

TEXT = "the cat sat on the mat"
LETTERS = CharTokenizer.train("\t\n" + TEXT)


def opinionated_gpt(vocab_size=LETTERS.vocab_size, context_length=8, dropout_p=0.0):
    """A model whose losses differ widely between tokens, so that wrong weighting shows."""
    torch.manual_seed(0)
    model = GPT(GPTConfig(vocab_size, context_length, 1, 2, 8, dropout_p=dropout_p))
    torch.nn.init.normal_(model.head.weight)
    return model


def test_three_views_of_a_score():
    score = Score(nats=3 * math.log(16), tokens=3, characters=6)
    views = score.loss, score.perplexity, score.bits_per_char
    assert views == pytest.approx((math.log(16), 16, 2))


def test_a_huge_loss_has_infinite_perplexity():
    assert Score(1e4, 1, 1).perplexity == math.inf


@given(st.integers(2, 60), st.integers(1, 5), st.integers(1, 9))
def test_every_id_but_the_first_is_a_target_once(length, batch_size, context_length):
    batches = list(consecutive_batches(torch.arange(length), batch_size, context_length))
    for inputs, targets in batches:
        assert torch.equal(inputs + 1, targets)
        assert 1 <= inputs.shape[0] <= batch_size and 1 <= inputs.shape[1] <= context_length
    assert torch.cat([t.flatten() for _, t in batches]).tolist() == list(range(1, length))


@pytest.mark.parametrize("batch_tokens", [1, 8, 16, 2048])
@pytest.mark.parametrize("length", [1, 8, 10, 22], ids="{} tokens".format)
def test_the_total_is_pytorchs_sum_over_windows_at_any_batch_size(length, batch_tokens):
    model = opinionated_gpt()
    ids = torch.tensor(LETTERS.encode("\n" + TEXT[:length]))
    windows = zip(ids[:-1].split(8), ids[1:].split(8), strict=True)
    nats = sum(F.cross_entropy(model(x[None])[0], y, reduction="sum").item() for x, y in windows)
    score = score_text(model, LETTERS, TEXT[:length], batch_tokens)
    assert score == Score(pytest.approx(nats, rel=1e-5), length, length)


def test_characters_are_counted_in_the_text_not_in_the_tokens():
    model = opinionated_gpt(vocab_size=256)
    torch.nn.init.zeros_(model.head.weight)
    score = score_text(model, BPETokenizer.train("", 256), "ü🙂")
    assert (score.tokens, score.characters) == (6, 2)
    assert score.bits_per_char == pytest.approx(6 * 8 / 2)


def test_a_vocabulary_without_a_newline_is_scored_too():
    tokenizer = CharTokenizer.train("abc")
    assert score_text(opinionated_gpt(vocab_size=3), tokenizer, "cab").tokens == 3


def test_scoring_ignores_dropout_and_leaves_training_as_it_was():
    without_dropout, model = opinionated_gpt(), opinionated_gpt(dropout_p=0.5)
    random_state = torch.get_rng_state()
    first, second = (score_text(model, LETTERS, TEXT) for _ in range(2))
    assert first == second == score_text(without_dropout, LETTERS, TEXT)
    assert all(module.training for module in model.modules())
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize(("text", "cause"), [("", "empty"), ("thé", "'é' at position 2")])
def test_text_that_cannot_be_scored_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        score_text(opinionated_gpt(), LETTERS, text)
