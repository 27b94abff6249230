import pytest
import torch
from torch import nn

from tutorial_lib.models.modes import evaluating


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(3, 40), nn.Sequential(nn.Dropout(0.5)))


def modes(model):
    return [module.training for module in model.modules()]


def test_dropout_and_gradients_are_off_inside(model):
    x = torch.ones(2, 3)
    with evaluating(model):
        output = model(x)
    assert torch.equal(output, model[0](x))
    assert not output.requires_grad
    assert torch.is_grad_enabled()


@pytest.mark.parametrize("outer", [True, False])
@pytest.mark.parametrize("inner", [True, False])
def test_each_module_gets_its_own_mode_back(model, outer, inner):
    model.train(outer)
    model[1].train(inner)
    before = modes(model)
    with evaluating(model):
        assert not any(modes(model))
    assert modes(model) == before


def test_an_error_still_restores_the_mode(model):
    with pytest.raises(KeyError), evaluating(model):
        raise KeyError
    assert all(modes(model))
    assert torch.is_grad_enabled()


def test_leaving_an_inner_block_does_not_end_the_outer_one(model):
    with evaluating(model):
        with evaluating(model):
            pass
        assert not any(modes(model))
    assert all(modes(model))
