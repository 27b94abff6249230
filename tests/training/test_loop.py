import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parameters_to_vector

from tutorial_lib.models.gpt import GPT, GPTConfig
from tutorial_lib.training.loop import make_adamw, next_token_loss, set_learning_rate, train_steps

IDS = torch.tensor([[0, 1, 2, 3, 4], [4, 2, 0, 3, 1]])
BATCH = IDS[:, :-1], IDS[:, 1:]


def tiny_gpt(**options):
    torch.manual_seed(0)
    return GPT(GPTConfig(5, 4, num_layers=1, num_heads=2, d_model=16, **options))


def weights(model):
    return parameters_to_vector(model.parameters()).detach()


def run(model, optimizer, steps, schedule=lambda step: 1.0, **options):
    return list(train_steps(model, optimizer, lambda step: BATCH, schedule, steps, **options))


def test_the_loss_matches_pytorch():
    model = tiny_gpt()
    theirs = F.cross_entropy(model(BATCH[0]).flatten(0, 1), BATCH[1].flatten())
    torch.testing.assert_close(next_token_loss(model, BATCH), theirs)


def test_only_matrices_decay():
    model = nn.Linear(3, 2)
    weight, bias = model.weight.detach().clone(), model.bias.detach().clone()
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    make_adamw(model, learning_rate=0.5, weight_decay=0.2).step()
    torch.testing.assert_close(model.weight, 0.9 * weight)
    assert torch.equal(model.bias, bias)


def test_a_tied_weight_is_optimised_once():
    model = tiny_gpt(tie_embeddings=True)
    held = [id(p) for group in make_adamw(model, 0.1).param_groups for p in group["params"]]
    assert sorted(held) == sorted(map(id, model.parameters()))


def test_rates_are_fractions_of_each_groups_own_peak():
    layer = nn.Linear(1, 1)
    groups = [{"params": [layer.weight], "lr": 2.0}, {"params": [layer.bias], "lr": 8.0}]
    optimizer = torch.optim.SGD(groups)
    for fraction in (0.5, 0.0, 0.25):
        set_learning_rate(optimizer, fraction)
        assert [group["lr"] for group in optimizer.param_groups] == [2 * fraction, 8 * fraction]


def test_steps_equal_clipped_gradient_descent_by_hand():
    model, by_hand = tiny_gpt(), tiny_gpt()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    reports = run(model, optimizer, range(3), lambda step: 1 / (step + 1), max_gradient_norm=0.1)
    for step, report in enumerate(reports):
        loss = next_token_loss(by_hand, BATCH)
        gradient = parameters_to_vector(torch.autograd.grad(loss, list(by_hand.parameters())))
        assert (report.step, report.loss) == (step + 1, pytest.approx(loss.item(), abs=1e-5))
        assert 0.1 < report.gradient_norm == pytest.approx(gradient.norm().item(), rel=1e-4)
        moved = weights(by_hand) - 0.5 / (step + 1) * 0.1 * gradient / gradient.norm()
        nn.utils.vector_to_parameters(moved, by_hand.parameters())
    torch.testing.assert_close(weights(model), weights(by_hand))


def test_one_batch_is_memorised():
    model = tiny_gpt()
    reports = run(model, make_adamw(model, 0.02), range(60))
    assert reports[0].loss == pytest.approx(math.log(5), abs=0.1)
    assert reports[-1].loss < 0.1


def test_each_step_asks_for_its_own_batch_and_trains_in_train_mode():
    model, seen = tiny_gpt(), []

    def compute_loss(model, step):
        seen.append((step, model.training))
        return next_token_loss(model, BATCH)

    optimizer = make_adamw(model, 0.01)
    for _ in train_steps(model, optimizer, int, lambda step: 1.0, range(4, 7), compute_loss):
        model.eval()
    assert seen == [(4, True), (5, True), (6, True)]


def test_three_steps_and_three_more_equal_six_with_dropout():
    def schedule(step):
        return 1 / (step + 1)

    whole = tiny_gpt(dropout_p=0.5)
    run(whole, make_adamw(whole, 0.01), range(6), schedule)

    resumed = tiny_gpt(dropout_p=0.5)
    first, second = make_adamw(resumed, 0.01), make_adamw(resumed, 0.01)
    run(resumed, first, range(3), schedule)
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    run(resumed, second, range(3, 6), schedule)
    assert torch.equal(weights(resumed), weights(whole))


@pytest.mark.parametrize(
    "spoil",
    [lambda loss: loss * math.nan, lambda loss: loss + math.inf, lambda loss: (loss * 0).sqrt()],
    ids=["nan loss", "infinite loss", "finite loss with a nan gradient"],
)
def test_a_step_that_is_not_finite_leaves_the_weights_alone(spoil):
    def compute_loss(model, batch):
        return spoil(next_token_loss(model, batch))

    model = tiny_gpt()
    before = weights(model)
    with pytest.raises(FloatingPointError, match="not finite at step 8"):
        run(model, make_adamw(model, 0.01), range(7, 9), compute_loss=compute_loss)
    assert torch.equal(weights(model), before)
