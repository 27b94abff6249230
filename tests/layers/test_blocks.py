from functools import partial

import pytest
import torch
from torch import nn

from tutorial_lib.layers.blocks import DecoderBlock, EncoderBlock
from tutorial_lib.layers.feed_forward import FeedForward
from tutorial_lib.layers.masks import causal_mask, padding_mask, target_mask
from tutorial_lib.layers.multi_head import MultiHeadAttention
from tutorial_lib.layers.residual import Residual

D_MODEL, NUM_HEADS, D_FF = 12, 2, 20
SRC = torch.tensor([[4, 5, 6, 7], [4, 5, 0, 0], [4, 0, 0, 0]])
TGT = torch.tensor([[1, 5, 6, 0, 0], [1, 5, 6, 7, 8], [1, 5, 0, 0, 0]])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def make_block(kind, pre_norm=False):
    count = 1 if kind is EncoderBlock else 2
    attentions = [MultiHeadAttention(D_MODEL, NUM_HEADS) for _ in range(count)]
    return kind(*attentions, FeedForward(D_MODEL, D_FF), partial(Residual, D_MODEL, 0.0, pre_norm))


def make_twin(block, kind, pre_norm):
    """PyTorch's layer with the block's weights. Both list their parameters in the same order."""
    twin = kind(D_MODEL, NUM_HEADS, D_FF, 0.0, batch_first=True, norm_first=pre_norm)
    with torch.no_grad():
        for ours, theirs in zip(block.parameters(), twin.parameters(), strict=True):
            # Fresh norms are all alike, which would hide one used in another's place.
            theirs.copy_(ours.add_(0.1 * torch.randn_like(ours)))
    return twin


def vectors(ids):
    return torch.randn(*ids.shape, D_MODEL, requires_grad=True)


def assert_same_outputs_and_gradients(block, ours, twin, theirs, inputs):
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)
    direction = 0.1 * torch.randn_like(ours)
    torch.testing.assert_close(
        torch.autograd.grad(ours, [*inputs, *block.parameters()], direction),
        torch.autograd.grad(theirs, [*inputs, *twin.parameters()], direction),
        atol=1e-5,
        rtol=0,
    )


@pytest.mark.parametrize("pre_norm", [False, True])
@pytest.mark.parametrize("masked", [False, True])
def test_the_encoder_block_matches_pytorch(pre_norm, masked):
    block = make_block(EncoderBlock, pre_norm)
    twin = make_twin(block, nn.TransformerEncoderLayer, pre_norm)
    x = vectors(SRC)
    ours = block(x, padding_mask(SRC)) if masked else block(x)
    theirs = twin(x, src_key_padding_mask=(SRC == 0) if masked else None)
    assert_same_outputs_and_gradients(block, ours, twin, theirs, [x])


@pytest.mark.parametrize("pre_norm", [False, True])
def test_the_decoder_block_matches_pytorch(pre_norm):
    block = make_block(DecoderBlock, pre_norm)
    twin = make_twin(block, nn.TransformerDecoderLayer, pre_norm)
    x, memory = vectors(TGT), vectors(SRC)
    ours = block(x, memory, target_mask(TGT), padding_mask(SRC))
    theirs = twin(
        x,
        memory,
        tgt_mask=~causal_mask(TGT.shape[1])[0],
        tgt_key_padding_mask=(TGT == 0),
        memory_key_padding_mask=(SRC == 0),
    )
    assert_same_outputs_and_gradients(block, ours, twin, theirs, [x, memory])


class RecordingCache:
    def __init__(self):
        self.layers = []

    def extend(self, layer, k, v):
        self.layers.append(layer)
        return k, v


def test_every_attention_is_handed_the_cache():
    encoder, decoder, cache = make_block(EncoderBlock), make_block(DecoderBlock), RecordingCache()
    memory = encoder(vectors(SRC), padding_mask(SRC), cache)
    decoder(vectors(TGT), memory, target_mask(TGT), padding_mask(SRC), cache)
    assert cache.layers == [encoder.attention, decoder.attention, decoder.cross_attention]


def test_swapped_masks_are_refused():
    block = make_block(DecoderBlock)
    with pytest.raises(ValueError, match="does not fit"):
        block(vectors(TGT), vectors(SRC), padding_mask(SRC), target_mask(TGT))
