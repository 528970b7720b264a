"""Passes under CUDA graphs, with eager ones as the oracle."""

import pytest
import torch
from torch.testing import assert_close

from novadist.training.engines import cuda_graphs
from novadist.training.options import TrainOptions
from tests.gpu.test_encoders import error
from tests.training.test_padding import loss_of, random_batch, small_learner

# Two shapes in turn, each with other lengths every time, and the larger captured last.
BATCHES = [lengths for n in range(4) for lengths in ([40 + n, 7, 30 - 2 * n], [90 - n, 100, 3 + 5 * n, 120, 44])]


def passes(folder, precision, size, batches):
    learner = small_learner(folder, precision, pool_frames=size, dropout=0.2).cuda()
    engine, found = cuda_graphs.CudaGraphEngine(learner, TrainOptions()), []
    for number, lengths in enumerate(batches):
        torch.manual_seed(number)
        batch = random_batch(lengths)
        batch = batch._replace(frames=batch.frames.cuda(), domains=batch.domains.cuda(), noise=batch.noise.cuda())
        with torch.no_grad():
            first = engine.forward(batch)
        torch.manual_seed(number)
        output = engine.forward(batch)
        assert error(first.pooled, output.pooled.cpu()) < 1e-3  # accumulation needs the same masks twice
        engine.backward(loss_of(output))
        found.append((output.logits.cpu(), torch.cat([p.grad.flatten() for p in engine.parameters]).cpu()))
        engine.step(0.1)
    return found, engine


@pytest.mark.parametrize("name", ["wav2vec2", "mms", "wavlm"])
@pytest.mark.parametrize(("precision", "size", "tolerance"), [(torch.float32, 7, 1e-4), (torch.bfloat16, 1, 3e-2)])
def test_graphs_follow_the_batch_the_seed_and_the_weights(tiny_encoder, monkeypatch, name, precision, size, tolerance):
    found, engine = passes(tiny_encoder(name), precision, size, BATCHES)
    assert len(engine.graphs) == 4
    monkeypatch.setattr(cuda_graphs, "MAX_MEMORY_FRACTION", 0)
    expected, engine = passes(tiny_encoder(name), precision, size, BATCHES)
    assert not engine.graphs
    assert (
        max(error(*pair) for steps in zip(found, expected, strict=True) for pair in zip(*steps, strict=True))
        < tolerance
    )


def test_a_large_batch_between_captured_ones_runs_eagerly(tiny_encoder, monkeypatch):
    monkeypatch.setattr(cuda_graphs, "MAX_FRAMES", 200)
    found, engine = passes(tiny_encoder("wav2vec2"), torch.float32, 1, BATCHES)
    assert len(engine.graphs) == 2
    monkeypatch.setattr(cuda_graphs, "MAX_GRAPHS", 0)
    assert_close(found, passes(tiny_encoder("wav2vec2"), torch.float32, 1, BATCHES)[0], atol=1e-3, rtol=1e-3)
