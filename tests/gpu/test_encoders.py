"""The encoders on a GPU, with the CPU's float32 as the oracle."""

import pytest
import torch

from novadist.encoders.attention import attend
from novadist.encoders.packing import Spans
from tests.encoders.test_families import architectures, clips, load
from tests.encoders.test_kernels import assert_same_with_gradients, attention_by_definition


def error(found, expected):
    return float((found.detach().cpu() - expected.detach()).norm() / expected.detach().norm())


@architectures
@pytest.mark.parametrize(("precision", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.08)])
def test_frames_and_gradients_are_the_cpus(tiny_encoder, name, precision, tolerance):
    def run(encoder):
        frames, _ = encoder(clips())
        frames.float().cpu().backward(torch.randn(frames.shape, generator=torch.Generator().manual_seed(2)))
        return frames, torch.cat([parameter.grad.flatten() for parameter in encoder.context.parameters()])

    found, expected = run(load(tiny_encoder(name), precision).cuda()), run(load(tiny_encoder(name)))
    assert max(map(error, found, expected)) < tolerance


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 5e-2)])
def test_attention_stays_within_each_clip(dtype, tolerance):
    lengths, qkv = [200, 1, 37], torch.randn(238, 3, 2, 64, requires_grad=True)
    found = attend(qkv.to("cuda", dtype), Spans.of(lengths, torch.device("cuda")), None, 0.0)
    assert_same_with_gradients(found.float().cpu(), attention_by_definition(qkv, lengths, None), [qkv], tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_drops_at_its_rate_and_takes_gradients_through_the_same_mask(dtype):
    qkv = torch.zeros(2, 64, 3, 8, 64, dtype=dtype, device="cuda")
    qkv[:, :, 2] = torch.eye(64)[:, None]  # so that the output is the matrix of attention weights
    weights = attend(qkv.requires_grad_().flatten(0, 1), Spans.of([64, 64], qkv.device), None, 0.25)
    assert weights.unique().tolist() == pytest.approx([0, 1 / 64 / 0.75], rel=0.01)
    assert float((weights == 0).double().mean()) == pytest.approx(0.25, abs=0.01)
    weights.sum().backward()
    assert error(qkv.grad[:, :, 2, :, 0].mT.float(), weights.unflatten(0, (2, 64)).float().sum(1).cpu()) < 0.01
