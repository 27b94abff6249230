from itertools import product

import pytest
import torch
import torch.nn.functional as F

from tutorial_lib.inference.induction import (
    induction_keys,
    induction_scores,
    previous_token_scores,
    repeat_loss,
    repeated_tokens,
)
from tutorial_lib.models.gpt import GPT, GPTConfig


def test_rows_repeat_distinct_tokens_with_every_period_asked_for():
    torch.manual_seed(0)
    rows = repeated_tokens(50, 13, 9, 3, 5).tolist()
    assert {len(set(row)) for row in rows} == {3, 4, 5}
    assert {token for row in rows for token in row} == set(range(9))
    for row in rows:
        assert row == (row[: len(set(row))] * 5)[:13]


@pytest.mark.parametrize(
    ("shortest", "longest", "cause"), [(0, 3, "shortest"), (5, 4, "5 to 4"), (3, 10, "of 9 tokens")]
)
def test_impossible_periods_are_refused(shortest, longest, cause):
    with pytest.raises(ValueError, match=cause):
        repeated_tokens(2, 13, 9, shortest, longest)


def test_marked_keys_follow_an_earlier_copy():
    torch.manual_seed(0)
    ids = torch.randint(3, (4, 7))
    marked = induction_keys(ids)
    for row, q, k in product(range(4), range(7), range(7)):
        assert marked[row, q, k] == (1 <= k <= q and ids[row, k - 1] == ids[row, q])


def test_scores_of_heads_with_known_patterns():
    ids = torch.tensor([[4, 5, 6, 4, 5, 6]])
    induction, previous, same_token = [0, 0, 0, 1, 2, 3], [0, 0, 1, 2, 3, 4], [0, 1, 2, 0, 1, 2]
    weights = F.one_hot(torch.tensor([induction, previous, same_token]), 6).float()[None, None]
    assert induction_scores(weights, ids).tolist() == [[1, 0, 0]]
    assert previous_token_scores(weights)[0].tolist() == pytest.approx([0.2, 1, 0])


def test_repeat_loss_counts_only_guesses_at_repeated_tokens_and_ignores_dropout():
    torch.manual_seed(0)
    model = GPT(GPTConfig(7, num_layers=1, d_model=8, dropout_p=0.5))
    ids = torch.tensor([[1, 2, 1, 2, 1], [3, 4, 5, 3, 4]])
    loss = repeat_loss(model, ids)
    assert model.training
    each = F.cross_entropy(model.eval()(ids[:, :-1]).mT, ids[:, 1:], reduction="none")
    assert loss == pytest.approx(each[[0, 0, 1], [2, 3, 3]].mean().item())


def test_nothing_to_average_is_refused():
    ids = torch.tensor([[1, 2, 3]])
    with pytest.raises(ValueError, match="no token is repeated"):
        induction_scores(torch.ones(1, 1, 1, 3, 3), ids)
    with pytest.raises(ValueError, match="no token is repeated"):
        repeat_loss(GPT(GPTConfig(7, num_layers=1, d_model=8)), ids)
    with pytest.raises(ValueError, match="no previous token"):
        previous_token_scores(torch.ones(1, 1, 1, 1, 1))
