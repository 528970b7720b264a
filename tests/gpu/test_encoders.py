"""The encoders on a GPU, with the CPU's float32 as the oracle."""

import pytest
import torch

from tests.encoders.test_families import architectures, clips, load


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
