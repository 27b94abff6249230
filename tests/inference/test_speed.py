import copy

import pytest
import torch

from tutorial_lib import GPT, GPTConfig, generate
from tutorial_lib.inference.speed import prepare_for_generation
from tutorial_lib.layers.cache import KeyValueCache
from tutorial_lib.models.modern import ModernConfig, ModernGPT
from tutorial_lib.training.variants import remove_residuals, remove_scaling, use_post_norm

SIZES = {"vocab_size": 11, "context_length": 7, "num_layers": 2, "num_heads": 3, "d_model": 12}


@pytest.mark.parametrize(
    "kind", ["plain", "modern", use_post_norm, remove_scaling, remove_residuals]
)
def test_a_prepared_model_gives_the_same_logits_and_text(kind):
    torch.manual_seed(0)
    model = ModernGPT(ModernConfig(**SIZES)) if kind == "modern" else GPT(GPTConfig(**SIZES))
    if callable(kind):
        kind(model)
    for parameter in model.eval().parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    prepared, ids = copy.deepcopy(model), torch.randint(11, (2, 7))
    prepare_for_generation(prepared)
    assert (type(prepared.blocks[0]) is not type(model.blocks[0])) == (kind == "plain")
    cache = KeyValueCache()
    in_pieces = torch.cat([prepared(piece, cache) for piece in ids.split([3, 1, 3], dim=1)], dim=1)
    torch.testing.assert_close(in_pieces, model(ids), atol=1e-5, rtol=1e-5)
    assert torch.equal(generate(prepared, ids[:, :2], 9, 0), generate(model, ids[:, :2], 9, 0))
