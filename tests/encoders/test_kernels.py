"""The faster forms of attention and convolution, against their definitions."""

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn.functional import conv1d
from torch.testing import assert_close

from novadist.encoders.attention import all_at_once, clip_by_clip, variable_length
from novadist.encoders.convolution import convolve, convolve_by_fft, spectra_of
from novadist.encoders.packing import Spans


def assert_same_with_gradients(found, expected, inputs, tolerance=1e-4):
    direction = torch.randn_like(expected)
    assert_close(found, expected, atol=tolerance, rtol=tolerance)
    ours, theirs = (torch.autograd.grad(result, inputs, direction) for result in (found, expected))
    assert_close(ours, theirs, atol=tolerance, rtol=tolerance)


def attention_by_definition(qkv, lengths, bias):
    """All frames attend to all, except across clips."""
    clip = torch.repeat_interleave(torch.tensor(lengths))
    place = torch.cat([torch.arange(length) for length in lengths])
    scores = torch.einsum("qhd,khd->hqk", qkv[:, 0], qkv[:, 1]) / qkv.shape[-1] ** 0.5
    if bias:
        scores = scores + bias[1].T[:, :, None] * bias[0][:, place][:, :, place]
    weights = scores.masked_fill(clip[:, None] != clip, -torch.inf).softmax(2)
    return torch.einsum("hqk,khd->qhd", weights, qkv[:, 2])


@pytest.mark.parametrize("form", [clip_by_clip, all_at_once])
@given(lengths=st.lists(st.integers(1, 12), min_size=1, max_size=4), biased=st.booleans())
def test_attention_stays_within_each_clip(form, lengths, biased):
    torch.manual_seed(sum(lengths))
    shapes = [(sum(lengths), 3, 2, 8), (2, max(lengths), max(lengths)), (sum(lengths), 2)]
    qkv, *bias = inputs = [torch.randn(shape, requires_grad=True) for shape in shapes[: 3 if biased else 1]]
    found = form(qkv, Spans.of(lengths, qkv.device), tuple(bias) or None, 0.0)
    assert_same_with_gradients(found, attention_by_definition(qkv, lengths, bias), inputs)


def test_the_variable_length_kernel_accepts_our_arguments():
    spans = Spans.of([3, 1, 5], torch.device("meta"))
    assert variable_length(torch.empty(9, 3, 2, 8, dtype=torch.bfloat16, device="meta"), spans, 0.1).shape == (9, 2, 8)
    assert Spans.of([3, 1, 5], torch.device("cpu")).starts.tolist() == [0, 3, 4, 9]


@given(frames=st.integers(1, 70), kernel=st.integers(1, 17), groups=st.sampled_from([1, 2, 6]))
def test_convolving_by_fft_is_conv1d(frames, kernel, groups):
    torch.manual_seed(frames)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((frames, 6), (6, 6 // groups, kernel), (6,))]
    expected = conv1d(inputs[0].T, *inputs[1:], padding=kernel // 2, groups=groups).T[:frames]
    found = convolve_by_fft(inputs[0], spectra_of(inputs[1], groups), inputs[2], kernel // 2)
    assert_same_with_gradients(found, expected, inputs)


@given(extra=st.integers(0, 20), kernel=st.integers(1, 4), stride=st.integers(1, 3), biased=st.booleans())
@example(extra=0, kernel=3, stride=2, biased=True)
def test_convolving_by_products_is_conv1d(extra, kernel, stride, biased):
    torch.manual_seed(extra)
    for kernel, stride in ((kernel, stride), (3, 2)):  # noqa: B020 (the second has a way of its own)
        frames, weight = torch.randn(kernel + extra, 6), torch.randn(5, 6, kernel)
        bias = torch.randn(5) if biased else None
        assert_close(convolve(frames, weight, bias, stride), conv1d(frames.T, weight, bias, stride).T)
