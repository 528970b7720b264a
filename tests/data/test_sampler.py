"""Batches, their partition among ranks, and windows."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from novadist.data.clips import Clips, Windows
from novadist.data.sampler import BatchSampler
from novadist.encoders.packing import partition
from novadist.evaluation.evaluation_pass import rank_batches

lengths = st.lists(st.integers(1_600, 90_000), min_size=1, max_size=60).map(np.array)


def clips_with(samples):
    rows = np.arange(len(samples))
    return Clips(0 * rows, rows, samples, 0 * rows, 0 * rows, rows)


@given(samples=lengths, size=st.integers(1, 20), seed=st.integers(0, 99), epoch=st.integers(0, 3))
def test_an_epoch_covers_every_clip_and_a_batch_repeats_none(samples, size, seed, epoch):
    stream = BatchSampler(clips_with(samples), size, Windows(2.0), seed, 0)
    steps = range(epoch * stream.steps_per_epoch, (epoch + 1) * stream.steps_per_epoch)
    batches = [stream.batch(step) for step in steps]
    assert {row for batch in batches for row in batch.row} == set(range(len(samples)))
    assert all(len(set(batch.row)) == len(batch) == min(size, len(samples)) for batch in batches)
    assert all((batch.window * 32_000 < batch.samples).all() for batch in batches)
    afresh = BatchSampler(clips_with(samples), size, Windows(2.0), seed, 0).batch(steps[-1])
    assert (afresh.row.tolist(), afresh.window.tolist()) == (batches[-1].row.tolist(), batches[-1].window.tolist())


def test_seed_stream_and_epoch_each_change_the_order():
    clips = clips_with(np.full(50, 2000))
    orders = [BatchSampler(clips, 50, Windows(1), seed, name).batch(step) for seed, name, step in np.ndindex(2, 2, 2)]
    assert len({tuple(order.row) for order in orders}) == 8


@given(samples=lengths, ranks=st.integers(1, 7))
def test_a_partition_gives_each_clip_to_one_rank_and_evens_the_load(samples, ranks):
    parts = partition(samples, ranks)
    assert sorted(np.concatenate(parts)) == list(range(len(samples)))
    loads = [samples[part].sum() for part in parts]
    assert max(loads) - min(loads) <= samples.max()
    assert sum(map(bool, loads)) == min(ranks, len(samples))


@given(clips=st.integers(1, 200), size=st.integers(1, 9), ranks=st.integers(1, 5))
def test_an_evaluation_pass_counts_each_clip_once_in_equally_many_calls(clips, size, ranks):
    parts = [rank_batches(clips, size, rank, ranks) for rank in range(ranks)]
    assert len({len(batches) for batches in parts}) == 1
    assert sorted(position for batches in parts for batch in batches for position in batch) == list(range(clips))
    assert max(len(batch) for batches in parts for batch in batches) <= size


@given(samples=st.integers(1_600, 200_000), seconds=st.floats(0.1, 9))
def test_windows_cover_a_clip_and_never_pass_the_maximum(samples, seconds):
    windows = Windows(seconds)
    cut = windows.cut(np.arange(samples))
    assert len(np.unique(np.concatenate(cut))) == samples
    assert {len(window) for window in cut} == {min(samples, round(seconds * 16_000))}
    assert len(cut) == windows.counts(np.array([samples]))[0]
