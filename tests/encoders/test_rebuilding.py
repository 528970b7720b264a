"""Attention in a batch of fixed shape keeps none of its padded inputs for the backward pass."""

import weakref
from dataclasses import replace

import torch
from torch.nn.functional import scaled_dot_product_attention

from novadist.encoders import attention
from novadist.encoders.packing import Spans
from tests.encoders.test_kernels import assert_same_with_gradients, attention_by_definition


class FusedKernel(torch.autograd.Function):
    """Saves its four inputs, as CUDA's memory-efficient kernel does and no kernel of the CPU's."""

    @staticmethod
    def forward(ctx, *inputs):
        ctx.save_for_backward(*inputs)
        return scaled_dot_product_attention(*inputs)

    @staticmethod
    @torch.enable_grad()
    def backward(ctx, gradient):
        inputs = [tensor.detach().requires_grad_() for tensor in ctx.saved_tensors]
        return torch.autograd.grad(scaled_dot_product_attention(*inputs), inputs, gradient)


def test_the_padded_inputs_are_freed_and_the_gradients_are_right(monkeypatch):
    def kernel(*inputs, dropout_p):
        storages[:] = [weakref.ref(tensor.untyped_storage()) for tensor in inputs]
        return FusedKernel.apply(*inputs)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", kernel)
    torch.manual_seed(0)
    lengths, storages = [9, 1, 4], []
    qkv, *bias = inputs = [torch.randn(shape, requires_grad=True) for shape in ((14, 3, 2, 8), (2, 16, 16), (14, 2))]
    spans = replace(Spans.of(lengths, qkv.device), longest=16)
    for fixed in (False, True):
        found = attention.padded_attention(
            qkv, replace(spans, lengths=None) if fixed else spans, attention.GatedBias(*bias), 0.0
        )
        assert [storage() is None for storage in storages] == [fixed] * 4
        assert_same_with_gradients(found, attention_by_definition(qkv, lengths, bias), inputs)
