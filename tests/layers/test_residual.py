import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tutorial_lib.layers.residual import Residual

both_orders = pytest.mark.parametrize("pre_norm", [False, True])


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(2, 3, 8, requires_grad=True)


@both_orders
def test_two_residuals_wire_up_pytorchs_encoder_layer(x, pre_norm):
    layer = nn.TransformerEncoderLayer(8, 4, 12, 0.0, batch_first=True, norm_first=pre_norm)
    first, second = Residual(8, pre_norm=pre_norm), Residual(8, pre_norm=pre_norm)
    for residual, norm in [(first, layer.norm1), (second, layer.norm2)]:
        nn.init.uniform_(norm.weight, 0.5, 1.5)
        nn.init.normal_(norm.bias, std=0.3)
        residual.norm.load_state_dict(norm.state_dict())
    ours = first(x, lambda x: layer.self_attn(x, x, x)[0])
    ours = second(ours, lambda x: layer.linear2(layer.linear1(x).relu()))
    upstream = torch.randn_like(x)

    def results(output, *norms):
        parameters = [parameter for norm in norms for parameter in norm.parameters()]
        return output, *torch.autograd.grad(output, [x, *parameters], upstream)

    expected = results(layer(x), layer.norm1, layer.norm2)
    torch.testing.assert_close(results(ours, first.norm, second.norm), expected, atol=1e-5, rtol=0)


def test_pre_norm_leaves_the_stream_untouched(x):
    assert torch.equal(Residual(8, pre_norm=True)(x, torch.zeros_like), x)


def test_the_default_is_post_norm_which_rescales_the_stream(x):
    torch.testing.assert_close(Residual(8)(x, torch.zeros_like), F.layer_norm(x, [8]))


@both_orders
def test_dropout_thins_the_correction_only_and_only_in_training(x, pre_norm):
    residual = Residual(8, dropout_p=0.5, pre_norm=pre_norm)
    residual.norm = nn.Identity()
    assert set((residual(x, torch.ones_like) - x).round().flatten().tolist()) == {0, 2}
    assert torch.equal(residual.eval()(x, torch.ones_like), x + 1)
