import copy

import pytest
import torch

from tutorial_lib.inference.inspection import capture, logit_lens, without_heads
from tutorial_lib.layers.fused import use_fused_kernels
from tutorial_lib.layers.masks import causal_mask
from tutorial_lib.models.gpt import GPT, GPTConfig
from tutorial_lib.models.modern import ModernConfig, ModernGPT

IDS = torch.tensor([[1, 2, 3, 1, 2], [6, 5, 4, 0, 6]])
SIZES = {"vocab_size": 7, "num_layers": 3, "num_heads": 4, "d_model": 24, "dropout_p": 0.5}


@pytest.fixture(params=[(GPT, GPTConfig), (ModernGPT, ModernConfig)], ids=["plain", "modern"])
def model(request):
    torch.manual_seed(0)
    build, config = request.param
    model = build(config(**SIZES))
    for parameter in model.parameters():  # at a zero start, no head would matter
        torch.nn.init.normal_(parameter, std=0.3)
    return model.eval()


def has_hooks(model):
    return any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


def test_capture_holds_what_each_block_computes(model):
    inside, mask = capture(model, IDS), causal_mask(5)
    assert inside.weights.shape == (3, 2, 4, 5, 5)
    assert inside.stream.shape == (4, 2, 5, 24)
    torch.testing.assert_close(inside.logits, model(IDS))
    for i, block in enumerate(model.blocks):
        _, weights = block.attention(block.around_attention.norm(inside.stream[i]), mask=mask)
        torch.testing.assert_close(inside.weights[i], weights)
        torch.testing.assert_close(inside.stream[i + 1], block(inside.stream[i], mask))


def test_capture_ignores_dropout_and_leaves_the_model_as_it_was(model):
    expected = model(IDS)
    inside = capture(model.train(), IDS)
    torch.testing.assert_close(inside.logits, expected)
    assert model.training and not has_hooks(model) and not inside.stream.requires_grad


def test_a_failed_capture_leaves_no_hook(model):
    with pytest.raises(ValueError, match="outside the vocabulary"):
        capture(model, IDS + 7)
    assert not has_hooks(model)


def test_fused_attention_is_refused_by_name(model):
    use_fused_kernels(model)
    with pytest.raises(ValueError, match="use_fused_kernels"):
        capture(model, IDS)


def test_the_lens_gives_the_logits_of_the_model_cut_short(model):
    lens = logit_lens(model, capture(model, IDS).stream)
    for depth in (3, 2, 1, 0):
        model.blocks = model.blocks[:depth]
        torch.testing.assert_close(lens[depth], model(IDS))


@pytest.mark.parametrize("fused", [False, True])
def test_removing_heads_equals_zeroing_their_output_columns(model, fused):
    if fused:
        use_fused_kernels(model)
    heads, edited, before = [(0, 1), (0, 3), (2, 0)], copy.deepcopy(model), model(IDS)
    for layer, head in heads:
        edited.blocks[layer].attention.output.weight.data[:, 6 * head : 6 * head + 6] = 0
    with without_heads(model, iter(heads)):
        torch.testing.assert_close(model(IDS), edited(IDS))
        assert not torch.allclose(model(IDS), before)
    assert torch.equal(model(IDS), before)


@pytest.mark.parametrize("head", [(3, 0), (0, 4), (-1, 0), (0, -1), (0, 0.5)])
def test_a_head_that_does_not_exist_is_refused(model, head):
    refused = pytest.raises(ValueError, match="in 3 layers of 4 heads")
    with refused, without_heads(model, [(0, 0), head]):
        pass
    assert not has_hooks(model)


def test_heads_come_back_after_an_error(model):
    with pytest.raises(KeyError), without_heads(model, [(1, 1)]):
        raise KeyError
    assert not has_hooks(model)
