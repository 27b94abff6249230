import pytest
import torch

from tutorial_lib.layers.cache import KeyValueCache
from tutorial_lib.layers.fused import use_fused_kernels
from tutorial_lib.layers.masks import padding_mask
from tutorial_lib.models.translator import Translator, TranslatorConfig

SRC = torch.tensor([[5, 6, 7, 2], [8, 2, 0, 0]])
TGT = torch.tensor([[1, 9, 4, 3, 10], [1, 3, 3, 7, 6]])


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Translator(TranslatorConfig(11, 2, 12, 3, 20, 8)).eval()


def test_one_table_serves_both_inputs_and_the_head(model):
    assert [p.shape for p in model.parameters()].count((11, 12)) == 1
    assert model.head.weight is model.tgt_embedding.tokens.weight


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("cached", [False, True])
def test_token_by_token_gives_the_logits_of_one_pass(model, cached, fused):
    whole = model(SRC, TGT)
    if fused:
        use_fused_kernels(model)
    cache, memory = KeyValueCache() if cached else None, model.encode(SRC)
    for length in range(1, 6):
        logits = model.next_logits(TGT[:, :length], memory, padding_mask(SRC), cache)
        torch.testing.assert_close(logits, whole[:, length - 1], atol=1e-5, rtol=0)


def test_the_memory_enters_the_cache_once(model):
    cache, memory = KeyValueCache(), model.encode(SRC)
    for length in range(1, 4):
        model.next_logits(TGT[:, :length], memory, padding_mask(SRC), cache)
    keys, _ = cache.layers[model.decoder.blocks[0].cross_attention]
    assert (cache.length, keys.shape[2]) == (3, 4)


def test_a_cache_that_is_out_of_step_is_refused(model):
    with pytest.raises(ValueError, match="does not fit"):
        model.next_logits(TGT, model.encode(SRC), padding_mask(SRC), KeyValueCache())
