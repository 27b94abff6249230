import math
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from tutorial_lib.models.gpt import GPT, GPTConfig, count_parameters, gpt_block

TINY = GPTConfig(vocab_size=11, context_length=8, num_layers=2, num_heads=3, d_model=12)
PYTORCH_NAMES = {
    "around_attention.norm.": "norm1.",
    "attention.qkv.": "self_attn.in_proj_",
    "attention.output.": "self_attn.out_proj.",
    "around_feed_forward.norm.": "norm2.",
    "feed_forward.expand.": "linear1.",
    "feed_forward.output.": "linear2.",
}
quick = settings(derandomize=True, deadline=None, database=None, max_examples=20)
texts = st.lists(st.integers(0, TINY.vocab_size - 1), min_size=1, max_size=TINY.context_length)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def roughened(module):
    """Fresh weights are so small, and biases and norms so plain, that a miswiring could hide."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(0.2 * torch.randn_like(parameter))
    return module


def pytorch_layer():
    return nn.TransformerEncoderLayer(12, 3, 48, 0.0, "gelu", batch_first=True, norm_first=True)


def paired(block, layer):
    return [
        (block.get_parameter(ours + kind), layer.get_parameter(theirs + kind))
        for ours, theirs in PYTORCH_NAMES.items()
        for kind in ("weight", "bias")
    ]


def copy_to_pytorch(pairs):
    with torch.no_grad():
        for ours, theirs in pairs:
            theirs.copy_(ours)


def assert_same_outputs_and_gradients(ours, theirs, pairs):
    upstream = torch.randn_like(ours) / math.sqrt(ours.numel())
    our_leaves, their_leaves = zip(*pairs, strict=True)
    torch.testing.assert_close(
        (ours, *torch.autograd.grad(ours, our_leaves, upstream)),
        (theirs, *torch.autograd.grad(theirs, their_leaves, upstream)),
        atol=1e-5,
        rtol=0,
    )


def future(seq):
    return torch.ones(seq, seq, dtype=torch.bool).triu(diagonal=1)


def test_the_block_matches_pytorch():
    block, layer = roughened(gpt_block(TINY)), pytorch_layer()
    pairs = paired(block, layer)
    assert len(pairs) == len(list(block.parameters()))
    copy_to_pytorch(pairs)
    x = torch.randn(2, 5, 12, requires_grad=True)
    ours, theirs = block(x, ~future(5)[None]), layer(x, future(5))
    assert_same_outputs_and_gradients(ours, theirs, [(x, x), *pairs])


@pytest.mark.parametrize("tied", [False, True])
def test_the_whole_stack_matches_pytorch(tied):
    model = roughened(GPT(replace(TINY, tie_embeddings=tied)))
    stack = nn.TransformerEncoder(pytorch_layer(), 2, nn.LayerNorm(12), enable_nested_tensor=False)
    pairs = list(zip(model.final_norm.parameters(), stack.norm.parameters(), strict=True))
    for block, layer in zip(model.blocks, stack.layers, strict=True):
        pairs += paired(block, layer)
    copy_to_pytorch(pairs)
    ids = torch.randint(11, (2, 5))
    tokens, positions, head = ends = model.tokens.weight, model.positions.table, model.head.weight
    theirs = stack(tokens[ids] + positions[:5], future(5)) @ head.T
    assert_same_outputs_and_gradients(model(ids), theirs, [*pairs, *((end, end) for end in ends)])


@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
@quick
@given(text=texts, data=st.data(), positions=st.booleans())
def test_a_changed_token_changes_no_earlier_logit(training, text, data, positions):
    torch.manual_seed(0)
    model = roughened(GPT(replace(TINY, dropout_p=0.2, positions=positions))).train(training)
    place = data.draw(st.integers(0, len(text) - 1))
    edited = list(text)
    edited[place] = (text[place] + data.draw(st.integers(1, 10))) % 11

    def logits(text):
        torch.manual_seed(1)  # the same dropout in both runs
        with torch.set_grad_enabled(training):
            return model(torch.tensor([text]))[0]

    before, after = logits(text), logits(edited)
    assert torch.equal(before[:place], after[:place])
    assert not torch.equal(before[place], after[place])


@pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
def test_gradients_reach_every_earlier_token_and_no_later_one(training):
    model = roughened(GPT(replace(TINY, dropout_p=0.1))).train(training)
    logits = model(torch.randint(11, (4, 8)))
    for row in range(8):
        total = logits[:, row].sum()
        (gradient,) = torch.autograd.grad(total, model.positions.table, retain_graph=True)
        assert gradient.any(dim=-1).tolist() == [place <= row for place in range(8)]


@quick
@given(batch=st.lists(texts, min_size=1, max_size=3), pad_id=st.integers(0, 10))
def test_right_padding_and_neighbours_in_the_batch_change_nothing(batch, pad_id):
    torch.manual_seed(0)
    model = roughened(GPT(TINY))
    together = model(torch.tensor([text + [pad_id] * (8 - len(text)) for text in batch]))
    for text, logits in zip(batch, together, strict=True):
        alone = model(torch.tensor([text]))[0]
        torch.testing.assert_close(logits[: len(text)], alone, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, 818_176),
        ({"num_heads": 8}, 818_176),
        ({"tie_embeddings": True}, 818_176 - 65 * 128),
        ({"positions": False}, 818_176 - 64 * 128),
        ({"d_ff": 511}, 818_176 - 4 * (2 * 128 + 1)),
    ],
)
def test_parameter_counts(changes, expected):
    assert count_parameters(GPT(GPTConfig(vocab_size=65, **changes))) == expected


@pytest.mark.parametrize("tied", [False, True])
def test_the_first_loss_is_that_of_a_uniform_guess(tied):
    model, text = GPT(GPTConfig(vocab_size=65, tie_embeddings=tied)), torch.randint(65, (4, 65))
    loss = F.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())
    assert loss.item() == pytest.approx(math.log(65), abs=0.1)
    assert (model.head.weight is model.tokens.weight) == tied


def test_weights_start_small_and_smaller_where_they_write_to_the_stream():
    for name, parameter in GPT(GPTConfig(65, num_layers=2, d_model=64)).named_parameters():
        if name.endswith("bias"):
            assert not parameter.any(), name
        elif "norm" in name:
            assert (parameter == 1).all(), name
        else:
            expected = 0.01 if name.endswith("output.weight") else 0.02
            assert parameter.std().item() == pytest.approx(expected, rel=0.1), name


@pytest.mark.parametrize("positions", [True, False])
def test_one_block_notices_the_order_of_the_past_only_with_positions(positions):
    model = roughened(GPT(replace(TINY, num_layers=1, positions=positions)))
    first, second = model(torch.tensor([[1, 2, 3, 4], [3, 1, 2, 4]]))[:, -1]
    assert torch.allclose(first, second, atol=1e-5) != positions


def test_dropout_acts_in_train_mode_only():
    model, ids = GPT(replace(TINY, dropout_p=0.5)), torch.randint(11, (2, 5))
    assert not torch.equal(model(ids), model(ids))
    model.eval()
    assert torch.equal(model(ids), model(ids))


@pytest.mark.parametrize("positions", [True, False])
def test_too_long_a_sequence_is_refused_with_both_numbers(positions):
    with pytest.raises(ValueError, match="9 tokens.*context of 8"):
        GPT(replace(TINY, positions=positions))(torch.zeros(1, 9, dtype=torch.long))


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (torch.tensor([[0, 13]]), "13.*11"),
        (torch.tensor([[-1, 3]]), "-1.*11"),
        (torch.tensor([1, 2]), r"\(batch, seq\)"),
        (torch.zeros(1, 0, dtype=torch.long), "at least one token"),
        (torch.ones(1, 2), "float32"),
    ],
)
def test_bad_ids_are_refused(ids, message):
    with pytest.raises(ValueError, match=message):
        GPT(TINY)(ids)


@pytest.mark.parametrize(
    "field", ["vocab_size", "context_length", "num_layers", "num_heads", "d_model", "d_ff"]
)
def test_an_impossible_size_is_refused_by_name(field):
    with pytest.raises(ValueError, match=field):
        replace(TINY, **{field: 0})


def test_a_width_that_the_heads_do_not_divide_is_refused_with_both_numbers():
    with pytest.raises(ValueError, match="12.*5"):
        GPT(replace(TINY, num_heads=5))


@pytest.mark.parametrize("dropout_p", [-0.1, 1.0, math.nan])
def test_an_impossible_dropout_is_refused(dropout_p):
    with pytest.raises(ValueError, match="dropout"):
        replace(TINY, dropout_p=dropout_p)
