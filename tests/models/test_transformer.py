import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from tutorial_lib.layers.masks import causal_mask, padding_mask, target_mask
from tutorial_lib.layers.positions import sinusoids
from tutorial_lib.models.transformer import InputEmbedding, StackConfig, Transformer

SIZES = {
    "src_vocab_size": 11,
    "tgt_vocab_size": 13,
    "num_layers": 2,
    "d_model": 12,
    "num_heads": 2,
    "d_ff": 20,
    "max_seq_length": 8,
    "dropout_p": 0.0,
}
SRC = torch.tensor([[4, 5, 6, 7], [8, 9, 0, 0], [10, 0, 0, 0]])
TGT = torch.tensor([[1, 5, 6, 0, 0], [1, 9, 10, 11, 12], [1, 3, 0, 0, 0]])

sentences = st.lists(st.integers(1, 10), min_size=1, max_size=5)
quick = settings(derandomize=True, deadline=None, max_examples=20)
both_norms = pytest.mark.parametrize("pre_norm", [False, True])


def make_model(**changes):
    torch.manual_seed(0)
    return Transformer(**SIZES | changes)


def assert_agree(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


def padded(rows, extra):
    width = max(map(len, rows)) + extra
    return torch.tensor([row + [0] * (width - len(row)) for row in rows])


def test_a_full_size_model_gives_finite_logits():
    torch.manual_seed(0)
    model = Transformer(
        src_vocab_size=1500,
        tgt_vocab_size=1500,
        num_layers=4,
        d_model=512,
        num_heads=8,
        d_ff=2048,
        max_seq_length=50,
        dropout_p=0.1,
    )
    src, tgt = torch.randint(1, 1500, (16, 12)), torch.randint(1, 1500, (16, 14))
    src[0, -3:] = 0
    tgt[2, -2:] = 0
    with torch.no_grad():
        logits = model(src, tgt)
    assert logits.shape == (16, 14, 1500)
    assert logits.isfinite().all()


def make_twin(stack, pre_norm, is_decoder):
    """PyTorch's stack with the same weights. Both list their parameters in the same order."""
    kind = nn.TransformerDecoderLayer if is_decoder else nn.TransformerEncoderLayer
    layer = kind(12, 2, 20, 0.0, batch_first=True, norm_first=pre_norm)
    norm = nn.LayerNorm(12) if pre_norm else None
    if is_decoder:
        twin = nn.TransformerDecoder(layer, 2, norm)
    else:
        twin = nn.TransformerEncoder(layer, 2, norm, enable_nested_tensor=False)
    with torch.no_grad():
        for ours, theirs in zip(stack.parameters(), twin.parameters(), strict=True):
            # Fresh norms are all alike, which would hide one used in another's place.
            theirs.copy_(ours.add_(0.1 * torch.randn_like(ours)))
    return twin


def run_twin_decoder(twin, x, memory):
    future = ~causal_mask(TGT.shape[1])[0]
    return twin(
        x, memory, future, tgt_key_padding_mask=(TGT == 0), memory_key_padding_mask=(SRC == 0)
    )


def assert_same_outputs_and_gradients(ours, our_leaves, theirs, their_leaves):
    assert_agree(ours, theirs)
    direction = 0.1 * torch.randn_like(ours)
    assert_agree(
        torch.autograd.grad(ours, our_leaves, direction),
        torch.autograd.grad(theirs, their_leaves, direction),
    )


@both_norms
def test_the_encoder_matches_pytorch(pre_norm):
    encoder = make_model(pre_norm=pre_norm).encoder
    twin = make_twin(encoder, pre_norm, is_decoder=False)
    x = torch.randn(3, 4, 12, requires_grad=True)
    assert_same_outputs_and_gradients(
        encoder(x, padding_mask(SRC)),
        [x, *encoder.parameters()],
        twin(x, src_key_padding_mask=(SRC == 0)),
        [x, *twin.parameters()],
    )


@both_norms
def test_the_decoder_matches_pytorch(pre_norm):
    decoder = make_model(pre_norm=pre_norm).decoder
    twin = make_twin(decoder, pre_norm, is_decoder=True)
    x = torch.randn(3, 5, 12, requires_grad=True)
    memory = torch.randn(3, 4, 12, requires_grad=True)
    assert_same_outputs_and_gradients(
        decoder(x, memory, target_mask(TGT), padding_mask(SRC)),
        [x, memory, *decoder.parameters()],
        run_twin_decoder(twin, x, memory),
        [x, memory, *twin.parameters()],
    )


@both_norms
def test_the_whole_model_matches_one_built_from_pytorchs_stacks(pre_norm):
    model = make_model(pre_norm=pre_norm)
    encoder = make_twin(model.encoder, pre_norm, is_decoder=False)
    decoder = make_twin(model.decoder, pre_norm, is_decoder=True)
    tables = [model.src_embedding.tokens.weight, model.tgt_embedding.tokens.weight]
    src_x = F.embedding(SRC, tables[0]) * 12**0.5 + sinusoids(4, 12)
    tgt_x = F.embedding(TGT, tables[1]) * 12**0.5 + sinusoids(5, 12)
    memory = encoder(src_x, src_key_padding_mask=(SRC == 0))
    expected = model.head(run_twin_decoder(decoder, tgt_x, memory))
    assert_same_outputs_and_gradients(model(SRC, TGT), tables, expected, tables)


@pytest.mark.parametrize("d_model", [16, 256])
def test_scaled_token_vectors_start_with_entries_of_size_one(d_model):
    torch.manual_seed(0)
    embedding = InputEmbedding(500, StackConfig(1, d_model, 2, 8, 4, 0.0))
    tokens = embedding(torch.arange(500)[:, None]) - sinusoids(1, d_model)
    assert tokens.std().item() == pytest.approx(1, abs=0.05)


@both_norms
def test_an_empty_source_harms_nothing(pre_norm):
    model = make_model(pre_norm=pre_norm)
    src, tgt = torch.tensor([[4, 5], [0, 0]]), torch.tensor([[1, 6, 7], [1, 8, 0]])
    weights = []
    for layer in (model.encoder.blocks[0].attention, model.decoder.blocks[0].cross_attention):
        layer.register_forward_hook(lambda layer, inputs, outputs: weights.append(outputs[1]))
    logits = model(src, tgt)
    logits.square().sum().backward()
    assert logits.isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert [w[1].count_nonzero().item() for w in weights] == [0, 0]
    assert_agree(logits[:1], model(src[:1], tgt[:1]))


@pytest.mark.parametrize("training", [False, True])
@quick
@given(src=sentences, earlier=sentences, later=st.lists(st.integers(0, 11), min_size=1, max_size=3))
def test_later_target_tokens_leave_earlier_logits_unchanged(training, src, earlier, later):
    model = make_model(dropout_p=0.3).train(training)

    def logits(ending):
        torch.manual_seed(1)  # the same dropout in both runs
        return model(torch.tensor([src]), torch.tensor([earlier + ending]))[0]

    before, after = logits(later), logits([token + 1 for token in later])
    assert torch.equal(before[: len(earlier)], after[: len(earlier)])
    assert not torch.allclose(before[len(earlier)], after[len(earlier)])


@both_norms
@quick
@given(
    pairs=st.lists(st.tuples(sentences, sentences), min_size=1, max_size=3),
    extra_src=st.integers(0, 3),
    extra_tgt=st.integers(0, 3),
)
def test_padding_and_neighbours_change_no_logit(pre_norm, pairs, extra_src, extra_tgt):
    model = make_model(pre_norm=pre_norm)
    sources, targets = zip(*pairs, strict=True)
    together = model(padded(sources, extra_src), padded(targets, extra_tgt))
    for row, (src, tgt) in zip(together, pairs, strict=True):
        assert_agree(row[: len(tgt)], model(torch.tensor([src]), torch.tensor([tgt]))[0])


def test_the_first_logits_depend_on_the_end_and_the_order_of_the_source():
    logits = make_model()(torch.tensor([[4, 5, 6], [4, 5, 7], [5, 4, 6]]), torch.tensor([[1]] * 3))
    assert (logits[1:] - logits[0]).abs().amax(dim=-1).min() > 1e-4


def test_dropout_acts_only_in_training():
    model = make_model(dropout_p=0.5)
    assert not torch.equal(model(SRC, TGT), model(SRC, TGT))
    model.eval()
    assert torch.equal(model(SRC, TGT), model(SRC, TGT))


def test_encode_decode_and_head_make_up_the_forward_pass():
    model = make_model()
    x = model.decode(TGT, model.encode(SRC), padding_mask(SRC))
    assert torch.equal(model.head(x), model(SRC, TGT))


class GrowingCache:
    def __init__(self):
        self.layers = {}

    def extend(self, layer, k, v):
        if layer in self.layers:
            earlier_k, earlier_v = self.layers[layer]
            k, v = torch.cat([earlier_k, k], dim=2), torch.cat([earlier_v, v], dim=2)
        self.layers[layer] = k, v
        return k, v


def test_decoding_in_pieces_with_a_cache_equals_one_pass():
    model, cache = make_model(), GrowingCache()
    memory, src_mask = model.encode(SRC), padding_mask(SRC)
    pieces = []
    for start, end in [(0, 2), (2, 3), (3, 5)]:
        x = model.tgt_embedding(TGT[:, start:end], start)
        tgt_mask = target_mask(TGT[:, :end])[:, :, start:]
        # The cache keeps the memory's keys and values too, so the memory is handed over once.
        new_memory = memory if start == 0 else memory[:, :0]
        pieces.append(model.decoder(x, new_memory, tgt_mask, src_mask, cache))
    assert_agree(torch.cat(pieces, dim=1), model.decode(TGT, memory, src_mask))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_stays_finite(dtype):
    src = torch.tensor([[4, 5], [6, 0], [0, 0]])
    logits = make_model().to(dtype)(src, TGT)
    assert logits.dtype == dtype
    assert logits.isfinite().all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_heads": 5}, "12 .* 5"),
        ({"num_heads": 0}, "num_heads"),
        ({"num_layers": 0}, "num_layers"),
        ({"d_model": -4}, "d_model"),
        ({"d_ff": 2.5}, "d_ff"),
        ({"max_seq_length": 0}, "max_seq_length"),
        ({"src_vocab_size": 0}, "src_vocab_size"),
        ({"tgt_vocab_size": 0}, "tgt_vocab_size"),
        ({"dropout_p": 1.0}, "dropout"),
    ],
)
def test_impossible_sizes_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        make_model(**changes)


@pytest.mark.parametrize(
    ("src", "tgt", "message"),
    [
        ([[1] * 9], [[1]], "9 tokens .* 8"),
        ([[1]], [[1] * 9], "9 tokens .* 8"),
        ([[12]], [[1]], "12 .* 11"),
        ([[1]], [[14]], "14 .* 13"),
        ([[-1]], [[1]], "-1 .* 11"),
        ([[1]], [[1], [1]], "1 sources but 2 targets"),
        ([1, 2], [1, 2], r"\(batch, seq\)"),
        ([1, 2], [1, 2, 3], r"\(batch, seq\)"),
        ([[1]], [[]], "at least one token"),
        ([[1.0]], [[1]], "float32"),
    ],
)
def test_bad_ids_are_refused(src, tgt, message):
    with pytest.raises(ValueError, match=message):
        make_model()(torch.tensor(src), torch.tensor(tgt))
