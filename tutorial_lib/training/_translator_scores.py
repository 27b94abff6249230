"""Score a translator: BLEU from free decoding, and the loss under teacher forcing."""

from collections.abc import Sequence
from dataclasses import dataclass

from tutorial_lib.inference.translation import translate
from tutorial_lib.models.modes import evaluating
from tutorial_lib.models.translator import Translator
from tutorial_lib.text._parallel import SentencePair
from tutorial_lib.text.buckets import PAD, Example, length_buckets, pair_batch, pair_length
from tutorial_lib.text.tokenizer import Tokenizer
from tutorial_lib.training.smoothing import translation_loss


@dataclass(frozen=True)
class TranslationScore:
    bleu: float
    signature: str  # sacreBLEU's record of how it scored
    loss: float  # nats a target token, with no smoothing
    sentences: int
    too_long: int  # sources that the model cannot read, scored as empty translations
    beam: int
    length_penalty: float


def mean_loss(model: Translator, examples: Sequence[Example], batch_tokens: int = 2000) -> float:
    """The mean over every target token. Batches are weighted, so their size does not matter."""
    total, tokens = 0.0, 0
    with evaluating(model):
        for bucket in length_buckets([pair_length(each) for each in examples], batch_tokens):
            parts = pair_batch([examples[index] for index in bucket])
            batch = tuple(part.to(model.head.weight.device) for part in parts)
            count = int((batch[-1] != PAD).sum())
            total += count * translation_loss(model, batch).item()
            tokens += count
    return total / tokens


def score_translator(
    model: Translator,
    tokenizer: Tokenizer,
    pairs: Sequence[SentencePair],
    beam_size: int,
    length_penalty: float,
) -> TranslationScore:
    """Corpus BLEU over all the pairs. The loss leaves out those that are blank or too long."""
    from sacrebleu.metrics.bleu import BLEU

    encoded = [pair.encode(tokenizer) for pair in pairs]
    limit = model.config.max_seq_length
    examples = [each for each in encoded if all(each) and pair_length(each) <= limit]
    if not examples:
        raise ValueError(f"no pair has between 1 and {limit - 1} tokens on both sides")
    too_long: list[int] = []
    translations = translate(
        model,
        tokenizer,
        [pair.source for pair in pairs],
        beam_size,
        length_penalty,
        on_too_long=lambda index, _: too_long.append(index),
    )
    metric = BLEU()
    bleu = metric.corpus_score(translations, [[pair.target for pair in pairs]]).score
    signature, loss = str(metric.get_signature()), mean_loss(model, examples)
    return TranslationScore(
        bleu, signature, loss, len(pairs), len(too_long), beam_size, length_penalty
    )
