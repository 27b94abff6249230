import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tutorial_lib.layers.rotary import rotate, turns


def test_each_pair_turns_anticlockwise_at_its_own_speed():
    turned = rotate(torch.tensor([1.0, 0.0, 0.0, 2.0]).repeat(4, 1), turns(4, 4))
    expected = [
        [math.cos(p), math.sin(p), -2 * math.sin(p / 100), 2 * math.cos(p / 100)] for p in range(4)
    ]
    torch.testing.assert_close(turned, torch.tensor(expected))


@given(st.integers(0, 30), st.integers(0, 30), st.integers(1, 30), st.integers(1, 8))
def test_a_score_depends_only_on_the_distance(m, n, shift, pairs):
    torch.manual_seed(0)
    q, k, table = torch.randn(2 * pairs), torch.randn(2 * pairs), turns(61, 2 * pairs)
    scores = rotate(q.repeat(61, 1), table) @ rotate(k.repeat(61, 1), table).T
    torch.testing.assert_close(scores[m + shift, n + shift], scores[m, n], atol=1e-4, rtol=0)
    torch.testing.assert_close(scores[m, m], q @ k, atol=1e-4, rtol=0)
    assert scores[m].std() > 0.01


def test_lengths_are_kept_and_the_gradient_is_turned_back():
    torch.manual_seed(0)
    x, direction = torch.randn(2, 3, 5, 8, requires_grad=True), torch.randn(2, 3, 5, 8)
    turned = rotate(x, turns(5, 8))
    torch.testing.assert_close(turned.norm(dim=-1), x.norm(dim=-1))
    (gradient,) = torch.autograd.grad(turned, x, direction)
    torch.testing.assert_close(rotate(gradient, turns(5, 8)), direction)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sixteen_bit_vectors_keep_their_type(dtype):
    x = torch.linspace(-1, 1, 40).reshape(5, 8).to(dtype)
    torch.testing.assert_close(rotate(x, turns(5, 8)), rotate(x.float(), turns(5, 8)).to(dtype))


def test_an_odd_width_is_refused():
    with pytest.raises(ValueError, match="pairs.*5"):
        turns(8, 5)
