"""Exercises of lesson 08: the GPT."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tutorial_lib.course.exercises import Exercise, Mistake

_Ends = tuple[nn.Embedding, nn.Linear]
_TIED = "both layers hold the same parameter"
_EQUAL = "both tables hold the same numbers"
_UNSURE = "the first loss is near ln V"
_DISTINCT = "tokens have different vectors"


def _picked(scores: Tensor, ids: Tensor) -> Tensor:
    return scores.gather(-1, ids[..., None])[..., 0]


def _next_token_log_probs(logits: Tensor, ids: Tensor) -> Tensor:
    return _picked(logits[:, :-1].log_softmax(dim=-1), ids[:, 1:])


def _logits_and_ids() -> list[tuple[Tensor, Tensor]]:
    small = torch.tensor([[[2.0, 0.0], [0.0, 1.0], [3.0, 1.0]]]), torch.tensor([[1, 0, 1]])
    sizes = [(2, 4, 5), (3, 6, 4)]
    return [small, *((torch.randn(b, s, v), torch.randint(v, (b, s))) for b, s, v in sizes)]


def _rows(logits: Tensor, positions: Tensor) -> Tensor:
    return logits[torch.arange(len(logits)), positions]


def _ends(vocab_size: int, d_model: int, std: float, link: str = "tie") -> _Ends:
    tokens, head = nn.Embedding(vocab_size, d_model), nn.Linear(d_model, vocab_size, bias=False)
    nn.init.normal_(tokens.weight, std=std)
    nn.init.normal_(head.weight, std=0.02)
    if link == "tie":
        head.weight = tokens.weight
    elif link == "copy":
        head.weight = nn.Parameter(tokens.weight.detach().clone())
    return tokens, head


def _inspect_ends(
    answer: Callable[[int, int], _Ends], vocab_size: int, d_model: int
) -> dict[str, object]:
    """Properties, not numbers: any order of drawing the weights is right."""
    tokens, head = answer(vocab_size, d_model)
    ids = torch.arange(vocab_size)
    logits = head(F.layer_norm(tokens(ids), [d_model]))
    loss = F.cross_entropy(logits, ids.roll(1)).item()
    return {
        "the table's shape": tuple(tokens.weight.shape),
        _TIED: head.weight is tokens.weight,
        _EQUAL: torch.equal(head.weight, tokens.weight),
        _DISTINCT: len(tokens.weight.detach().unique(dim=0)) == vocab_size,
        _UNSURE: abs(loss - math.log(vocab_size)) < 0.5,
        "the table is smaller than the default": tokens.weight.std().item() < 0.8,
    }


EXERCISES = [
    Exercise(
        "08.1",
        "predict",
        "What does it cost to grow?",
        reference=lambda d_model, new_tokens, new_positions, tied: (
            ((1 if tied else 2) * new_tokens + new_positions) * d_model
        ),
        cases=lambda: [(10, 3, 2, False), (10, 3, 2, True), (128, 447, 0, False), (8, 0, 64, True)],
        mistakes=[
            Mistake(
                lambda d, tokens, positions, tied: (tokens + positions) * d,
                "That is right for a tied model. An untied head has a row for each token too.",
            ),
            Mistake(
                lambda d, tokens, positions, tied: (2 * tokens + positions) * d,
                "That is right for an untied model. A tied one has a single table for both ends.",
            ),
            Mistake(
                lambda d, tokens, positions, tied: (1 if tied else 2) * tokens * d,
                "The positions are missing. A GPT learns them, so each new one is a row of "
                "parameters.",
            ),
            Mistake(
                lambda d, tokens, positions, tied: (
                    2 * ((1 if tied else 2) * tokens + positions) * d
                ),
                "Doubling the heads doubles nothing: twice as many heads are each half as wide.",
            ),
            Mistake(
                lambda d, tokens, positions, tied: ((0 if tied else 2) * tokens + positions) * d,
                "Tying does not make new tokens free: the one table still needs a row for each.",
            ),
            Mistake(
                lambda d, tokens, positions, tied: (1 if tied else 2) * (tokens + positions) * d,
                "You counted the positions twice. The head has rows for tokens only.",
            ),
            Mistake(
                lambda d, tokens, positions, tied: ((2 if tied else 1) * tokens + positions) * d,
                "You have the two cases swapped: tying leaves one table where there were two.",
            ),
            Mistake(
                lambda d, tokens, positions, tied: (
                    ((1 if tied else 2) * tokens + positions) * d + tokens
                ),
                "You counted a bias for each new token, but our head has none.",
                symptom=lambda got, expected, d, tokens, positions, tied: got == expected + tokens,
            ),
        ],
        takeaway="Vocabulary and context change only the two ends of a GPT, and heads are free.",
    ),
    Exercise(
        "08.2",
        "write",
        "How likely is a whole text?",
        reference=lambda logits, ids: _next_token_log_probs(logits, ids).sum(dim=1),
        cases=_logits_and_ids,
        mistakes=[
            Mistake(
                lambda logits, ids: _picked(logits.log_softmax(dim=-1), ids).sum(dim=1),
                "Each row was asked about the token that it has just read. Row i scores token "
                "i + 1, so shift one against the other.",
                symptom=lambda got, expected, logits, ids: torch.allclose(
                    got, _picked(logits.log_softmax(dim=-1), ids)[:, 1:].sum(dim=1)
                ),
            ),
            Mistake(
                lambda logits, ids: _picked(logits[:, :-1], ids[:, 1:]).sum(dim=1),
                "You added up raw logits. Turn them into log-probabilities first.",
            ),
            Mistake(
                lambda logits, ids: _next_token_log_probs(logits, ids).mean(dim=1),
                "That is the mean for each token. The logarithm of a product is the sum.",
            ),
            Mistake(
                lambda logits, ids: -_next_token_log_probs(logits, ids).sum(dim=1),
                "The sign is flipped: that is the total surprise. A log-probability is never "
                "above 0.",
            ),
            Mistake(
                lambda logits, ids: _next_token_log_probs(logits, ids).exp().sum(dim=1),
                "You added up probabilities. They multiply; it is their logarithms that add.",
            ),
            Mistake(
                lambda logits, ids: _next_token_log_probs(logits, ids).sum(dim=1).exp(),
                "That is the probability itself, which rounds to 0 on a long text. Return its "
                "logarithm, as a sum of logarithms.",
            ),
            Mistake(
                lambda logits, ids: _picked(logits[:, 1:].log_softmax(-1), ids[:, :-1]).sum(dim=1),
                "The shift runs the wrong way. Drop the last row of logits and the first id.",
            ),
            Mistake(
                lambda logits, ids: _picked(logits[:, :-1].log_softmax(1), ids[:, 1:]).sum(dim=1),
                "The softmax ran over the positions. It must run over the vocabulary.",
            ),
            Mistake(
                lambda logits, ids: _next_token_log_probs(logits, ids).sum(dim=1, keepdim=True),
                "There is an axis too many. `gather` keeps the last axis, with size 1: drop it.",
                symptom=lambda got, *_: got.ndim == 2 and got.shape[1] == 1,
            ),
            Mistake(
                lambda logits, ids: _next_token_log_probs(logits, ids).sum(),
                "That is one number for the whole batch. Add up along the positions only.",
                symptom=lambda got, *_: got.ndim == 0,
            ),
        ],
        takeaway="One pass scores every token of a text, and so the text as a whole.",
    ),
    Exercise(
        "08.3",
        "write",
        "Prompts of different lengths",
        reference=lambda logits, lengths: _rows(logits, lengths - 1),
        # No prompt fills its row, so that an index one too far gets a diagnosis, not an error.
        cases=lambda: [
            (torch.arange(12.0).reshape(2, 3, 2), torch.tensor([2, 1])),
            (torch.randn(3, 5, 4), torch.tensor([4, 2, 3])),
            (torch.randn(4, 6, 3), torch.tensor([1, 5, 4, 4])),
        ],
        mistakes=[
            Mistake(
                lambda logits, lengths: logits[:, -1],
                "The last row of a short prompt has read padding, and predicts what follows that. "
                "Each prompt ends at its own position.",
            ),
            Mistake(
                _rows,
                "One row too far: positions start at 0, so a prompt of n tokens ends at n - 1, "
                "and that row already predicts the next token.",
            ),
            Mistake(
                lambda logits, lengths: logits[:, lengths - 1],
                "The colon pairs every prompt with every length. Pair each prompt with its own: "
                "index the batch with torch.arange, or use a loop.",
                symptom=lambda got, expected, *_: got.shape == (len(expected), *expected.shape),
            ),
            Mistake(
                lambda logits, lengths: logits[lengths - 1],
                "The first axis is the batch, so this picks whole prompts. The lengths say which "
                "position to take, on the second axis.",
            ),
            Mistake(
                lambda logits, lengths: _rows(logits, lengths - 2),
                "One row too early: that row predicts the prompt's own last token. You want the "
                "row that has read it.",
            ),
            Mistake(
                lambda logits, lengths: _rows(logits, -lengths),
                "A negative index counts from the end of the row, where the padding is. The "
                "prompts start at position 0.",
            ),
            Mistake(
                lambda logits, lengths: logits[0, lengths - 1],
                "The positions are right, but all are taken from the first prompt. Index the batch "
                "too, with torch.arange.",
            ),
            Mistake(
                lambda logits, lengths: logits[:, lengths.max() - 1],
                "You took the same position from every prompt. Each ends at its own.",
                symptom=lambda got, expected, logits, lengths: any(
                    map(got.equal, logits.unbind(1))
                ),
            ),
            Mistake(
                lambda logits, lengths: _rows(logits, lengths - 1).softmax(dim=-1),
                "The rows are right, but you applied a softmax. Return the logits as they are.",
                symptom=lambda got, expected, *_: got.exp().allclose(expected.softmax(dim=-1)),
            ),
        ],
        takeaway="Padding on the right lies in the future, so the causal mask already hides it.",
    ),
    Exercise(
        "08.4",
        "fix",
        "Initialised, and still too sure",
        reference=lambda vocab_size, d_model: _ends(vocab_size, d_model, std=0.02),
        cases=lambda: [(65, 32), (40, 16), (200, 64)],
        probe=_inspect_ends,
        observed="what the check found",
        bug=Mistake(
            lambda vocab_size, d_model: _ends(vocab_size, d_model, std=1.0),
            "The first loss is far above ln V. How large are the weights that the head ends up "
            "with?",
        ),
        mistakes=[
            Mistake(
                lambda vocab_size, d_model: _ends(vocab_size, d_model, std=1.0, link="none"),
                "The layers are no longer tied. Keep one table for both, and make that one small.",
                symptom=lambda got, expected, *sizes: not got[_EQUAL],
            ),
            Mistake(
                lambda vocab_size, d_model: _ends(vocab_size, d_model, std=0.02, link="copy"),
                "These are two parameters with equal numbers, and training would pull them apart. "
                "Assign the parameter itself, not a copy or its data.",
                symptom=lambda got, expected, *sizes: got[_EQUAL] and not got[_TIED],
            ),
            Mistake(
                lambda vocab_size, d_model: _ends(vocab_size, d_model, std=0.0),
                "The loss is ln V, but every token has the same vector, so the model starts out "
                "blind to what it reads. Use small random numbers.",
                symptom=lambda got, expected, *sizes: not got[_DISTINCT],
            ),
            Mistake(
                lambda vocab_size, d_model: _ends(vocab_size, d_model, std=0.1),
                "The table is smaller, but not small enough: a token's logit for itself "
                "is about d_model times the table's standard deviation.",
                symptom=lambda got, expected, *sizes: not got[_UNSURE],
            ),
        ],
        takeaway="Tying keeps one table and discards the other: initialise the one that stays.",
    ),
]
