"""Replayed passes, with ordinary ones as the oracle."""

import pytest
import torch
from torch.testing import assert_close

from novadist.training.engines import cuda_graphs as replay
from novadist.training.options import TrainOptions
from tests.gpu.test_encoders import error
from tests.training.test_filling import loss_of, random_batch, small_learner

# Two shapes in turn, each with other lengths every time, and the larger recorded last.
BATCHES = [lengths for n in range(4) for lengths in ([40 + n, 7, 30 - 2 * n], [90 - n, 100, 3 + 5 * n, 120, 44])]


def passes(folder, precision, size, batches):
    learner = small_learner(folder, precision, pool_frames=size, dropout=0.2).cuda()
    engine, found = replay.ReplayingEngine(learner, TrainOptions()), []
    for number, lengths in enumerate(batches):
        torch.manual_seed(number)
        batch = random_batch(lengths)
        batch = batch._replace(frames=batch.frames.cuda(), domains=batch.domains.cuda(), noise=batch.noise.cuda())
        with torch.no_grad():
            first = engine.forward(batch)
        torch.manual_seed(number)
        reading = engine.forward(batch)
        assert error(first.pooled, reading.pooled.cpu()) < 1e-3  # accumulation needs the same masks twice
        engine.backward(loss_of(reading))
        found.append((reading.logits.cpu(), torch.cat([p.grad.flatten() for p in engine.parameters]).cpu()))
        engine.step(0.1)
    return found, engine


@pytest.mark.parametrize("name", ["wav2vec2", "mms", "wavlm"])
@pytest.mark.parametrize(("precision", "size", "tolerance"), [(torch.float32, 7, 1e-4), (torch.bfloat16, 1, 3e-2)])
def test_replays_follow_the_batch_the_seed_and_the_weights(tiny_encoder, monkeypatch, name, precision, size, tolerance):
    found, engine = passes(tiny_encoder(name), precision, size, BATCHES)
    assert len(engine.recordings) == 4
    monkeypatch.setattr(replay, "MOST_MEMORY_SHARE", 0)
    expected, engine = passes(tiny_encoder(name), precision, size, BATCHES)
    assert not engine.recordings
    assert (
        max(error(*pair) for steps in zip(found, expected, strict=True) for pair in zip(*steps, strict=True))
        < tolerance
    )


def test_a_large_batch_between_replays_runs_in_the_ordinary_way(tiny_encoder, monkeypatch):
    monkeypatch.setattr(replay, "MOST_FRAMES", 200)
    found, engine = passes(tiny_encoder("wav2vec2"), torch.float32, 1, BATCHES)
    assert len(engine.recordings) == 2
    monkeypatch.setattr(replay, "MOST_RECORDINGS", 0)
    assert_close(found, passes(tiny_encoder("wav2vec2"), torch.float32, 1, BATCHES)[0], atol=1e-3, rtol=1e-3)
