"""Exercises of lesson 09: training."""

import math
from collections import OrderedDict
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tutorial_lib.course.exercises import Exercise, Mistake
from tutorial_lib.course.exercises._catalog import Answer

_Batch = tuple[Tensor, Tensor]


def _norm(gradients: list[Tensor]) -> float:
    return math.sqrt(sum(gradient.square().sum().item() for gradient in gradients))


def _shrink(gradients: list[Tensor], max_norm: float, norm: float) -> list[Tensor]:
    return [gradient * (max_norm / max(norm, max_norm)) for gradient in gradients]


def _gradient_cases() -> list[tuple[list[Tensor], float]]:
    return [
        ([torch.tensor([3.0, 0.0]), torch.tensor([4.0])], 1.0),
        ([torch.tensor([0.3, 0.0]), torch.tensor([-0.4])], 1.0),
        ([torch.randn(2, 3), torch.randn(4), 0.1 * torch.randn(5, 2)], 0.5),
        ([4 * torch.randn(3, 4), torch.randn(2)], 2.0),
    ]


def _loss(model: nn.Module, batch: _Batch) -> float:
    inputs, targets = batch
    return F.cross_entropy(model(inputs).flatten(0, 1), targets.flatten()).item()


def _loss_then_mode(model: nn.Module, batch: _Batch, training: bool) -> float:
    loss = _loss(model.eval(), batch)
    model.train(training)
    return loss


def _restores_outer_flag_only(model: nn.Module, batch: _Batch) -> float:
    was_training = model.training
    loss = _loss(model.eval(), batch)
    model.training = was_training
    return loss


def _stops_first_dropout_only(model: nn.Module, batch: _Batch) -> float:
    model.get_submodule("dropout").eval()
    loss = _loss(model, batch)
    model.train(model.training)
    return loss


def _loss_and_modes(answer: Answer, model: nn.Module, batch: _Batch) -> Any:
    loss = answer(model, batch)
    if loss is None or loss is ...:
        return loss
    return {
        "loss": loss,
        "model.training afterwards": model.training,
        "dropout layers on afterwards": sum(
            part.training for part in model.modules() if isinstance(part, nn.Dropout)
        ),
    }


def _dropout_cases() -> list[tuple[nn.Module, _Batch]]:
    cases: list[tuple[nn.Module, _Batch]] = []
    for vocab_size, training in [(5, True), (7, False), (11, True)]:
        # Like a GPT, it has one dropout layer of its own and another inside its blocks.
        parts: OrderedDict[str, nn.Module] = OrderedDict(
            tokens=nn.Embedding(vocab_size, 8),
            dropout=nn.Dropout(0.5),
            blocks=nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5)),
            head=nn.Linear(8, vocab_size),
        )
        model = nn.Sequential(parts)
        inputs, targets = torch.randint(vocab_size, (2, 2, 3))
        cases.append((model.train(training), (inputs, targets)))
    return cases


EXERCISES = [
    Exercise(
        "09.1",
        "predict",
        "Three views of one model",
        reference=lambda choices, chars_per_token: (
            math.log(choices),
            float(choices),
            math.log2(choices) / chars_per_token,
        ),
        cases=lambda: [(4, 2.0), (10, 1.0), (50, 3.5)],
        mistakes=[
            Mistake(
                lambda n, chars: (math.log(n), n, math.log(n) / chars),
                "The last number is still in nats. One bit is ln 2 nats.",
            ),
            Mistake(
                lambda n, chars: (math.log(n), n, math.log2(n)),
                "The last number is bits per token. The characters of a token share its cost.",
            ),
            Mistake(
                lambda n, chars: (math.log(n), n, math.log2(n) * chars),
                "Longer tokens spread the same bits over more characters: divide, not multiply.",
            ),
            Mistake(
                lambda n, chars: (math.log2(n), n, math.log2(n) / chars),
                "Your loss is in bits. The loss is in nats, so it takes the natural logarithm.",
                symptom=lambda got, expected, n, chars: math.isclose(got[0], math.log2(n)),
            ),
            Mistake(
                lambda n, chars: (-math.log(n), 1 / n, -math.log2(n) / chars),
                "A loss is never negative: it is minus the logarithm of the probability.",
                symptom=lambda got, expected, n, chars: got[0] < 0,
            ),
            Mistake(
                lambda n, chars: (math.log(n), n, math.log(n) * math.log(2) / chars),
                "A bit is smaller than a nat, so there are more of them: divide by ln 2.",
            ),
            Mistake(
                lambda n, chars: (1 / n, n, 1 / n / chars),
                "That is the probability of the right token. The loss is minus its logarithm.",
                symptom=lambda got, expected, n, chars: math.isclose(got[0], 1 / n),
            ),
            Mistake(
                lambda n, chars: (math.log(n), 2 ** math.log(n), math.log2(n) / chars),
                "The loss is in nats, so the perplexity is e to the loss, not 2 to the loss.",
            ),
        ],
        takeaway="Perplexity is the number of choices; only bits per character allow for length.",
    ),
    Exercise(
        "09.2",
        "write",
        "Clip the gradients",
        reference=lambda gradients, max_norm: _shrink(gradients, max_norm, _norm(gradients)),
        cases=_gradient_cases,
        mistakes=[
            Mistake(
                lambda gs, limit: [_shrink([g], limit, _norm([g]))[0] for g in gs],
                "Each tensor was clipped by its own norm, which changes the direction of the "
                "whole. Find one norm, and one factor, for the whole list.",
            ),
            Mistake(
                lambda gs, limit: [g.clamp(-limit, limit) for g in gs],
                "Each entry was cut off on its own, which changes the direction. "
                "Multiply all the entries by the same factor.",
            ),
            Mistake(
                lambda gs, limit: [g * limit / _norm(gs) for g in gs],
                "A gradient that was short enough has been stretched. Clipping only ever shrinks.",
            ),
            Mistake(
                lambda gs, limit: _shrink(gs, limit, sum(_norm([g]) for g in gs)),
                "You added up the tensors' norms. Add up their squares, then take one root.",
            ),
            Mistake(
                lambda gs, limit: _shrink(gs, limit, _norm(gs) ** 2),
                "That is the sum of the squares. The norm is its square root.",
            ),
            Mistake(
                lambda gs, limit: [g / _norm(gs) for g in gs] if _norm(gs) > limit else gs,
                "Your clipped gradients have a norm of 1. It should be max_norm.",
            ),
            Mistake(
                lambda gs, limit: [g * limit / _norm([g]) for g in gs],
                "Every tensor now has a norm of max_norm, even the small ones. Find one norm for "
                "the whole list, and shrink only if it is too large.",
            ),
        ],
        takeaway="One factor for all the gradients limits their length and keeps their direction.",
    ),
    Exercise(
        "09.3",
        "fix",
        "A score that will not hold still",
        reference=lambda model, batch: _loss_then_mode(model, batch, model.training),
        cases=_dropout_cases,
        probe=_loss_and_modes,
        observed="the outcome",
        bug=Mistake(
            _loss,
            "Values are still being dropped. A model is made of modules: which of them have been "
            "told that training is over?",
        ),
        mistakes=[
            Mistake(
                lambda model, batch: _loss_then_mode(model, batch, False),
                "The loss is right, but the model is left in eval mode, so training could go on "
                "without dropout. Put the mode back.",
            ),
            Mistake(
                lambda model, batch: _loss_then_mode(model, batch, True),
                "The loss is right, but a model that came in eval mode leaves in train mode. "
                "Put back the mode that it had.",
            ),
            Mistake(
                _stops_first_dropout_only,
                "model.dropout is off, but the blocks have dropout layers of their own. "
                "Which method of a module reaches every module inside it?",
            ),
            Mistake(
                _restores_outer_flag_only,
                "The loss is right, but the same bug is there on the way out: only the outer "
                "module goes back to train mode, and its dropout stays off.",
            ),
        ],
        takeaway="Every module has its own flag; eval() and train(mode) set them all.",
    ),
]
