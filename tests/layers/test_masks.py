"""The masks' entries, and what they do to an attention layer."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from tutorial_lib.layers.masks import causal_mask, padding_mask, query_padding_mask, target_mask
from tutorial_lib.layers.multi_head import MultiHeadAttention

ID_MASKS = [padding_mask, query_padding_mask, target_mask]


@pytest.fixture
def layer():
    torch.manual_seed(0)
    return MultiHeadAttention(12, 3)


@pytest.fixture
def embeddings(layer):
    return torch.randn(8, 12, requires_grad=True)


def rows(table):
    return ["".join(str(int(entry)) for entry in row) for row in table]


def test_shapes_and_type():
    ids = torch.ones(2, 5, dtype=torch.int64)
    masks = [padding_mask(ids), query_padding_mask(ids), causal_mask(5), target_mask(ids)]
    assert [mask.shape for mask in masks] == [(2, 1, 1, 5), (2, 1, 5, 1), (1, 5, 5), (2, 1, 5, 5)]
    assert {mask.dtype for mask in masks} == {torch.bool}


@pytest.mark.parametrize(("row", "options"), [([5, 6, 0], {}), ([5, 0, 7], {"pad_id": 7})])
def test_true_means_may_attend(row, options):
    ids = torch.tensor([row])
    assert rows(padding_mask(ids, **options)[0, 0]) == ["110"]
    assert rows(query_padding_mask(ids, **options)[0, 0]) == ["1", "1", "0"]
    assert rows(target_mask(ids, **options)[0, 0]) == ["100", "110", "110"]


def test_a_token_reads_itself_and_its_past():
    assert rows(causal_mask(1)[0]) == ["1"]
    assert rows(causal_mask(3)[0]) == ["100", "110", "111"]


@pytest.mark.parametrize("make_mask", ID_MASKS)
def test_a_mask_is_made_on_the_device_of_its_ids(make_mask):
    assert make_mask(torch.ones(2, 3, dtype=torch.int64, device="meta")).is_meta


def test_a_sentence_of_nothing_but_padding_harms_nothing(layer, embeddings):
    ids = torch.tensor([[4, 5], [0, 0]])
    output, weights = layer(embeddings[ids], mask=padding_mask(ids))
    gradients = torch.autograd.grad(output.square().sum(), [embeddings, *layer.parameters()])
    assert all(tensor.isfinite().all() for tensor in (output, *gradients))
    assert not weights[1].any()
    assert_close(output[:1], layer(embeddings[ids[:1]])[0])


@pytest.mark.parametrize(("row", "agrees"), [([4, 5, 6, 0, 0], True), ([0, 0, 4, 5, 6], False)])
def test_masking_queries_works_only_under_right_padding(layer, embeddings, row, agrees):
    ids = torch.tensor([row])
    by_query, weights = layer(embeddings[ids], mask=query_padding_mask(ids) & causal_mask(5))
    by_key, _ = layer(embeddings[ids], mask=target_mask(ids))
    assert torch.allclose(by_query[ids != 0], by_key[ids != 0], atol=1e-5) == agrees
    assert not weights[0, :, ids[0] == 0].any()


def test_pytorchs_function_takes_our_mask_as_it_is(layer):
    mask = target_mask(torch.tensor([[1, 2, 3, 4, 5], [6, 7, 0, 0, 0]]))
    packed = torch.randn(3, 2, 3, 5, 4, requires_grad=True)
    direction = torch.randn(2, 3, 5, 4)
    ours = layer.calculate_attention(*packed, mask)[0]
    theirs = F.scaled_dot_product_attention(*packed, attn_mask=mask)
    results = [(out, torch.autograd.grad(out, packed, direction)) for out in (ours, theirs)]
    assert_close(*results, atol=1e-5, rtol=0)


def test_pytorchs_module_takes_our_masks_inverted(layer):
    reference = nn.MultiheadAttention(12, 3, batch_first=True)
    names = ["in_proj_weight", "in_proj_bias", "out_proj.weight", "out_proj.bias"]
    reference.load_state_dict(dict(zip(names, layer.parameters(), strict=True)))
    ids = torch.tensor([[1, 2, 3, 4, 5], [6, 7, 0, 0, 0]])
    x, direction = torch.randn(2, 5, 12, requires_grad=True), torch.randn(2, 5, 12)
    ours = layer(x, mask=target_mask(ids))[0]
    theirs = reference(x, x, x, ~padding_mask(ids)[:, 0, 0], attn_mask=~causal_mask(5)[0])[0]
    results = [
        (out, torch.autograd.grad(out, [x, *module.parameters()], direction))
        for out, module in ((ours, layer), (theirs, reference))
    ]
    assert_close(*results, atol=1e-5, rtol=0)


@pytest.mark.parametrize("make_mask", ID_MASKS)
@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        (torch.tensor([1, 2]), "shape"),
        (torch.ones(2, 0, dtype=torch.int64), "at least one token"),
        (torch.ones(2, 3), "float32"),
    ],
)
def test_anything_but_a_batch_of_ids_is_refused(make_mask, ids, cause):
    with pytest.raises(ValueError, match=cause):
        make_mask(ids)


@pytest.mark.parametrize("seq", [0, -1, 2.5])
def test_an_impossible_length_is_refused(seq):
    with pytest.raises(ValueError, match="seq must be a whole number"):
        causal_mask(seq)
