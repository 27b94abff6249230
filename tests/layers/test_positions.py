import math

import pytest
import torch

from tutorial_lib.layers.multi_head import MultiHeadAttention
from tutorial_lib.layers.positions import LearnedPositions, SinusoidalPositions, sinusoids

both_kinds = pytest.mark.parametrize("kind", [SinusoidalPositions, LearnedPositions])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_an_odd_width_ends_with_a_sine():
    assert sinusoids(3, 5)[0].tolist() == [0, 1, 0, 1, 0]


@pytest.mark.parametrize("d_model", [1, 5, 8])
def test_sinusoids_follow_the_formula_of_the_paper(d_model):
    def entry(position, column):
        pair, is_odd = divmod(column, 2)
        angle = position / 10_000 ** (2 * pair / d_model)
        return math.cos(angle) if is_odd else math.sin(angle)

    expected = torch.tensor([[entry(p, column) for column in range(d_model)] for p in range(30)])
    torch.testing.assert_close(sinusoids(30, d_model), expected, atol=1e-5, rtol=0)


def test_the_dot_product_of_two_rows_depends_only_on_their_distance():
    table = sinusoids(20, 16)
    likeness = table @ table.T
    torch.testing.assert_close(likeness[1:, 1:], likeness[:-1, :-1])
    assert likeness[0, 0] > likeness[0, 1] > likeness[0, 2]


@both_kinds
@pytest.mark.parametrize("start", [0, 2, 5])
def test_every_sequence_gets_the_rows_from_start_on(kind, start):
    positions, x = kind(8, 4), torch.randn(2, 3, 4)
    before = x.clone()
    expected = torch.stack([x[:, i] + positions.table[start + i] for i in range(3)], dim=1)
    assert torch.equal(positions(x, start), expected)
    assert torch.equal(x, before)


@both_kinds
@pytest.mark.parametrize(("seq", "start"), [(9, 0), (2, 7), (1, 8)])
def test_too_long_a_sequence_is_refused_with_both_numbers(kind, seq, start):
    with pytest.raises(ValueError, match="9 tokens.*limit of 8"):
        kind(8, 4)(torch.zeros(1, seq, 4), start)


@both_kinds
def test_attention_notices_a_shuffle_only_with_positions(kind):
    attention, positions = MultiHeadAttention(8, 2), kind(6, 8)
    x, order = torch.randn(1, 5, 8), [3, 0, 4, 1, 2]
    torch.testing.assert_close(attention(x)[0][:, order], attention(x[:, order])[0])
    change = attention(positions(x))[0][:, order] - attention(positions(x[:, order]))[0]
    assert change.abs().max() > 1e-4


def test_sinusoids_are_neither_trained_nor_saved_but_follow_the_module():
    positions = SinusoidalPositions(8, 4)
    assert not list(positions.parameters()) and not positions.state_dict()
    assert positions.double().table.dtype == torch.float64


def test_learned_positions_start_small():
    assert LearnedPositions(64, 32).table.std().item() == pytest.approx(0.02, rel=0.1)


def test_only_the_rows_in_use_get_a_gradient():
    positions = LearnedPositions(5, 4)
    positions(torch.zeros(3, 2, 4), start=1).sum().backward()
    assert positions.table.grad[:, 0].tolist() == [0, 3, 3, 0, 0]
