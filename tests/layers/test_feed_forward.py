import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tutorial_lib.layers.feed_forward import FeedForward


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_two_relus_can_make_an_absolute_value():
    layer = FeedForward(1, 2)
    layer.expand.load_state_dict({"weight": torch.tensor([[1.0], [-1.0]]), "bias": torch.zeros(2)})
    layer.output.load_state_dict({"weight": torch.ones(1, 2), "bias": torch.zeros(1)})
    assert layer(torch.tensor([[-3.0], [0.0], [2.0]])).tolist() == [[3], [0], [2]]


@pytest.mark.parametrize(("function", "module"), [(torch.relu, nn.ReLU), (F.gelu, nn.GELU)])
def test_outputs_and_gradients_match_pytorch(function, module):
    ours = FeedForward(4, 7, function)
    theirs = nn.Sequential(nn.Linear(4, 7), module(), nn.Linear(7, 4))
    ours.expand.load_state_dict(theirs[0].state_dict())
    ours.output.load_state_dict(theirs[2].state_dict())
    x, upstream = torch.randn(2, 3, 4, requires_grad=True), torch.randn(2, 3, 4)

    def results(layer):
        output = layer(x)
        return output, *torch.autograd.grad(output, [x, *layer.parameters()], upstream)

    torch.testing.assert_close(results(ours), results(theirs), atol=1e-5, rtol=0)


def test_tokens_do_not_mix():
    layer, x = FeedForward(4, 7), torch.randn(2, 3, 4)
    torch.testing.assert_close(layer(x)[1, 2], layer(x[1, 2]))
