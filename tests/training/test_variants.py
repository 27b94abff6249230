from dataclasses import asdict, replace

import pytest
import torch
import torch.nn.functional as F

from tutorial_lib.layers.masks import causal_mask
from tutorial_lib.text.corpora import Corpus
from tutorial_lib.training._setup import make_config, make_schedule, training_flops
from tutorial_lib.training.recipes import Recipe
from tutorial_lib.training.runs import Run
from tutorial_lib.training.variants import VARIANTS, Variant

CORPUS = Corpus("numbers", " ".join(str(i * i) for i in range(700)))
TINY = Recipe(vocab_size=260, context_length=6, num_layers=2, d_model=12, batch_size=3, steps=2)
EDITS = ["no-scaling", "post-norm", "no-residuals"]
CHANGES = {
    "baseline": {},
    "no-positions": {"positions": False},
    "one-head": {"num_heads": 1},
    "bpe": {"tokenizer": "bpe"},
    "constant-rate": {"schedule": "constant", "warmup_steps": 0},
    "larger": {"num_layers": 6, "d_model": 192},
    "long-context": {"context_length": 256},
    **{name: {} for name in EDITS},
}


def start(name, **settings):
    variant = VARIANTS[name]
    return Run(variant.recipe(replace(TINY, **settings), seed=1), CORPUS, edit=variant.edit)


def by_hand(model, ids, name):
    """The variant `name`, written out with the layers of an unedited model."""

    def attend(layer, x):
        q, k, v = map(layer.split_heads, layer.qkv(x).chunk(3, dim=-1))
        scale = 1.0 if name == "no-scaling" else None
        heads = F.scaled_dot_product_attention(q, k, v, causal_mask(x.shape[1]), scale=scale)
        return layer.output(layer.combine_heads(heads))

    def wire(x, norm, sublayer):
        if name == "post-norm":
            return norm(x + sublayer(x))
        return sublayer(norm(x)) + (0 if name == "no-residuals" else x)

    x = model.positions(model.tokens(ids))
    for block in model.blocks:
        x = wire(x, block.around_attention.norm, lambda x, b=block: attend(b.attention, x))
        x = wire(x, block.around_feed_forward.norm, block.feed_forward)
    return model.head(x if name == "post-norm" else model.final_norm(x))


def enlarge(model):
    """With the small starting weights, attention is nearly even at any scale."""
    for parameter in model.parameters():
        if parameter.ndim == 2:
            parameter.data *= 10
    return model


@pytest.mark.parametrize("name", sorted({*CHANGES, *VARIANTS}))
def test_a_variant_changes_the_settings_that_it_says_and_no_others(name):
    variant = VARIANTS[name]
    assert asdict(variant.recipe(Recipe(), seed=5)) == asdict(Recipe(seed=5)) | CHANGES[name]
    assert (variant.edit is not None) == (name in EDITS)


def test_a_misspelt_setting_is_refused():
    with pytest.raises(TypeError, match="num_head"):
        Variant("typo", {"num_head": 1}).recipe(Recipe(), seed=0)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("name", EDITS)
def test_an_edit_computes_what_it_says_in_outputs_and_gradients(name, fused):
    run, plain = start(name, fused=fused), enlarge(start("baseline").model)
    ids, targets = run.batch(0)
    edited = enlarge(run.model)
    logits, expected = edited(ids), by_hand(plain, ids, name)
    torch.testing.assert_close(logits, expected, atol=1e-5, rtol=1e-5)
    assert not torch.allclose(logits, plain(ids), atol=1e-2)
    for scores in (logits, expected):
        F.cross_entropy(scores.mT, targets).backward()
    for key, parameter in edited.named_parameters():
        wanted = plain.get_parameter(key).grad
        torch.testing.assert_close(parameter.grad, wanted, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", [*EDITS, "one-head", "constant-rate"])
def test_these_variants_start_from_the_baselines_weights(name):
    expected = start("baseline").model.state_dict()
    if name == "post-norm":
        del expected["final_norm.weight"], expected["final_norm.bias"]
    torch.testing.assert_close(start(name).model.state_dict(), expected, atol=0, rtol=0)


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_keeps_the_dropout(name):
    for block in start(name, dropout_p=0.3).model.blocks:
        wirings = block.around_attention, block.around_feed_forward
        assert [block.attention.dropout_p, *(w.dropout.p for w in wirings)] == [0.3] * 3
        x = torch.ones(50, 2, 12)
        assert not torch.equal(*(wirings[0](x, torch.ones_like) for _ in range(2)))


@pytest.mark.parametrize("name", sorted(VARIANTS.keys() - {"bpe", "long-context"}))
def test_variants_of_one_tokenizer_and_context_see_the_same_batches(name):
    run, baseline = start(name), start("baseline")
    for step in (0, 1):
        torch.testing.assert_close(run.batch(step), baseline.batch(step))


def test_without_positions_one_layer_cannot_see_the_order_of_earlier_tokens():
    ids = torch.tensor([[1, 2, 3, 4], [3, 1, 2, 4]])
    for name, is_blind in {"no-positions": True, "baseline": False}.items():
        first, second = enlarge(start(name, num_layers=1).model)(ids)[:, -1]
        assert torch.allclose(first, second, atol=1e-5) == is_blind


def test_one_head_is_as_wide_as_all_four():
    assert [block.attention.d_k for block in start("one-head").model.blocks] == [12, 12]


def test_byte_pairs_are_scored_on_the_same_characters():
    pairs, characters = start("bpe").score(), start("baseline").score()
    assert pairs.characters == characters.characters
    assert pairs.tokens < characters.tokens


def test_the_constant_rate_neither_warms_up_nor_decays():
    schedule = make_schedule(VARIANTS["constant-rate"].recipe(Recipe(), seed=0))
    assert {schedule(step) for step in range(Recipe().steps)} == {1.0}


@pytest.mark.parametrize(("name", "multiple"), [("larger", 3.27), ("long-context", 4.91)])
def test_the_compute_of_the_two_dearer_variants(name, multiple):
    recipes = VARIANTS[name].recipe(Recipe(), seed=0), Recipe()
    dearer, baseline = (training_flops(recipe, make_config(recipe, 65)) for recipe in recipes)
    assert dearer / baseline == pytest.approx(multiple, abs=0.005)
