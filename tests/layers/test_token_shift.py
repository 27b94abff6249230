import pytest
import torch
from torch import nn

from tutorial_lib.layers.blocks import EncoderBlock
from tutorial_lib.layers.cache import KeyValueCache
from tutorial_lib.layers.feed_forward import FeedForward
from tutorial_lib.layers.multi_head import MultiHeadAttention
from tutorial_lib.layers.residual import Residual
from tutorial_lib.layers.token_shift import ShiftingBlock, shift_tokens


@pytest.mark.parametrize(
    ("x", "expected"),
    [
        (
            [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 11, 12]],
            [[1, 2, 0, 0], [5, 6, 3, 4], [9, 10, 7, 8]],
        ),
        ([[1, 2, 3], [4, 5, 6]], [[1, 2, 0], [4, 5, 3]]),
        ([[1, 2]], [[1, 0]]),
    ],
    ids=["even width", "odd width", "one token"],
)
def test_the_second_half_comes_from_the_token_before(x, expected):
    assert shift_tokens(torch.tensor([x]), nn.Identity()).tolist() == [expected]


@pytest.mark.parametrize("lengths", [[3, 1, 3], [1] * 7, [7]])
def test_pieces_through_a_cache_equal_one_pass(lengths):
    x, layer, cache = torch.arange(1.0, 85).reshape(2, 7, 6), nn.Identity(), KeyValueCache()
    pieces = [shift_tokens(piece, layer, cache) for piece in x.split(lengths, dim=1)]
    assert torch.equal(torch.cat(pieces, dim=1), shift_tokens(x, layer))


@pytest.mark.parametrize(("block_type", "reached"), [(EncoderBlock, [2]), (ShiftingBlock, [2, 3])])
def test_without_attention_a_token_reaches_only_the_next(block_type, reached):
    torch.manual_seed(0)
    block = block_type(
        MultiHeadAttention(8, 2), FeedForward(8, 20), lambda: Residual(8, pre_norm=True)
    )
    x, itself = torch.randn(1, 6, 8), torch.eye(6, dtype=torch.bool)[None]
    edited = x.clone()
    edited[0, 2] = torch.randn(8)
    changed = (block(x, itself) != block(edited, itself)).any(dim=-1)[0]
    assert changed.nonzero().flatten().tolist() == reached
