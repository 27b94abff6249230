"""Causality and padding invariance of masked attention, over many sizes and paddings."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from tutorial_lib.layers.masks import causal_mask, padding_mask, target_mask
from tutorial_lib.layers.multi_head import MultiHeadAttention

D_MODEL = 12
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=40)
heads = st.sampled_from([1, 2, 3, 12])
padded_rows = st.lists(st.integers(0, 3), min_size=1, max_size=9).filter(any)


@seeded
@given(heads, st.integers(1, 6), st.integers(1, 6), st.booleans())
def test_later_tokens_never_change_earlier_outputs(num_heads, earlier, later, training):
    torch.manual_seed(0)
    layer = MultiHeadAttention(D_MODEL, num_heads, dropout_p=0.2).train(training)
    x = torch.randn(2, earlier + later, D_MODEL)
    changed = torch.cat([x[:, :earlier], 10 * torch.randn(2, later, D_MODEL)], dim=1)

    def run(inputs):
        torch.manual_seed(1)  # the same dropout for both
        return layer(inputs, mask=causal_mask(earlier + later))[0]

    before, after = run(x), run(changed)
    assert torch.equal(before[:, :earlier], after[:, :earlier])
    assert not torch.equal(before, after)


@seeded
@given(heads, padded_rows)
def test_padding_anywhere_never_changes_real_outputs(num_heads, row):
    torch.manual_seed(0)
    layer, embeddings = MultiHeadAttention(D_MODEL, num_heads), torch.randn(4, D_MODEL)
    ids = torch.tensor([row, [1] * len(row)])
    real = ids[0] != 0
    x, alone, reader = embeddings[ids], embeddings[ids[:1, real]], torch.randn(2, 5, D_MODEL)

    assert_close(layer(x, mask=padding_mask(ids))[0][:1, real], layer(alone)[0])
    causal_alone = layer(alone, mask=causal_mask(alone.shape[1]))[0]
    assert_close(layer(x, mask=target_mask(ids))[0][:1, real], causal_alone)
    assert_close(layer(reader, x, padding_mask(ids))[0][:1], layer(reader[:1], alone)[0])
