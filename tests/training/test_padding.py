"""Padding changes nothing for the real clips."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from novadist.encoders.packing import pooled_length
from novadist.model.head import DIFFERENTIABLE_OUTPUTS, Head, ModelInput
from novadist.model.options import ModelOptions
from novadist.training.engines.cuda_graphs import pad_batch, static_spans, unpad_output
from novadist.training.learner import Learner
from tests.encoders.test_families import load

some_lengths = st.lists(st.integers(1, 60), min_size=1, max_size=9)


def small_learner(folder, precision=torch.float32, **options):
    torch.manual_seed(0)
    head = Head(ModelOptions(width=8, bottleneck=6, codebook_size=9), 24, 3, 2)
    return Learner(load(folder, precision, **options).context, head, None)


def random_batch(lengths):
    clips = len(lengths)
    return ModelInput(torch.randn(sum(lengths), 12), lengths, torch.arange(clips) % 2, torch.randn(clips, 24))


def loss_of(output):
    return sum(getattr(output, name).sin().sum() for name in DIFFERENTIABLE_OUTPUTS)


@pytest.mark.parametrize("name", ["wav2vec2", "wavlm"])
@given(lengths=some_lengths, size=st.sampled_from([1, 2, 7, 25]))
def test_outputs_and_gradients_are_those_of_the_plain_batch(tiny_encoder, name, lengths, size):
    learner, batch = small_learner(tiny_encoder(name), pool_frames=size).eval(), random_batch(lengths)
    padded, shape = pad_batch(batch)
    output = learner(padded.frames, static_spans(padded, shape), padded.domains, padded.noise)
    found = unpad_output(output, len(lengths), sum(pooled_length(length, size) for length in lengths))
    expected = learner(*batch.arguments())
    assert_close(found, expected, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(loss_of(each), list(learner.parameters())) for each in (found, expected))
    assert_close(*gradients, atol=1e-3, rtol=1e-3)


@given(lengths=st.lists(st.integers(1, 1500), min_size=1, max_size=300))
def test_the_shape_holds_the_batch_and_little_more(lengths):
    padded, shape = pad_batch(ModelInput(torch.zeros(sum(lengths), 1), lengths, torch.zeros(len(lengths))))
    assert (sum(padded.lengths), len(padded.lengths)) == (len(padded.frames), len(padded.domains)) == shape[:2]
    assert 1 <= min(padded.lengths) <= max(padded.lengths) <= shape.longest
    assert padded.lengths[: len(lengths)] == lengths != padded.lengths
    assert shape.frames <= 1.125 * (sum(lengths) + shape.clips) + 128
