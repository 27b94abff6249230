import itertools
import math

import pytest
import torch

from tutorial_lib.inference.beam_search import Beams, beam_search, extend_beams
from tutorial_lib.models.translator import Translator, TranslatorConfig
from tutorial_lib.text.buckets import END, PAD, START, pad

SOURCES = [[3, END], [4, 5, 6, 7, 3, 4, 8, END], [6, 6, 5, END]]


def random_model(seed, vocab_size=9, max_seq_length=30):
    """Untied, since an untrained tied model only repeats its last token."""
    torch.manual_seed(seed)
    model = Translator(TranslatorConfig(vocab_size, 2, 12, 3, 20, max_seq_length, dropout_p=0.5))
    model.head.weight = torch.nn.Parameter(0.5 * torch.randn(vocab_size, 12))
    return model.eval()


def greedy(model, source):
    written = [START]
    while len(written) < 2 * len(source) + 10:
        logits = model(torch.tensor([source]), torch.tensor([written]))[0, -1]
        token = END + logits[END:].argmax().item()
        if token == END:
            break
        written.append(token)
    return written[1:]


@pytest.mark.parametrize("seed", range(4))
def test_beam_1_is_greedy(seed):
    model = random_model(seed)
    assert beam_search(model, pad(SOURCES), 1) == [greedy(model, source) for source in SOURCES]


@pytest.mark.parametrize("seed", range(4))
def test_neither_the_cache_nor_a_longer_neighbour_changes_a_translation(seed):
    model = random_model(seed)
    alone = [beam_search(model, pad([source]), 4, use_cache=False)[0] for source in SOURCES]
    assert beam_search(model, pad(SOURCES), 4) == alone


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("penalty", [0.0, 1.0, 2.0])
def test_a_beam_that_holds_everything_finds_the_best_of_all_translations(seed, penalty):
    model, src = random_model(seed, vocab_size=5, max_seq_length=4), torch.tensor([[3, 4, END]])

    def score(words):
        log_probs = model(src, torch.tensor([[START, *words]]))[0].log_softmax(-1)
        picked = log_probs[range(len(words) + 1), [*words, END]]
        return picked.sum().item() / len(picked) ** penalty

    every = [list(words) for n in range(4) for words in itertools.product([3, 4], repeat=n)]
    assert beam_search(model, src, 40, penalty) == [max(every, key=score)]


def test_a_finished_hypothesis_keeps_its_score_and_its_length():
    beams = Beams(torch.tensor([[[START, 3, END], [START, 4, 4]]]), torch.tensor([[-2.0, -1.5]]))
    following = torch.tensor([0.0, 0.0, 0.1, 0.4, 0.5]).log().expand(1, 2, 5)
    longer, parents = extend_beams(beams, following, 3, length_penalty=0.0)
    assert parents.tolist() == [[0, 1, 1]] and longer.ids[0, :, -1].tolist() == [PAD, 4, 3]
    assert longer.log_probs[0, :2].tolist() == pytest.approx([-2.0, -1.5 + math.log(0.5)])
    assert extend_beams(beams, following, 3, length_penalty=1.0)[1].tolist() == [[1, 1, 0]]


def test_a_whole_number_as_the_penalty_does_not_overflow():
    beams = Beams(torch.full((1, 1, 80), 3), torch.zeros(1, 1))
    following = torch.tensor([[[0.0, 0.0, 0.1, 0.3, 0.6]]]).log()
    assert extend_beams(beams, following, 1, length_penalty=10)[0].ids[0, 0, -1] == 4


def test_a_model_that_never_ends_is_stopped_at_each_sentences_own_limit():
    model = random_model(0, max_seq_length=20)
    model.head.bias.data[:3] = torch.tensor([50.0, 50.0, -200.0])
    found = beam_search(model, pad(SOURCES), 3)
    assert list(map(len, found)) == [13, 19, 17]
    assert min(map(min, found)) > END


def test_dropout_is_off_and_the_mode_is_put_back():
    model = random_model(0)
    expected = beam_search(model, pad(SOURCES))
    assert beam_search(model.train(), pad(SOURCES)) == expected and model.training


@pytest.mark.parametrize(
    "options", [{"beam_size": 0}, {"length_penalty": -1}, {"length_penalty": math.nan}]
)
def test_impossible_settings_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        beam_search(random_model(0), pad(SOURCES), **options)


def test_scores_that_are_not_numbers_are_refused():
    model = random_model(0)
    model.head.bias.data[4] = math.nan
    with pytest.raises(ValueError, match="not finite"):
        beam_search(model, pad(SOURCES))
