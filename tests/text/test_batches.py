import pytest
import torch

from tutorial_lib.text.batches import random_batch, split_text


@pytest.mark.parametrize(("length", "cut"), [(0, 0), (10, 9), (25, 22), (1_115_394, 1_003_854)])
def test_the_last_tenth_is_for_validation(length, cut):
    assert split_text("t" * cut + "v" * (length - cut)) == ("t" * cut, "v" * (length - cut))


def test_another_fraction():
    assert split_text("abcdefgh", 0.25) == ("abcdef", "gh")


@pytest.mark.parametrize("fraction", [0, 1, -0.1, float("nan")])
def test_fraction_must_leave_two_parts(fraction):
    with pytest.raises(ValueError, match="between 0 and 1"):
        split_text("abc", fraction)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64])
def test_targets_are_the_inputs_moved_on_by_one(dtype):
    inputs, targets = random_batch(torch.arange(100, dtype=dtype), 3, 5)
    assert inputs.shape == targets.shape == (3, 5)
    assert inputs.dtype == targets.dtype == torch.int64
    assert torch.equal(inputs, inputs[:, :1] + torch.arange(5))
    assert torch.equal(targets, inputs + 1)


@pytest.mark.parametrize(("length", "starts"), [(5, {0}), (7, {0, 1, 2})])
def test_every_window_can_be_drawn(length, starts):
    inputs, _ = random_batch(torch.arange(length), 100, 4, torch.Generator().manual_seed(0))
    assert set(inputs[:, 0].tolist()) == starts


def test_too_few_tokens_are_refused():
    with pytest.raises(ValueError, match="context of 4 needs 5 tokens, not 4"):
        random_batch(torch.arange(4), 1, 4)


@pytest.mark.parametrize("sizes", [(0, 4), (2, 0)])
def test_empty_batch_is_refused(sizes):
    with pytest.raises(ValueError, match="empty"):
        random_batch(torch.arange(9), *sizes)


def test_a_generator_alone_decides_the_batch():
    global_state = torch.get_rng_state()
    first, again, other = (
        random_batch(torch.arange(999), 4, 3, torch.Generator().manual_seed(seed))[0]
        for seed in (1, 1, 2)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), global_state)
