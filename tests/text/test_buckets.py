from hypothesis import given, settings
from hypothesis import strategies as st

from tutorial_lib.text.buckets import END, PAD, START, length_buckets, pair_batch, pair_length


def test_the_labels_are_the_decoder_input_moved_one_place():
    src, tgt, labels = pair_batch([([5, 6, 7], [8]), ([9], [3, 4])])
    assert src.tolist() == [[5, 6, 7, END], [9, END, PAD, PAD]]
    assert tgt.tolist() == [[START, 8, PAD], [START, 3, 4]]
    assert labels.tolist() == [[8, END, PAD], [3, 4, END]]


def test_a_pairs_length_is_the_width_of_its_widest_tensor():
    for example in ([5, 6, 7], [8]), ([9], [3, 4]):
        assert pair_length(example) == max(part.shape[1] for part in pair_batch([example]))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.integers(1, 30), max_size=60), st.integers(1, 80), st.integers(0, 9))
def test_every_index_is_dealt_once_within_the_budget(lengths, budget, seed):
    batches = length_buckets(lengths, budget, seed)
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    for batch in batches:
        assert len(batch) == 1 or len(batch) * max(lengths[i] for i in batch) <= budget
    assert len(batches) == len(length_buckets(lengths, budget, seed + 1))


def test_like_lengths_go_together_and_fill_the_budget():
    lengths = [2, 8] * 8
    batches = length_buckets(lengths, 16)
    assert sorted([lengths[i] for i in batch] for batch in batches) == [[2] * 8, *[[8, 8]] * 4]


def test_the_seed_decides_both_the_neighbours_and_the_order():
    lengths = [3, 4, 5, 6] * 20
    first, second = (length_buckets(lengths, 24, seed) for seed in (0, 1))
    assert first == length_buckets(lengths, 24, 0)
    assert set(map(frozenset, first)) != set(map(frozenset, second))
    order = [lengths[batch[0]] for batch in first]
    assert order != sorted(order)
