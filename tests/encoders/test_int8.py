"""Eight-bit products and the short tail, against float32."""

import functools
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import linear
from torch.testing import assert_close

import novadist
from novadist.cli.main import main
from novadist.encoders.attention import looped_attention_with_short_tail
from novadist.encoders.encoder import Encoder, native_precision
from novadist.encoders.hub import checkpoint_folder
from novadist.encoders.int8 import Int8Linear, int8_available, quantised
from novadist.encoders.packing import Spans, clip_means
from novadist.encoders.tail import CLUSTERS, ShortTail
from novadist.errors import NovadistError
from novadist.inference.saved import read_model_weights
from novadist.preparation.synthetic import EMOTIONS, utterance
from novadist.threads import sharing_cores
from tests.encoders.test_families import architectures, clips, load
from tests.encoders.test_silent_tail import with_tail_by_definition

pytestmark = pytest.mark.skipif(not int8_available(), reason="needs an x86 CPU")
precisions = pytest.mark.parametrize("precision", {torch.float32, native_precision(torch.device("cpu"))}, ids=str)


def error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@functools.cache
def in_int8(folder, precision, **options):
    encoder = load(folder, precision, **options)
    encoder.prepare_for_inference(int8=True)
    return encoder


def voices():
    random = np.random.default_rng(0)
    found = [torch.from_numpy(utterance(emotion, 160, speech, random)) for emotion in EMOTIONS for speech in (0, 1)]
    return [voice / (2 * voice.abs().max()) for voice in found]


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@given(seed=st.integers(0, 999), power=st.integers(-20, 20))
def test_rounding_is_to_the_nearest_step_and_never_wraps(precision, seed, power):
    rows = (torch.randn(40, 33, generator=torch.Generator().manual_seed(seed)) * 10.0**power).to(precision)
    rows[0] = 0
    unsigned, scale = quantised(rows)
    steps = rows.double() / scale.double()
    assert (unsigned.double() - 128 - steps).abs().max() <= 0.5001
    assert steps[1:].abs().amax(1).min() > 126


def test_huge_channels_and_frames_cost_the_others_little():
    torch.manual_seed(0)
    frames, weight, bias = torch.randn(50, 512), torch.randn(64, 512), torch.randn(64)
    frames[:, 7], weight[:, 7] = 100, 0
    frames[3] *= 1e4
    found, expected = Int8Linear(weight, bias, torch.float32)(frames), linear(frames, weight, bias)
    assert max(map(error, found, expected)) < 0.12


def test_a_cpu_without_vnni_does_not_overflow():
    code = """
import torch
from novadist.encoders.int8 import Int8Linear, rotated
ones = rotated(torch.ones(64, 512))
print(Int8Linear(ones, None, torch.float32)(ones).min().item())
"""
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert float(subprocess.check_output([sys.executable, "-c", code], env=limited)) == pytest.approx(512, rel=1e-4)


@architectures
@precisions
def test_every_family_stays_near_float32(tiny_encoder, name, precision):
    exact, rough = load(tiny_encoder(name))(clips())[0], in_int8(tiny_encoder(name), precision)(clips())[0]
    assert rough.dtype == precision
    assert 1e-3 < error(rough, exact) < 0.06


@architectures
@precisions
@pytest.mark.parametrize("threads", [1, 2])
def test_a_clip_gives_the_same_bits_in_any_batch(tiny_encoder, name, precision, threads):
    encoder = in_int8(tiny_encoder(name), precision)
    batch = clips() * 5  # enough frames for several tiles
    with sharing_cores(threads):
        assert encoder(batch)[0].equal(torch.cat([encoder([clip])[0] for clip in clips()] * 5))
        assert torch.get_num_threads() == threads


@precisions
def test_real_weights_keep_what_tells_clips_apart(precision):
    folder = checkpoint_folder("whisper-tiny")
    with torch.no_grad():
        exact, lengths = load(folder, layers=2, normalise=True)(voices())
    encoder = in_int8(folder, precision, layers=2, normalise=True)
    rough = encoder(voices())[0]
    ours, theirs = clip_means(rough.float(), lengths), clip_means(exact, lengths)
    assert error(ours - theirs.mean(0), theirs - theirs.mean(0)) < 0.1
    assert rough[-lengths[-1] :].equal(encoder(voices()[-1:])[0])


@given(lengths=st.lists(st.integers(1, 200), min_size=1, max_size=3))
def test_the_short_tail_is_exact_where_keys_repeat(lengths):
    torch.manual_seed(sum(lengths))
    tail, qkv = torch.randn(2, 2, 200, 8), torch.randn(sum(lengths), 3, 2, 8)
    tail[0] = tail[0, :, torch.randint(CLUSTERS, (200,))]
    found = looped_attention_with_short_tail(qkv, Spans.of(lengths, qkv.device), ShortTail(tail, torch.randn(5, 2, 8)))
    assert_close(found, with_tail_by_definition(qkv, lengths, tail), atol=1e-4, rtol=1e-4)


@given(length=st.integers(1, 300))
def test_the_short_tail_is_exact_for_the_mean_query(length):
    torch.manual_seed(length)
    tail, queries, qkv = torch.randn(2, 2, 300, 8), torch.randn(5, 2, 8) + 1, torch.randn(length, 3, 2, 8)
    qkv[:, 0] = queries.mean(0)
    found = looped_attention_with_short_tail(qkv, Spans.of([length], qkv.device), ShortTail(tail, queries))
    assert_close(found, with_tail_by_definition(qkv, [length], tail), atol=1e-4, rtol=1e-4)


def test_a_default_run_uses_int8_and_saves_the_float_weights(corpora, tmp_path, monkeypatch, capsys):
    modes, forward = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda self, batch: modes.append(self.int8) or forward(self, batch))
    settings = {"encoder.name": "whisper-tiny", "encoder.layers": 1, "train.epochs": 1, "cluster.device": "cpu"}
    model = novadist.train(corpora / "bursts", corpora / "speech", tmp_path / "run", settings=settings)
    assert set(modes) == {True}
    stored = read_model_weights(tmp_path / "run/model")
    for name, tensor in load(checkpoint_folder("whisper-tiny"), layers=1).state_dict().items():
        assert stored[f"encoder.{name}"].equal(tensor)

    modes.clear()
    model.evaluate(corpora / "speech")
    assert not modes  # training's features serve
    main(["evaluate", str(tmp_path / "run"), str(corpora / "speech"), "--precision", "fp32"])
    assert set(modes) == {False}

    # A model of version 2 predicts as it did, unless asked.
    file = tmp_path / "run/model/model.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"version": 2, "precision": "bf16"}))
    modes.clear()
    for precision in (None, "auto"):
        novadist.load(file.parent, "cpu", precision).predict(voices()[0], 16_000, detect_voice=False)
    assert modes == [False, True]
    with pytest.raises(NovadistError, match="auto, fp32, bf16"):
        novadist.load(file.parent, precision="int4")
