"""Whisper with stored silence, against transformers on whole windows of 30 s."""

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import constants
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cosine_similarity
from torch.testing import assert_close

from novadist.encoders.attention import looped_attention_with_tail, padded_attention_with_tail
from novadist.encoders.families.whisper import reference_window
from novadist.encoders.hub import checkpoint_folder
from novadist.encoders.packing import Spans, clip_means
from novadist.encoders.transformer import Transformer
from novadist.preparation.synthetic import EMOTIONS, utterance
from tests.encoders.test_families import clips, load
from tests.encoders.test_kernels import assert_same_with_gradients


def padded_pass(folder, waveform, layer):
    mel = transformers.WhisperFeatureExtractor()(waveform.numpy(), sampling_rate=16_000, return_tensors="pt")
    encoder = transformers.AutoModel.from_pretrained(folder).encoder
    with torch.no_grad():
        return encoder(mel.input_features, output_hidden_states=True).hidden_states[layer][0]


def with_tail_by_definition(qkv, lengths, tail):
    outputs = []
    for clip in qkv.split(lengths):
        key, value = torch.cat([clip[:, 1:], tail.permute(2, 0, 1, 3)[len(clip) :]]).unbind(1)
        weights = (torch.einsum("qhd,khd->hqk", clip[:, 0], key) / qkv.shape[-1] ** 0.5).softmax(2)
        outputs.append(torch.einsum("hqk,khd->qhd", weights, value))
    return torch.cat(outputs)


@pytest.mark.parametrize("form", [looped_attention_with_tail, padded_attention_with_tail])
@given(lengths=st.lists(st.integers(1, 12), min_size=1, max_size=5))
def test_each_clip_attends_to_itself_and_to_the_tail_after_it(form, lengths):
    torch.manual_seed(sum(lengths))
    qkv, tail = torch.randn(sum(lengths), 3, 2, 8, requires_grad=True), torch.randn(2, 2, 12, 8)
    spans, expected = Spans.of(lengths, qkv.device), with_tail_by_definition(qkv, lengths, tail.clone())
    assert_close(form(qkv.detach(), spans, tail, 0.0), expected, atol=1e-4, rtol=1e-4)
    assert_same_with_gradients(form(qkv, spans, tail, 0.0), expected, [qkv])


@pytest.mark.parametrize("samples", [8_000, 33_333, 480_000])
def test_a_clip_with_its_own_tail_is_exactly_the_padded_pass(tiny_encoder, samples):
    encoder = load(tiny_encoder("whisper"), layers=2)
    clip = reference_window(encoder.spec)[:samples]
    frames, (count,) = encoder([clip])
    assert_close(frames, padded_pass(tiny_encoder("whisper"), clip, 2)[:count], atol=2e-4, rtol=1e-4)


def test_real_weights_give_the_padded_pass_for_other_clips_too():
    folder, random = checkpoint_folder("whisper-tiny"), np.random.default_rng(0)
    voices = [torch.from_numpy(utterance(emotion, 160, True, random)) for emotion in EMOTIONS]
    voices = [voice / (2 * voice.abs().max()) for voice in voices]
    with torch.no_grad():
        (frames, lengths), (bare, _) = (load(folder, layers=3, silent_tail=tail)(voices) for tail in (True, False))
    real = torch.cat([padded_pass(folder, voice, 3)[:count] for voice, count in zip(voices, lengths, strict=True)])

    def similarity(found):
        ours, theirs = clip_means(found, lengths), clip_means(real, lengths)
        return cosine_similarity(ours - theirs.mean(0), theirs - theirs.mean(0)).min()

    assert similarity(frames) > 0.95 > similarity(bare)


def test_fine_tuning_moves_every_weight_and_leaves_the_tail(tiny_encoder):
    encoder = load(tiny_encoder("whisper")).train()
    before = {name: tensor.clone() for name, tensor in encoder.context.state_dict().items()}
    encoder(clips())[0][:, 0].square().sum().backward()
    torch.optim.SGD(encoder.context.parameters(), lr=1).step()
    still = {name for name, tensor in encoder.context.state_dict().items() if tensor.equal(before[name])}
    assert still == {f"transformer.blocks.{number}.attention.tail" for number in range(3)}


def test_normalising_scales_each_layer_before_they_are_joined(tiny_encoder):
    raw = load(tiny_encoder("whisper"), layers="1-2")(clips())[0].unflatten(1, (2, -1))
    found = load(tiny_encoder("whisper"), layers="1-2", combine="mean", normalise=True)(clips())[0]
    assert_close(found, (raw / raw.square().mean(2, keepdim=True).sqrt()).mean(1), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("trouble", [None, "cut", "changed", "unwritable"])
def test_the_tail_is_computed_once_and_again_only_if_its_file_fails(tiny_encoder, tmp_path, monkeypatch, trouble):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    if trouble == "unwritable":
        (tmp_path / "assets").touch()
    passes, store = [], Transformer.store_tails
    monkeypatch.setattr(Transformer, "store_tails", lambda *arguments: passes.append(store(*arguments)))
    expected = load(tiny_encoder("whisper"))(clips())[0]
    if trouble in ("cut", "changed"):
        (file,) = (tmp_path / "assets/novadist").iterdir()
        file.write_bytes(file.read_bytes()[:-4] + bytes(4) * (trouble == "changed"))
    assert load(tiny_encoder("whisper"))(clips())[0].equal(expected)
    assert len(passes) == (2 if trouble else 1)
