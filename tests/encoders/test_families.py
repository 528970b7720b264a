"""One contract for every family, with transformers' own modules on single clips as the oracle."""

import functools

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from novadist.encoders.families import FAMILIES, family
from novadist.encoders.options import EncoderOptions
from novadist.encoders.pretrained import convert_weights, describe, load_pretrained
from tests.tiny_encoders import ARCHITECTURES

architectures = pytest.mark.parametrize("name", ARCHITECTURES)


def clips():
    random = torch.Generator().manual_seed(1)
    return [0.1 * torch.randn(samples, generator=random) + 0.02 for samples in (16_000, 1_600, 7_777, 12_319, 43_111)]


def load(folder, precision=torch.float32, **options):
    options = {"layers": 1.0, "combine": "concatenate", "pool_frames": 1, "level": False, "normalise": False} | options
    return load_pretrained(str(folder), describe(EncoderOptions(name=str(folder), **options)), precision)


loaded_once = functools.cache(load)


def their_layers(model, clip):
    """The output of each layer, counted from 1."""
    if model.config.model_type == "whisper":
        extractor = transformers.WhisperFeatureExtractor()
        mel = extractor(clip.numpy(), sampling_rate=16_000, padding="longest", return_tensors="pt").input_features
        # Whisper insists on 30 seconds, so its own modules are called one by one.
        encoder, gelu = model.encoder, torch.nn.functional.gelu
        hidden = gelu(encoder.conv2(gelu(encoder.conv1(mel)))).mT
        layers = [hidden + encoder.embed_positions.weight[: hidden.shape[1]]]
        for layer in encoder.layers:
            layers.append(layer(layers[-1], None))
        return [*layers[:-1], encoder.layer_norm(layers[-1])]
    values = transformers.Wav2Vec2FeatureExtractor()(clip.numpy(), sampling_rate=16_000, return_tensors="pt")
    output = model(values.input_values, output_hidden_states=True)
    return [*output.hidden_states[:-1], output.last_hidden_state]


def test_every_family_is_tested(tiny_encoder):
    assert {describe(EncoderOptions(name=str(tiny_encoder(name)))).family for name in ARCHITECTURES} == set(FAMILIES)


@architectures
@pytest.mark.parametrize("layers", [(3,), (1, 2)])
def test_packed_output_and_gradients_match_single_clips(tiny_encoder, name, layers):
    ours = load(tiny_encoder(name), layers=layers, silent_tail=False)
    theirs = transformers.AutoModel.from_pretrained(tiny_encoder(name))
    expected = [torch.cat([their_layers(theirs, clip)[layer][0] for layer in layers], dim=1) for clip in clips()]
    frames, lengths = ours(clips())
    assert_close(torch.no_grad()(ours)(clips())[0], frames, atol=1e-4, rtol=1e-4)  # attention takes another path
    assert lengths == [len(clip) for clip in expected]
    assert lengths == [family(ours.spec.family).frame_count(ours.spec, len(clip)) for clip in clips()]
    assert ours.front(clips())[0].shape[1] == family(ours.spec.family).frame_width(ours.spec)
    assert_close(frames, torch.cat(expected), atol=2e-4, rtol=1e-4)

    direction = torch.randn(frames.shape, generator=torch.Generator().manual_seed(2))
    (frames * direction).mean().backward()
    (torch.cat(expected) * direction).mean().backward()
    gradients = convert_weights({key: p.grad for key, p in theirs.named_parameters() if p.grad is not None}, ours)
    for key, parameter in ours.context.named_parameters(prefix="context"):
        assert_close(parameter.grad, gradients[key], atol=2e-6, rtol=1e-3, msg=lambda text, key=key: f"{key}: {text}")
    assert all(parameter.grad is None for parameter in ours.front_end.parameters())


@pytest.mark.parametrize("name", ["wav2vec2", "mms", "whisper"])
@given(lengths=st.lists(st.integers(400, 25_000) | st.integers(5, 66).map(lambda n: 320 * n), min_size=1, max_size=4))
def test_the_front_end_keeps_clips_of_any_length_apart(tiny_encoder, name, lengths):
    encoder, random = loaded_once(tiny_encoder(name)), torch.Generator().manual_seed(sum(lengths))
    waveforms = [torch.randn(length, generator=random) for length in lengths]
    frames, counts = encoder.front(waveforms)
    assert len(frames) == sum(counts)
    assert_close(frames, torch.cat([encoder.front([waveform])[0] for waveform in waveforms]), atol=1e-4, rtol=1e-4)


@architectures
def test_bfloat16_stays_near_float32(tiny_encoder, name):
    exact, rough = load(tiny_encoder(name))(clips())[0], load(tiny_encoder(name), torch.bfloat16)(clips())[0]
    assert rough.dtype == torch.bfloat16
    assert 0 < (rough - exact).norm() / exact.norm() < 0.06


@architectures
def test_layers_above_the_last_used_are_not_built(tiny_encoder, name):
    assert len(load(tiny_encoder(name), layers=(0.3, 2)).context.transformer.blocks) == 2


@architectures
def test_dropout_follows_the_option(tiny_encoder, name):
    for rate, repeats in ((0.0, True), (0.3, False)):
        encoder = load(tiny_encoder(name), dropout=rate).train()
        assert torch.equal(encoder(clips())[0], encoder(clips())[0]) == repeats


def test_pooling_averages_even_runs_within_each_clip(tiny_encoder):
    frames, lengths = load(tiny_encoder("whisper"))(clips())
    pooled, counts = load(tiny_encoder("whisper"), pool_frames=20)(clips())
    assert (lengths, counts) == ([50, 5, 24, 38, 135], [3, 1, 2, 2, 7])
    assert_close(
        pooled, torch.stack([run.mean(0) for run in frames.split([16, 17, 17, 5, 12, 12, 19, 19, *[19] * 5, 20, 20])])
    )


def test_levelling_removes_the_gain(tiny_encoder):
    encoder = load(tiny_encoder("whisper"), level=True)
    assert_close(encoder([clip / 50 for clip in clips()])[0], encoder(clips())[0], atol=1e-4, rtol=1e-4)


@architectures
@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_fixing_the_weights_changes_nothing(tiny_encoder, name, precision):
    encoder = load(tiny_encoder(name), precision)
    before = torch.no_grad()(encoder)(clips())[0]
    encoder.prepare_for_inference()
    assert (encoder(clips())[0] - before).norm() / before.norm() < 2 * torch.finfo(precision).eps + 1e-5


def test_bfloat16_keeps_a_quiet_sound_under_a_rumble(tiny_encoder):
    exact, rough = (load(tiny_encoder("wav2vec2"), precision) for precision in (torch.float32, torch.bfloat16))
    for encoder in (exact, rough):  # as in trained weights, the first filters pass no constant
        weight = encoder.front_end.convolutions[0].weight
        weight.data = weight - weight.mean(2, keepdim=True)
    clip = 0.02 * clips()[0] + 0.5 * torch.sin(torch.arange(16_000) / 2000)
    expected = exact.front([clip])[0]
    assert (rough.front([clip])[0] - expected).norm() / expected.norm() < 0.02
