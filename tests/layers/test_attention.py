import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from tutorial_lib.layers.attention import masked_softmax, scaled_dot_product_attention


def random_inputs(leading=(2,), q_len=3, k_len=5, d_k=4, d_v=7, seed=0):
    generator = torch.Generator().manual_seed(seed)
    shapes = [(q_len, d_k), (k_len, d_k), (k_len, d_v)]
    return [
        torch.randn(*leading, *shape, generator=generator, requires_grad=True) for shape in shapes
    ]


def test_scores_are_divided_by_the_root_of_the_key_width():
    keys = torch.stack([torch.ones(4), torch.zeros(4)])
    output, weights = scaled_dot_product_attention(torch.ones(1, 4), keys, torch.eye(2, 8))
    assert weights[0].tolist() == pytest.approx([0.881, 0.119], abs=1e-3)
    assert output[0, :2].tolist() == pytest.approx([0.881, 0.119], abs=1e-3)


@pytest.mark.parametrize("leading", [(), (2,), (2, 6)])
@pytest.mark.parametrize("mask", [None, torch.ones(3, 5, dtype=torch.bool).tril(1)])
def test_outputs_and_gradients_match_pytorch(leading, mask):
    inputs = random_inputs(leading)
    ours, weights = scaled_dot_product_attention(*inputs, mask)
    theirs = F.scaled_dot_product_attention(*inputs, attn_mask=mask)
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)
    torch.testing.assert_close(weights.sum(dim=-1), torch.ones(*leading, 3))
    gradients = [torch.autograd.grad(output.sin().sum(), inputs) for output in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_hidden_keys_get_exactly_zero_and_an_empty_row_stays_finite(dtype):
    inputs = random_inputs()
    mask = torch.ones(3, 5, dtype=torch.bool).tril(-1)
    output, weights = scaled_dot_product_attention(*(t.to(dtype) for t in inputs), mask)
    assert output.dtype == weights.dtype == dtype
    assert (weights[:, ~mask] == 0).all() and (weights[:, mask] > 0).all()
    assert (output[:, 0] == 0).all() and output.isfinite().all()
    assert all(g.isfinite().all() for g in torch.autograd.grad(output.sum(), inputs))


def test_a_very_low_visible_score_still_beats_a_hidden_key():
    weights = masked_softmax(torch.tensor([-1e12, 0.0]), torch.tensor([True, False]))
    assert weights.tolist() == [1.0, 0.0]


def test_half_precision_survives_dot_products_that_would_overflow():
    vectors = torch.full((2, 64), 40.0, dtype=torch.float16)
    _, weights = scaled_dot_product_attention(vectors, vectors, vectors)
    assert (weights == 0.5).all()


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (torch.ones(3, 5), "boolean"),
        (torch.ones(5, 3, dtype=torch.bool), "does not fit"),
        (torch.ones(2, 1, 1, 5, dtype=torch.bool), "does not fit"),
    ],
)
def test_a_bad_mask_is_refused(mask, cause):
    with pytest.raises(ValueError, match=cause):
        scaled_dot_product_attention(*random_inputs(), mask)


def test_dropout_zeroes_some_weights_and_scales_up_the_rest():
    q, k, v = random_inputs()
    _, whole = scaled_dot_product_attention(q, k, v)
    torch.manual_seed(0)
    output, dropped = scaled_dot_product_attention(q, k, v, dropout_p=0.5)
    assert (dropped / whole).round(decimals=4).unique().tolist() == [0.0, 2.0]
    torch.testing.assert_close(output, dropped @ v)


@given(st.lists(st.booleans(), min_size=1, max_size=8).filter(any), st.integers(0, 1000))
def test_hiding_keys_equals_leaving_them_out(visible, seed):
    mask = torch.tensor(visible)
    q, k, v = random_inputs(k_len=len(mask), seed=seed)
    hidden, _ = scaled_dot_product_attention(q, k, v, mask)
    left_out, _ = scaled_dot_product_attention(q, k[:, mask], v[:, mask])
    torch.testing.assert_close(hidden, left_out)
