"""The faster forms of attention, convolution and dropout, against their definitions."""

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn.functional import conv1d
from torch.testing import assert_close

from novadist.encoders.attention import GatedBias, flash_attention, looped_attention, padded_attention
from novadist.encoders.convolution import convolve, convolve_by_fft, kernel_spectra
from novadist.encoders.dropout import dropout
from novadist.encoders.packing import Spans


def assert_same_with_gradients(found, expected, inputs, tolerance=1e-4):
    direction = torch.randn_like(expected)
    assert_close(found, expected, atol=tolerance, rtol=tolerance)
    ours, theirs = (torch.autograd.grad(result, inputs, direction) for result in (found, expected))
    assert_close(ours, theirs, atol=tolerance, rtol=tolerance)


def attention_by_definition(qkv, lengths, bias):
    """All frames attend to all, except across clips."""
    clip = torch.repeat_interleave(torch.tensor(lengths))
    position = torch.cat([torch.arange(length) for length in lengths])
    scores = torch.einsum("qhd,khd->hqk", qkv[:, 0], qkv[:, 1]) / qkv.shape[-1] ** 0.5
    if bias:
        scores = scores + bias[1].T[:, :, None] * bias[0][:, position][:, :, position]
    weights = scores.masked_fill(clip[:, None] != clip, -torch.inf).softmax(2)
    return torch.einsum("hqk,khd->qhd", weights, qkv[:, 2])


@pytest.mark.parametrize("form", [looped_attention, padded_attention])
@given(lengths=st.lists(st.integers(1, 12), min_size=1, max_size=4), biased=st.booleans())
def test_attention_stays_within_each_clip(form, lengths, biased):
    torch.manual_seed(sum(lengths))
    shapes = [(sum(lengths), 3, 2, 8), (2, max(lengths), max(lengths)), (sum(lengths), 2)]
    qkv, *bias = inputs = [torch.randn(shape, requires_grad=True) for shape in shapes[: 3 if biased else 1]]
    found = form(qkv, Spans.of(lengths, qkv.device), GatedBias(*bias) if bias else None, 0.0)
    assert_same_with_gradients(found, attention_by_definition(qkv, lengths, bias), inputs)


def test_the_variable_length_kernel_accepts_our_arguments():
    spans = Spans.of([3, 1, 5], torch.device("meta"))
    assert flash_attention(torch.empty(9, 3, 2, 8, dtype=torch.bfloat16, device="meta"), spans, 0.1).shape == (9, 2, 8)
    assert Spans.of([3, 1, 5], torch.device("cpu")).starts.tolist() == [0, 3, 4, 9]


@given(frames=st.integers(1, 70), kernel=st.integers(1, 17), groups=st.sampled_from([1, 2, 6]))
def test_convolving_by_fft_is_conv1d(frames, kernel, groups):
    torch.manual_seed(frames)
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((frames, 6), (6, 6 // groups, kernel), (6,))]
    expected = conv1d(inputs[0].T, *inputs[1:], padding=kernel // 2, groups=groups).T[:frames]
    found = convolve_by_fft(inputs[0], kernel_spectra(inputs[1], groups), inputs[2], kernel // 2)
    assert_same_with_gradients(found, expected, inputs)


@given(extra=st.integers(0, 20), kernel=st.integers(1, 4), stride=st.integers(1, 3), biased=st.booleans())
@example(extra=0, kernel=3, stride=2, biased=True)
def test_convolving_by_products_is_conv1d(extra, kernel, stride, biased):
    torch.manual_seed(extra)
    frames, weight = torch.randn(kernel + extra, 6), torch.randn(5, 6, kernel)
    bias = torch.randn(5) if biased else None
    assert_close(convolve(frames, weight, bias, stride), conv1d(frames.T, weight, bias, stride).T)


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5])
def test_dropout_masks_have_the_rate_keep_the_mean_and_follow_the_seed(rate):
    def drawn(seed):
        torch.manual_seed(seed)
        return dropout(torch.ones(999, 333).T, rate)

    values = drawn(0)
    assert values.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert float((values == 0).double().mean()) == pytest.approx(rate, rel=0.05)
    assert abs(torch.corrcoef(torch.stack([values[:, 1:].flatten(), values[:, :-1].flatten()]))[0, 1]) < 0.01
    assert torch.equal(values, drawn(0))
    assert not torch.equal(values, drawn(1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_takes_gradients_through_the_same_mask(dtype):
    values, gradient = (torch.rand(50, 7, dtype=dtype) + 1).requires_grad_(), torch.randn(50, 7, dtype=dtype)
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        dropped = dropout(values, 0.5)
    dropped.backward(gradient)
    assert torch.equal(dropped, 2 * values * (dropped != 0))
    assert torch.equal(values.grad, 2 * gradient * (dropped != 0))
