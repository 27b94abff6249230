import copy

import pytest
import torch
from torch import nn

from tutorial_lib.layers.attention import scaled_dot_product_attention
from tutorial_lib.layers.fused import fused_attention, use_fused_kernels
from tutorial_lib.layers.multi_head import MultiHeadAttention
from tutorial_lib.layers.norm import LayerNorm
from tutorial_lib.models.gpt import GPT, GPTConfig
from tutorial_lib.models.transformer import Transformer


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-5)


def attention_inputs(leading=(2, 3), d_v=4):
    torch.manual_seed(0)
    shapes = [(5, 4), (7, 4), (7, d_v)]
    return [torch.randn(*leading, *shape, requires_grad=True) for shape in shapes]


def output_and_gradients(attend, inputs, mask):
    output, _ = attend(*inputs, mask)
    direction = torch.linspace(-1, 1, output.numel()).reshape(output.shape)
    return output, torch.autograd.grad(output, inputs, direction)


@pytest.mark.parametrize("d_v", [4, 6])
@pytest.mark.parametrize("mask_shape", [None, (7,), (5, 7), (1, 5, 7), (2, 1, 1, 7), (2, 1, 5, 1)])
def test_outputs_and_gradients_equal_the_hand_written_attention(mask_shape, d_v):
    inputs = attention_inputs(d_v=d_v)
    mask = None if mask_shape is None else torch.rand(mask_shape) < 0.6
    assert_close(
        output_and_gradients(fused_attention, inputs, mask),
        output_and_gradients(scaled_dot_product_attention, inputs, mask),
    )


@pytest.mark.parametrize("leading", [(), (2,), (2, 3)])
def test_a_query_with_nothing_to_read_gets_zeros_and_the_same_gradients(leading):
    inputs, mask = attention_inputs(leading), torch.ones(5, 7, dtype=torch.bool).tril(-1)
    output, gradients = output_and_gradients(fused_attention, inputs, mask)
    assert not output[..., 0, :].any()
    assert_close(
        (output, gradients), output_and_gradients(scaled_dot_product_attention, inputs, mask)
    )


def test_dropout_is_passed_on_and_no_weights_come_back():
    inputs = attention_inputs()
    output, weights = fused_attention(*inputs)
    assert weights.numel() == 0
    assert not torch.allclose(fused_attention(*inputs, dropout_p=0.5)[0], output)


@pytest.mark.parametrize(
    ("mask", "cause"), [(torch.ones(5, 7), "boolean"), (torch.ones(7, 5) > 0, "does not fit")]
)
def test_bad_masks_are_refused(mask, cause):
    with pytest.raises(ValueError, match=cause):
        fused_attention(*attention_inputs(), mask)


@pytest.mark.parametrize(
    ("build", "inputs"),
    [
        (lambda: GPT(GPTConfig(11, 8, 2, 3, 12)), [[[1, 5, 2, 9, 0], [3, 3, 7, 1, 4]]]),
        (
            lambda: Transformer(11, 11, 2, 12, 3, 20, 8, 0.0),
            [[[4, 5], [0, 0]], [[5, 6, 0], [1, 2, 3]]],
        ),
    ],
    ids=["gpt", "encoder-decoder with an empty source"],
)
def test_a_fused_model_has_the_same_logits_and_gradients(build, inputs):
    torch.manual_seed(0)
    plain = build()
    for parameter in plain.parameters():
        nn.init.normal_(parameter, std=0.3)
    fused = copy.deepcopy(plain)
    use_fused_kernels(fused)
    results = []
    for model in plain, fused:
        logits = model(*map(torch.tensor, inputs))
        logits.square().mean().backward()
        results.append((logits, {name: p.grad for name, p in model.named_parameters()}))
    assert_close(*results)


def test_every_layer_is_switched_and_keeps_its_parameters_and_mode():
    model = GPT(GPTConfig(11, 8, 2, 3, 12)).eval()
    model.final_norm.eps = 0.5
    before = [(name, id(parameter)) for name, parameter in model.named_parameters()]
    use_fused_kernels(model)
    modules = list(model.modules())
    assert [(name, id(parameter)) for name, parameter in model.named_parameters()] == before
    assert not any(module.training or isinstance(module, LayerNorm) for module in modules)
    assert {m.attend for m in modules if isinstance(m, MultiHeadAttention)} == {fused_attention}
    assert model.final_norm.eps == 0.5
