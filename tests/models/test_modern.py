import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tutorial_lib.inference.sampling import generate
from tutorial_lib.layers.cache import KeyValueCache
from tutorial_lib.layers.fused import use_fused_kernels
from tutorial_lib.models.gpt import GPT, GPTConfig
from tutorial_lib.models.modern import PARTS, ModernConfig, ModernGPT
from tutorial_lib.text.loss import cross_entropy

SIZES = 11, 8, 2, 3, 12
IDS = torch.tensor([[1, 5, 2, 9, 0, 7, 7], [3, 3, 8, 1, 4, 10, 6]])

each_part_and_all = pytest.mark.parametrize(
    "parts", [*((part,) for part in PARTS), PARTS], ids=[*PARTS, "all"]
)
both_kernels = pytest.mark.parametrize("fused", [False, True], ids=["by hand", "fused"])


def build(parts, **options):
    torch.manual_seed(0)
    return ModernGPT(ModernConfig(*SIZES, parts=parts, **options))


def sensitive(parts, fused=False, **options):
    """No zero weights: a model whose logits are all 0 would pass every test here."""
    model = build(parts, **options).eval().requires_grad_(False)
    for parameter in model.parameters():
        if parameter.ndim == 2:
            nn.init.normal_(parameter, std=0.3)
    if fused:
        use_fused_kernels(model)
    return model


def assert_pieces_equal_one_pass(model, lengths):
    ids, cache = IDS[:, : sum(lengths)], KeyValueCache()
    logits = torch.cat([model(piece, cache) for piece in ids.split(lengths, dim=1)], dim=1)
    torch.testing.assert_close(logits, model(ids), atol=1e-5, rtol=1e-5)
    assert cache.length == sum(lengths)


@each_part_and_all
@both_kernels
@pytest.mark.parametrize("training", [False, True])
def test_a_token_changes_its_own_row_and_later_ones_only(parts, fused, training):
    model = sensitive(parts, fused, dropout_p=0.1).train(training)
    for position in 1, 4, 6:
        edited = IDS.clone()
        edited[:, position] = (IDS[:, position] + 1) % 11
        torch.manual_seed(0)
        before = model(IDS)
        torch.manual_seed(0)
        changed = (model(edited) != before).any(dim=-1)
        assert changed.tolist() == [[row >= position for row in range(7)]] * 2


@each_part_and_all
@both_kernels
def test_cached_equals_uncached_within_and_past_the_context(parts, fused):
    model = sensitive(parts, fused)
    assert_pieces_equal_one_pass(model, [3, 1, 3])
    for prompt in IDS[:, :2], IDS.repeat(1, 2):
        cached, uncached = (generate(model, prompt, 10, seed=0, use_cache=c) for c in (True, False))
        assert torch.equal(cached, uncached)


@given(st.sets(st.sampled_from(PARTS)), st.lists(st.integers(1, 2), min_size=2, max_size=3))
def test_cached_equals_uncached_for_any_parts_and_pieces(parts, lengths):
    assert_pieces_equal_one_pass(sensitive(tuple(parts)), lengths)


def test_with_no_parts_it_is_the_gpt():
    modern, plain = sensitive(()), GPT(GPTConfig(*SIZES))
    plain.load_state_dict(modern.state_dict())
    torch.testing.assert_close(modern(IDS), plain(IDS))


@pytest.mark.parametrize("part", ["rotary", "rms-norm", "qk-norm", "squared-relu", "token-shift"])
def test_a_part_changes_what_the_same_weights_compute(part):
    plain, changed = sensitive((), positions=False), build((part,), positions=part == "rotary")
    assert not changed.load_state_dict(plain.state_dict(), strict=False).missing_keys
    assert (changed(IDS) - plain(IDS)).abs().max() > 0.01


def test_positions_can_be_switched_off_under_rotary():
    model = build(("rotary",), positions=False)
    assert model.positions is None
    assert all(block.attention.table is None for block in model.blocks)


def test_saved_weights_keep_their_names():
    matrices = ["attention.qkv", "attention.output", "feed_forward.expand", "feed_forward.output"]
    in_blocks = [f"blocks.{index}.{name}.weight" for index in range(2) for name in matrices]
    assert list(build(PARTS).state_dict()) == ["tokens.weight", *in_blocks, "head.weight"]


def test_a_zero_start_is_unsure_and_wakes_every_weight_by_the_third_step():
    model = build(PARTS)
    assert cross_entropy(model(IDS), IDS).item() == pytest.approx(math.log(11))
    x = torch.randn(2, 7, 12)
    assert all(torch.equal(block(x), x) for block in model.blocks)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        cross_entropy(model(IDS), IDS).backward()
        optimizer.step()
    assert all(parameter.grad.any() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"parts": ("rope",)}, "'rope'.*rotary"),
        ({"tie_embeddings": True}, "zero-init.*tied"),
        ({"d_model": 12, "num_heads": 4}, "pairs.*3"),
        ({"num_layers": 0}, "num_layers"),
    ],
)
def test_impossible_models_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        ModernGPT(ModernConfig(11, **options))
