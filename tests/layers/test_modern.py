import pytest
import torch
import torch.nn.functional as F

from tutorial_lib.layers.modern import ModernAttention, RMSNorm, rms_normalise, squared_relu
from tutorial_lib.layers.multi_head import MultiHeadAttention


def test_rms_norm_equals_pytorchs_in_outputs_and_gradients():
    torch.manual_seed(0)
    x, direction = (3 + torch.randn(2, 5, 8)).requires_grad_(), torch.randn(2, 5, 8)
    outputs = RMSNorm()(x), F.rms_norm(x, [8], eps=1e-6)
    ours, theirs = ((y, torch.autograd.grad(y, x, direction)) for y in outputs)
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


def test_rms_norm_of_zeros_is_zero_with_finite_gradients():
    x = torch.zeros(4, requires_grad=True)
    output = rms_normalise(x)
    assert not output.any()
    assert torch.autograd.grad(output.sum(), x)[0].isfinite().all()


def test_squared_relu_and_its_slope():
    x = torch.tensor([-2.0, 0.0, 0.5, 3.0], requires_grad=True)
    assert squared_relu(x).tolist() == [0, 0, 0.25, 9]
    assert torch.autograd.grad(squared_relu(x).sum(), x)[0].tolist() == [0, 0, 1, 6]


def test_with_both_additions_off_it_is_plain_attention():
    torch.manual_seed(0)
    plain, x = MultiHeadAttention(12, 3), torch.randn(2, 5, 12)
    modern = ModernAttention(12, 3, 8, rotary=False, qk_norm=False)
    modern.load_state_dict(plain.state_dict())
    torch.testing.assert_close(modern(x), plain(x))


@pytest.mark.parametrize("qk_norm", [False, True])
def test_only_query_key_norm_ignores_the_size_of_queries_and_keys(qk_norm):
    torch.manual_seed(0)
    layer, (q, k, v) = ModernAttention(12, 3, 8, qk_norm=qk_norm), torch.randn(3, 2, 3, 5, 4)
    small, large = (layer.calculate_attention(s * q, s * k, v)[0] for s in (1, 50))
    assert torch.allclose(small, large, atol=1e-4) == qk_norm


@pytest.mark.parametrize("rotary", [False, True])
def test_only_rotary_attention_notices_order(rotary):
    torch.manual_seed(0)
    layer, x, order = ModernAttention(12, 3, 8, rotary), torch.randn(2, 5, 12), [0, 3, 2, 1, 4]
    assert torch.allclose(layer(x)[0][:, order], layer(x[:, order])[0], atol=1e-5) != rotary


def test_hidden_tokens_in_front_change_nothing():
    torch.manual_seed(0)
    layer, x = ModernAttention(12, 3, 8), torch.randn(2, 8, 12)
    mask = (torch.arange(8) >= 3).reshape(1, 1, 1, 8)
    torch.testing.assert_close(layer(x, mask=mask)[0][:, 3:], layer(x[:, 3:])[0])


def test_more_tokens_than_the_table_has_rows_are_refused():
    with pytest.raises(ValueError, match="9 tokens.*8"):
        ModernAttention(12, 3, 8)(torch.zeros(1, 9, 12))
