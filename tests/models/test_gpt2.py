import math

import pytest
import torch
from safetensors.torch import load_file

from tutorial_lib.models._architectures import config_from, describe_config
from tutorial_lib.models.gpt2 import GPT2, GPT2Config, copy_gpt2_weights, gpt2_name


@pytest.fixture
def stored(gpt2_folder):
    return load_file(gpt2_folder / "model.safetensors")


@pytest.fixture
def model():
    return GPT2(GPT2Config(263, context_length=16, num_layers=2, num_heads=3, d_model=12))


def test_every_block_uses_the_tanh_form_of_gelu(model):
    x = torch.linspace(-4, 4, 50)
    expected = 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    for block in model.blocks:
        torch.testing.assert_close(block.feed_forward.activation(x), expected)


def test_names_are_translated():
    assert gpt2_name("blocks.11.around_feed_forward.norm.bias") == "h.11.ln_2.bias"
    assert gpt2_name("blocks.0.feed_forward.output.weight") == "h.0.mlp.c_proj.weight"
    assert gpt2_name("positions.table") == "wpe.weight"


def test_a_square_linear_weight_is_transposed_and_the_tables_are_not(model, stored):
    copy_gpt2_weights(model, stored)
    assert torch.equal(model.blocks[1].attention.output.weight, stored["h.1.attn.c_proj.weight"].T)
    assert torch.equal(model.positions.table, stored["wpe.weight"])
    assert torch.equal(model.head.weight, stored["wte.weight"])


def test_a_missing_weight_is_refused(model, stored):
    del stored["h.1.ln_2.bias"]
    with pytest.raises(ValueError, match="h.1.ln_2.bias is missing"):
        copy_gpt2_weights(model, stored)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("h.2.ln_1.bias", "no place for the weight h.2"), ("ln_f.bias", r"\(1,\), not \(12,\)")],
)
def test_a_spare_weight_or_one_that_would_broadcast_is_refused(model, stored, name, cause):
    with pytest.raises(ValueError, match=cause):
        copy_gpt2_weights(model, stored | {name: torch.zeros(1)})


def test_a_checkpoint_can_describe_the_config(model):
    assert config_from(describe_config(model.config)) == model.config
